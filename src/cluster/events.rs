//! Kubernetes Events: a lease's own, and those that we publish.

use std::{future::ready, mem::take};

use futures::{Stream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    api::{Api, DynamicObject},
    runtime::watcher,
};
use serde_json::json;

use super::{
    client::{KubeError, ResourceType},
    dynamic::{explain, to_json},
    handle::Cluster,
};
use crate::{
    builder::object::Kind,
    lease::{LeaseNamespace, dns::short_digest},
    observed::event::Event,
    record::{status::PendingEvent, tenancy::LeaseRecord},
};

/// The most events that are read from one namespace.
const MAX_EVENTS: usize = 5000;
/// The name of Leasehold as the reporter of an event.
pub(crate) const REPORTER: &str = "leasehold";

impl Cluster {
    /// Lists a namespace's events, oldest first.
    pub async fn events(&self, namespace: &LeaseNamespace) -> Result<Vec<Event>, KubeError> {
        let items =
            self.client.list(&ResourceType::EVENT.collection(Some(namespace)), &format!("limit={MAX_EVENTS}")).await?;
        let mut events: Vec<Event> = items.iter().map(Event::read).collect();
        events.sort_by_key(Event::sort_key);
        Ok(events)
    }

    /// Streams a namespace's events in batches: first all those so far, oldest first, and then each new one.
    pub fn follow_events(
        &self,
        namespace: &LeaseNamespace,
    ) -> impl Stream<Item = Result<Vec<Event>, KubeError>> + use<> {
        let api: Api<DynamicObject> =
            Api::namespaced_with(self.client.kube.clone(), namespace, &ResourceType::EVENT.dynamic());
        let mut listed = Vec::new();
        watcher::watcher(api, watcher::Config::default()).filter_map(move |change| {
            ready(match change {
                Ok(watcher::Event::InitApply(event)) => {
                    listed.push(Event::read(&to_json(event)));
                    None
                }
                Ok(watcher::Event::InitDone) => {
                    listed.sort_by_key(Event::sort_key);
                    Some(Ok(take(&mut listed)))
                }
                Ok(watcher::Event::Apply(event)) => Some(Ok(vec![Event::read(&to_json(event))])),
                Ok(_) => None,
                Err(error) => Some(Err(explain(error))),
            })
        })
    }

    /// Publishes an Event: for the tenant, in the lease's namespace, or else for the operator, on the `Tenancy`. Its
    /// name comes from its content, so publishing it again after a crash adds nothing.
    pub async fn publish(&self, record: &LeaseRecord, event: &PendingEvent, to_tenant: bool) -> Result<(), KubeError> {
        let lease = record.spec.lease.namespace();
        let namespace = if to_tenant { &lease } else { &*self.manifest_namespace };
        let about = if to_tenant { Kind::Namespace.into() } else { ResourceType::TENANCY };
        let uid = if to_tenant { None } else { Some(&record.uid) };
        let digest =
            short_digest(format!("{}/{}/{}/{}", record.uid, event.generation, event.reason, event.message), 16);
        let now = Time(Timestamp::now());
        let object = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{lease}.{digest}"), "namespace": namespace},
            "involvedObject": {
                "apiVersion": about.api_version,
                "kind": about.kind,
                "namespace": namespace,
                "name": lease,
                "uid": uid,
            },
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": {"component": REPORTER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        match self.client.create(&ResourceType::EVENT.collection(Some(namespace)), &object).await {
            Err(error) if error.code() == Some(409) => Ok(()),
            reply => reply.map(drop),
        }
    }
}
