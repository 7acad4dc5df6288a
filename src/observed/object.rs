//! One of a lease's objects other than a pod, as the index keeps it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        core::v1::{LoadBalancerIngress, ServicePort, ServiceSpec, ServiceStatus},
        networking::v1::IngressSpec,
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    budget::DisruptionBudget,
    deletion,
    job::{self, JobFailure},
    metadata::Metadata,
};
use crate::{
    base::{
        decode::{self, count},
        json::at,
    },
    builder::{labels, object::Kind, role::PodRole},
    manifest::service::ServiceName,
    record::status::NodePort,
};

pub(crate) use crate::observed::workload::Workload;

/// The annotation on each object that the daemon wrote. It holds a digest of what was written, which shows when a field
/// was dropped.
pub(crate) const APPLIED_ANNOTATION: &str = "leasehold.dev/applied";

/// One of a lease's objects, other than a pod.
#[derive(Clone, PartialEq)]
pub(crate) struct LiveObject {
    pub uid: String,
    pub created: Timestamp,
    pub deleting: bool,
    /// Whether it has our label. Nothing else is ever pruned.
    pub is_ours: bool,
    /// The manifest's service that it belongs to. A canary's objects have none.
    pub service: Option<ServiceName>,
    /// The service whose canary it is part of.
    pub canary_of: Option<ServiceName>,
    /// The role of the pods that it makes or leads to.
    pub role: PodRole,
    /// The value of its [`APPLIED_ANNOTATION`].
    pub applied: Option<String>,
    /// Its labels, annotations and content as JSON text, which takes a tenth of the memory of a tree.
    pub body: Box<str>,
    /// Whether `body` is the API server's own answer to our last write. What differs in it is then a webhook's doing,
    /// and writing again would change nothing.
    pub settled: bool,
    /// The template and replica counts of a Deployment or a StatefulSet.
    pub workload: Option<Workload>,
    /// The node ports of a Service.
    pub node_ports: Vec<NodePort>,
    /// The addresses that a load balancer has given a Service or an Ingress.
    pub addresses: Vec<String>,
    /// Whether a Certificate is issued, with cert-manager's message.
    pub issued: Option<(bool, Box<str>)>,
    /// The outcome of a Job that has ended.
    pub outcome: Option<Result<(), JobFailure>>,
    /// When a Job has ended.
    pub ended_at: Option<Timestamp>,
    pub budget: Option<DisruptionBudget>,
    /// What keeps it from going, once it is being deleted.
    pub held_by: Option<Box<str>>,
}

impl LiveObject {
    /// Reads an object of this `kind`. It need not have `apiVersion` and `kind` fields.
    pub fn read(kind: Kind, object: &Value) -> Self {
        let decoded = Metadata::decode(object);
        let metadata = &decoded.value;
        let canary_of = metadata.label(labels::CANARY_OF);
        let service = match canary_of {
            Some(_) => None,
            None => metadata
                .label(labels::SERVICE)
                .map(ServiceName::new)
                .or_else(|| unlabelled_service(kind, object).map(ServiceName::new)),
        };
        let mut live = Self {
            uid: metadata.uid.clone(),
            created: metadata.creation_timestamp.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            is_ours: metadata.label(labels::MANAGED_BY) == Some(labels::LEASEHOLD),
            service,
            canary_of: canary_of.map(ServiceName::new),
            role: PodRole::read(canary_of.is_some(), metadata.label(labels::EXPERIMENT)),
            applied: metadata.annotation(APPLIED_ANNOTATION).map(Into::into),
            body: content(object).into(),
            settled: false,
            workload: None,
            node_ports: Vec::new(),
            addresses: Vec::new(),
            issued: None,
            outcome: None,
            ended_at: None,
            budget: None,
            held_by: metadata.deletion_timestamp.and_then(|_| deletion::obstacle(object)).map(Into::into),
        };
        match kind {
            Kind::Deployment | Kind::StatefulSet => live.workload = Some(Workload::read(&decoded, object)),
            Kind::Service => {
                live.node_ports = node_ports(&metadata.name, object);
                live.addresses = load_balancer_addresses(object);
            }
            Kind::Ingress => live.addresses = load_balancer_addresses(object),
            Kind::Certificate => live.issued = issuance(object),
            Kind::Job => {
                live.outcome = job::outcome(object);
                live.ended_at = job::ended_at(object);
            }
            Kind::PodDisruptionBudget => live.budget = Some(DisruptionBudget::read(object)),
            _ => {}
        }
        live
    }

    /// The service that it belongs to, whether or not it is part of that service's canary.
    pub fn owning_service(&self) -> Option<&ServiceName> {
        self.service.as_ref().or(self.canary_of.as_ref())
    }

