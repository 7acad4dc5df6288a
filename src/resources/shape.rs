//! What one replica needs of a node. It is read from the pod template, so it is what the scheduler will see.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use serde_json::Value;

use super::{amounts::Amounts, pod_usage::PodUsage};
use crate::{
    base::{
        diagnostic::ServiceNotes,
        json::{at, items_at, text_at},
    },
    builder::{Builder, GpuChoice, labels, pod, volumes},
    lease::LeaseId,
    manifest::{
        Group,
        service::{Params, Service},
    },
    settings::Settings,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub requests: Amounts,
    pub limits: Amounts,
    pub needs: Arc<NodeRequirements>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeRequirements {
    /// A node must have all the labels of one of these.
    pub terms: Vec<Vec<Label>>,
    pub runtime_class: Option<String>,
    /// Claims that are still to be made: the class (`None` for the default) and the bytes.
    pub claims: Vec<(Option<String>, i64)>,
}

/// A key, and its value. With no value, any number above 0 will do.
pub(crate) type Label = (String, Option<String>);

impl Shape {
    pub fn read(template: &Value, service: &Service) -> Self {
        let required = ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];
        let label = |expression: &Value| {
            let value =
                text_at(expression, &["values", "0"]).filter(|_| text_at(expression, &["operator"]) == Some("In"));
            // Only nodes with this one are considered at all.
            let key = text_at(expression, &["key"]).filter(|key| *key != labels::MANAGED)?;
            Some((key.into(), value.map(Into::into)))
        };
        let term = |term: &Value| items_at(term, &["matchExpressions"]).iter().filter_map(label).collect();
        let claim =
            |volume| (volumes::storage_class(volume).map(Into::into), crate::resources::amounts::bounded(volume.size));
        let needs = NodeRequirements {
            terms: items_at(at(template, &required), &["nodeSelectorTerms"]).iter().map(term).collect(),
            runtime_class: text_at(template, &["spec", "runtimeClassName"]).map(Into::into),
            claims: volumes::persistent(service).map(claim).collect(),
        };
        let PodUsage { requests, limits, .. } = PodUsage::read(template);
        Self { requests, limits, needs: Arc::new(needs) }
    }

    /// The shape that `service` would get now, on `gpu` or on any of its alternatives.
    pub fn of(service: &Service, gpu: Option<&GpuChoice>, settings: &Settings) -> Self {
        static ANY_LEASE: LazyLock<LeaseId> = LazyLock::new(LeaseId::example);
        let (group, bare) = (Group { name: String::new(), services: Vec::new() }, bare(service));
        let builder = Builder::new(&ANY_LEASE, &group, settings).with_gpus(gpu.map(|gpu| (&service.name, gpu)));
        let notes = &mut ServiceNotes { index: 0, name: &service.name, into: &mut Vec::new() };
        Self::read(&pod::template(&builder, &bare, notes), service)
    }

    /// `volumes` has, for each claim in turn, where its volume is if it has one already.
    #[must_use]
    pub fn with_volumes<'a>(&self, volumes: impl Iterator<Item = Option<&'a Topology>>) -> Self {
        let mut needs = NodeRequirements { claims: Vec::new(), ..(*self.needs).clone() };
        for (claim, volume) in self.needs.claims.iter().zip(volumes) {
            let Some(topology) = volume else {
                needs.claims.push(claim.clone());
                continue;
            };
            for term in &mut needs.terms {
                term.extend(topology.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
            }
        }
        Self { needs: Arc::new(needs), ..*self }
    }
}

/// `service` with only what decides where it can run.
fn bare(service: &Service) -> Service {
    Service {
        name: service.name.clone(),
        resources: service.resources.clone(),
        params: Some(Params { tee: service.tee().cloned(), ..Params::default() }),
        ..Service::default()
    }
}

/// The labels of the nodes that can reach some storage. Empty for all nodes.
pub(crate) type Topology = BTreeMap<String, String>;
