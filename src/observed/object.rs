//! One of a lease's objects other than a pod, as the index keeps it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    base::json::{at, items_at, metadata, number_at, text_at, time_at},
    builder::{labels, object::Kind},
    record::{status::NodePort, template::template_id},
};

/// On each object that the daemon wrote: a digest of what it wrote, which shows when a field was dropped.
pub(crate) const APPLIED_ANNOTATION: &str = "leasehold.dev/applied";

/// One of a lease's objects, other than a pod.
#[derive(Clone, PartialEq)]
pub(crate) struct LiveObject {
    pub uid: String,
    pub created: Timestamp,
    pub deleting: bool,
    /// It has our label. Nothing else is ever pruned.
    pub ours: bool,
    pub service: Option<String>,
    /// It is part of this service's canary, and then has no `service`.
    pub canary_of: Option<String>,
    /// Its [`APPLIED_ANNOTATION`].
    pub applied: Option<String>,
    /// Its labels, annotations and content as JSON text, which takes a tenth of the memory of a tree.
    pub body: Box<str>,
    /// `body` is the API server's own answer to our last write. What differs in it is a webhook's doing,
    /// and writing again would change nothing.
    pub settled: bool,
    pub workload: Option<Workload>,
    pub node_ports: Vec<NodePort>,
    /// Those that a load balancer has given it.
    pub addresses: Vec<String>,
    /// Of a Certificate: whether it is issued, and cert-manager's words.
    pub issued: Option<(bool, Box<str>)>,
    /// Of a Job. The error says how it failed.
    pub ended: Option<Result<(), String>>,
}

impl LiveObject {
    pub fn read(kind: Kind, object: &Value) -> Self {
        let label = |key| text_at(object, &["metadata", "labels", key]);
        let service = label(labels::SERVICE).or_else(|| unlabelled_service(kind, object));
        let count = |field| number_at(object, &["status", field]);
        let workload = kind.is_workload().then(|| Workload {
            template: template_id(at(object, &["spec", "template"])),
            current: count("observedGeneration") >= number_at(object, &["metadata", "generation"]),
            wanted: number_at(object, &["spec", "replicas"]),
            observed_generation: count("observedGeneration"),
            ready: count("readyReplicas"),
            total: count("replicas"),
            updated: count("updatedReplicas"),
            available: count("availableReplicas"),
        });
        let node_ports =
            items_at(object, &["spec", "ports"]).iter().map(|port| node_port(&metadata(object, "name"), port));
        let addresses = items_at(object, &["status", "loadBalancer", "ingress"]).iter();
        Self {
            uid: metadata(object, "uid"),
            created: time_at(object, &["metadata", "creationTimestamp"]).unwrap_or_default(),
            deleting: !at(object, &["metadata", "deletionTimestamp"]).is_null(),
            ours: label(labels::MANAGED_BY) == Some(labels::LEASEHOLD),
            service: service.filter(|_| label(labels::CANARY_OF).is_none()).map(Into::into),
            canary_of: label(labels::CANARY_OF).map(Into::into),
            ended: items_at(object, &["status", "conditions"])
                .iter()
                .filter(|_| kind == Kind::Job)
                .find_map(job_outcome),
            applied: text_at(object, &["metadata", "annotations", APPLIED_ANNOTATION]).map(Into::into),
            body: content(object).into(),
            settled: false,
            issued: items_at(object, &["status", "conditions"])
                .iter()
                .find(|c| kind == Kind::Certificate && text_at(c, &["type"]) == Some("Ready"))
                .map(|ready| {
                    (
                        text_at(ready, &["status"]) == Some("True"),
                        text_at(ready, &["message"]).unwrap_or_default().into(),
                    )
                }),
            workload,
            node_ports: node_ports.filter(|port| port.number > 0).collect(),
            addresses: addresses
                .filter_map(|a| text_at(a, &["ip"]).or(text_at(a, &["hostname"])))
                .map(Into::into)
                .collect(),
        }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Workload {
    /// See [`template_of`].
    pub template: Option<String>,
    /// Its controller has seen its latest spec, so the numbers below are about that.
    pub current: bool,
    pub observed_generation: u32,
    pub ready: u32,
    pub wanted: u32,
    pub total: u32,
    pub updated: u32,
    pub available: u32,
}

impl Workload {
    pub fn is_ready(&self) -> bool {
        self.current && [self.total, self.updated, self.available] == [self.wanted; 3]
    }
}

fn job_outcome(condition: &Value) -> Option<Result<(), String>> {
    match (text_at(condition, &["type"])?, text_at(condition, &["status"])?, text_at(condition, &["reason"])) {
        ("Complete", "True", _) => Some(Ok(())),
        ("Failed", "True", Some("DeadlineExceeded")) => Some(Err("it did not end within its deadline".into())),
        ("Failed", "True", _) => Some(Err("it exited with an error on each try".into())),
        _ => None,
    }
}

/// The Go provider gives these kinds no service label.
fn unlabelled_service(kind: Kind, object: &Value) -> Option<&str> {
    let path: &[&str] = match kind {
        Kind::Ingress => &["rules", "0", "http", "paths", "0", "backend", "service", "name"],
        Kind::HttpRoute => &["rules", "0", "backendRefs", "0", "name"],
        Kind::Service => &["selector", labels::SERVICE],
        Kind::NetworkPolicy => &["podSelector", "matchLabels", labels::SERVICE],
        _ => &["service_name"],
    };
    text_at(at(object, &["spec"]), path)
}

/// One port of the Service called `service`. Its number is 0 if it has no node port.
pub(crate) fn node_port(service: &str, port: &Value) -> NodePort {
    NodePort {
        service: service.into(),
        port: number_at(port, &["port"]),
        protocol: text_at(port, &["protocol"]).unwrap_or("TCP").into(),
        target_port: number_at(port, &["targetPort"]),
        number: number_at(port, &["nodePort"]),
    }
}

/// The object without what the API server keeps for itself.
fn content(object: &Value) -> String {
    let kept = serde_json::json!({"labels": at(object, &["metadata", "labels"]), "annotations": at(object, &["metadata", "annotations"])});
    let fields = object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
    let mut fields: BTreeMap<&str, &Value> =
        fields.filter(|(key, _)| !["apiVersion", "kind", "status"].contains(key)).collect();
    fields.insert("metadata", &kept);
    serde_json::to_string(&fields).unwrap_or_default()
}
