//! Makes and removes the namespaces and the pods of a probe.

use std::{net::SocketAddr, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{context::Doctor, objects};
use crate::{
    base::{json::put, request_id::new_request_id, time::add_duration},
    builder::{Builder, labels, object::Kind},
    cluster::client::{ApiPath, KubeError, ResourceType},
    lease::{LeaseId, LeaseNamespace},
    manifest::Group,
    observed::pod::Pod,
    settings::Settings,
};

/// The label of the namespaces that a probe makes.
pub(super) const PROBE_LABEL: &str = "leasehold.dev/doctor";
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PORT: u16 = 8080;
/// How long a new namespace may take to get its service account, before which its pods are refused.
const SERVICE_ACCOUNT_DEADLINE: Duration = Duration::from_secs(10);
const START_DEADLINE: Duration = Duration::from_mins(2);
const CLEAN_UP_DEADLINE: Duration = Duration::from_mins(1);
/// No run lasts this long, so an older namespace is that of a run that was killed.
const ABANDONED_AFTER: Duration = Duration::from_mins(10);

/// The two namespaces of one run.
pub(super) struct ProbeNamespaces<'a> {
    doctor: &'a Doctor<'a>,
    image: &'a str,
    /// The namespace that has a lease's policies.
    pub lease: LeaseNamespace,
    /// The namespace that has no policies.
    pub other: String,
}

/// A probe pod that is ready, and serves a page.
pub(super) struct ProbePod<'a> {
    pub namespace: &'a str,
    pub name: &'static str,
    pub url: String,
}

/// Why a probe pod that the API server has accepted does not run.
#[derive(Debug, thiserror::Error)]
#[error("a probe pod did not start: {state} {detail}")]
pub(super) struct PodNotStarted {
    state: String,
    detail: String,
}

impl<'a> ProbeNamespaces<'a> {
    /// Names the namespaces of a new run, whose pods will run `image`.
    pub fn new(doctor: &'a Doctor<'a>, image: &'a str) -> Self {
        let run: String = new_request_id().chars().take(8).collect();
        Self { doctor, image, lease: LeaseNamespace::of_probe(&run), other: format!("leasehold-doctor-{run}-other") }
    }

    /// Creates both namespaces. The first and its policies are the builder's, under a name that is no lease's.
    pub async fn create(&self, settings: &Settings) -> Result<(), KubeError> {
        let client = self.doctor.client;
        let id = LeaseId::example();
        let group = Group { name: String::new(), services: Vec::new() };
        let mut builder = Builder::new(&id, &group, settings);
        builder.namespace.clone_from(&self.lease);
        for object in builder.assemble([].into()).objects() {
            let mut body = object.body.clone();
            put(&mut body, &["metadata", "labels", PROBE_LABEL], "true");
            let namespace = if object.kind == Kind::Namespace { None } else { Some(self.lease.as_str()) };
            client.create(&ResourceType::from(object.kind).collection(namespace), &body).await?;
        }
        let metadata = json!({"name": self.other, "labels": {PROBE_LABEL: "true"}});
        client.create(&namespaces(), &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
        Ok(())
    }

    /// Starts a pod, and waits until it is ready or it is clear that it will not be.
    pub async fn start_pod<'n>(
        &self,
        namespace: &'n str,
        name: &'static str,
    ) -> Result<Result<ProbePod<'n>, PodNotStarted>, KubeError> {
        let client = self.doctor.client;
        let pods = ResourceType::from(Kind::Pod).collection(Some(namespace));
        let began = Instant::now();
        while let Err(error) = client.create(&pods, &self.pod(name)).await {
            if error.code() != Some(403) || began.elapsed() >= SERVICE_ACCOUNT_DEADLINE {
                return Err(error);
            }
            sleep(POLL_INTERVAL).await;
        }
        loop {
            let pod = Pod::read(&client.get(&pods.join(name)).await?.unwrap_or_default());
            if let Some(ip) = pod.ip
                && pod.ready
            {
                let url = format!("http://{}/", SocketAddr::new(ip, PORT));
                return Ok(Ok(ProbePod { namespace, name, url }));
            }
            if pod.cannot_pull() || pod.restarts > 0 || pod.has_ended || began.elapsed() > START_DEADLINE {
                return Ok(Err(PodNotStarted { state: pod.state, detail: pod.detail }));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// A pod that serves one page over HTTP.
    fn pod(&self, name: &str) -> Value {
        let serve = format!("echo here > /tmp/index.html && exec httpd -f -p {PORT} -h /tmp");
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
            "nodeSelector": {labels::MANAGED: "true"},
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 0,
            "activeDeadlineSeconds": ABANDONED_AFTER.as_secs(),
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe", "image": self.image, "command": ["sh", "-c", serve],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                // It must fit on a node that is sold out.
                "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "64Mi"}},
            }],
        }})
    }

    /// Deletes this run's namespaces and those of runs that were killed, and waits a while for this run's to go.
    pub async fn clean_up(&self) -> Result<(), KubeError> {
        let client = self.doctor.client;
        let deadline = Instant::now() + CLEAN_UP_DEADLINE;
        loop {
            let mut is_own_left = false;
            for namespace in client.list_all(&namespaces(), PROBE_LABEL).await? {
                let metadata = objects::metadata_of(&namespace);
                let name = metadata.name.unwrap_or_default();
                let is_own = name == self.lease.as_str() || name == self.other;
                let is_abandoned = metadata
                    .creation_timestamp
                    .is_some_and(|created| add_duration(created.0, ABANDONED_AFTER) < Timestamp::now());
                if (is_own || is_abandoned) && metadata.deletion_timestamp.is_none() {
                    client.delete(&namespaces().join(&name), &metadata.uid.unwrap_or_default()).await?;
                }
                is_own_left |= is_own;
            }
            // Kubernetes finishes the deletion without us.
            if !is_own_left || Instant::now() > deadline || self.doctor.interrupt.is_cancelled() {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// The path of the collection of all namespaces.
fn namespaces() -> ApiPath {
    ResourceType::from(Kind::Namespace).collection(None)
}
