//! Kubernetes Events: a lease's own, and those that we publish.

use futures::{Stream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    api::{Api, DynamicObject},
    runtime::watcher,
};
use serde_json::json;

use super::{
    Cluster,
    client::{KubeError, ResourceType},
    watch::{explain, to_json},
};
use crate::{
    lease::dns::short_digest,
    observed::event::Event,
    record::{status::PendingEvent, tenancy::LeaseRecord},
};

/// The most events read from one namespace.
const MAX_EVENTS: usize = 5000;

impl Cluster {
    /// Oldest first.
    pub async fn events(&self, namespace: &str) -> Result<Vec<Event>, KubeError> {
        let (items, _) =
            self.client.list(&ResourceType::EVENT.of(Some(namespace)), &format!("limit={MAX_EVENTS}")).await?;
        let mut events: Vec<Event> = items.iter().map(Event::read).collect();
        events.sort_by_key(Event::order);
        Ok(events)
    }

    /// The events so far, oldest first, and then each new one.
    pub fn follow_events(&self, namespace: &str) -> impl Stream<Item = Result<Event, KubeError>> + use<> {
        let api: Api<DynamicObject> =
            Api::namespaced_with(self.client.kube.clone(), namespace, &ResourceType::EVENT.dynamic());
        let mut listed = Vec::new();
        watcher::watcher(api, watcher::Config::default()).flat_map(move |change| {
            futures::stream::iter(match change {
                Ok(watcher::Event::InitApply(event)) => {
                    listed.push(Event::read(&to_json(event)));
                    Vec::new()
                }
                Ok(watcher::Event::InitDone) => {
                    listed.sort_by_key(Event::order);
                    listed.drain(..).map(Ok).collect()
                }
                Ok(watcher::Event::Apply(event)) => vec![Ok(Event::read(&to_json(event)))],
                Ok(_) => Vec::new(),
                Err(error) => vec![Err(explain(error))],
            })
        })
    }

    /// Tells the tenant, in the lease's namespace, or else the operator, on the `Tenancy`. The event's name
    /// comes from its content, so publishing it again after a crash adds nothing.
    pub async fn publish(&self, record: &LeaseRecord, notice: &PendingEvent, to_tenant: bool) -> Result<(), KubeError> {
        let lease = record.spec.lease.namespace();
        let namespace = if to_tenant { &lease } else { &*self.manifest_namespace };
        let ResourceType { api_version, kind, .. } =
            if to_tenant { crate::builder::object::Kind::Namespace.into() } else { ResourceType::TENANCY };
        let name =
            format!("{lease}.{}", short_digest(format!("{}/{}/{}", record.uid, notice.generation, notice.reason), 16));
        let now = Time(Timestamp::now());
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": namespace},
            "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": lease, "uid": (!to_tenant).then_some(&record.uid)},
            "type": if notice.is_warning { "Warning" } else { "Normal" },
            "reason": notice.reason,
            "message": notice.message,
            "source": {"component": "leasehold"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        match self.client.create(&ResourceType::EVENT.of(Some(namespace)), &event).await {
            Err(error) if error.code() == Some(409) => Ok(()),
            reply => reply.map(drop),
        }
    }
}