    /// Whether it is a Service that listens on `port`.
    pub fn has_port(&self, port: u32) -> bool {
        let ports = decode::spec::<ServiceSpec>(&self.json()).value.ports.unwrap_or_default();
        ports.iter().any(|own| count(Some(own.port)) == port)
    }

    /// Parses `body`.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// The part of an HTTPRoute's `spec` that names its backends.
#[derive(Default, Deserialize)]
#[serde(default)]
struct HttpRouteSpec {
    rules: Vec<HttpRouteRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HttpRouteRule {
    backend_refs: Vec<BackendRef>,
}

#[derive(Deserialize)]
struct BackendRef {
    name: Option<String>,
}

/// The part of a `NetworkPolicySpec` that selects its pods. Its rules can list every node.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkPolicyTarget {
    pod_selector: LabelSelector,
}

/// The part of a ProviderHost's or a ProviderLeasedIP's `spec` that names its service.
#[derive(Default, Deserialize)]
struct ClaimTarget {
    service_name: Option<String>,
}

/// Finds an object's service in its `spec`, for the kinds that the Go provider gives no service label.
fn unlabelled_service(kind: Kind, object: &Value) -> Option<String> {
    match kind {
        Kind::Ingress => {
            let rule = decode::spec::<IngressSpec>(object).value.rules?.into_iter().next()?;
            Some(rule.http?.paths.into_iter().next()?.backend.service?.name)
        }
        Kind::HttpRoute => {
            let rule = decode::spec::<HttpRouteSpec>(object).value.rules.into_iter().next()?;
            rule.backend_refs.into_iter().next()?.name
        }
        Kind::Service => decode::spec::<ServiceSpec>(object).value.selector?.remove(labels::SERVICE),
        Kind::NetworkPolicy => {
            decode::spec::<NetworkPolicyTarget>(object).value.pod_selector.match_labels?.remove(labels::SERVICE)
        }
        Kind::ProviderHost | Kind::ProviderLeasedIp => decode::spec::<ClaimTarget>(object).value.service_name,
        _ => None,
    }
}

/// The node ports of the Service called `name`.
fn node_ports(name: &str, service: &Value) -> Vec<NodePort> {
    let ports = decode::spec::<ServiceSpec>(service).value.ports.unwrap_or_default();
    ports.into_iter().map(|port| to_node_port(name, port)).filter(|port| port.number > 0).collect()
}

/// Reads one port of the Service called `service`. Its number is 0 if it has no node port.
pub(crate) fn node_port(service: &str, port: &Value) -> NodePort {
    to_node_port(service, decode::whole(port).value)
}

fn to_node_port(service: &str, port: ServicePort) -> NodePort {
    let target_port = match port.target_port {
        Some(IntOrString::Int(number)) => Some(number),
        Some(IntOrString::String(_)) | None => None,
    };
    NodePort {
        service: service.into(),
        port: count(Some(port.port)),
        protocol: port.protocol.unwrap_or_else(|| "TCP".into()),
        target_port: count(target_port),
        number: count(port.node_port),
    }
}

/// The IPs or hostnames in the status of a Service, or of an Ingress, which has them in the same place.
fn load_balancer_addresses(object: &Value) -> Vec<String> {
    let status: ServiceStatus = decode::status(object).value;
    let ingress = status.load_balancer.and_then(|balancer| balancer.ingress).unwrap_or_default();
    ingress.into_iter().filter_map(|LoadBalancerIngress { ip, hostname, .. }| ip.or(hostname)).collect()
}

/// The `status` of a cert-manager Certificate.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CertificateStatus {
    conditions: Vec<CertificateCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CertificateCondition {
    r#type: String,
    status: String,
    message: String,
}

/// Whether a Certificate is issued, with cert-manager's message. `None` until cert-manager has seen it.
fn issuance(certificate: &Value) -> Option<(bool, Box<str>)> {
    let status: CertificateStatus = decode::status(certificate).value;
    let ready = status.conditions.into_iter().find(|condition| condition.r#type == "Ready")?;
    Some((ready.status == "True", ready.message.into()))
}

/// The object as JSON text, without what the API server keeps for itself.
fn content(object: &Value) -> String {
    let metadata = json!({
        "labels": at(object, &["metadata", "labels"]),
        "annotations": at(object, &["metadata", "annotations"]),
    });
    let fields = object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
    let mut fields: BTreeMap<&str, &Value> =
        fields.filter(|(key, _)| !["apiVersion", "kind", "status"].contains(key)).collect();
    fields.insert("metadata", &metadata);
    serde_json::to_string(&fields).unwrap_or_default()
}
