//! What one replica needs of a node. It is read from the pod template, so it is what the scheduler will see.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use k8s_openapi::api::core::v1::{NodeAffinity, NodeSelectorRequirement, NodeSelectorTerm};
use serde::Deserialize;
use serde_json::Value;

use super::{
    amounts::{Amounts, bounded, rdma_devices},
    pod_usage::PodUsage,
};
use crate::{
    base::{
        decode,
        json::{at, text_at},
        notes::{Notes, ServiceNotes},
    },
    builder::{
        Builder, GpuChoice,
        hardware::{GroupHardware, KataClass},
        labels,
        pod::{self, attestation::Sidecar},
        volumes,
    },
    lease::LeaseId,
    manifest::{
        Group,
        service::{Params, Service},
    },
    settings::Settings,
};

/// What one replica takes, and which nodes it can run on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub requests: Amounts,
    pub limits: Amounts,
    pub needs: Arc<NodeRequirements>,
}

/// What a node must offer a replica, other than room.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeRequirements {
    /// The terms of the node affinity. A node must have all the labels of one of them.
    pub terms: Vec<Vec<Label>>,
    pub runtime_class: Option<String>,
    /// The volume claims that are still to be made: the class (`None` for the default) and the bytes.
    pub claims: Vec<(Option<String>, i64)>,
    pub interconnect: Option<Box<InterconnectNeeds>>,
    /// The pod's attestation sidecar, whose resources are among the shape's.
    pub sidecar: Option<Sidecar>,
}

/// What a replica with GPU interconnect needs: a node on its fabric, and none of its peers there.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct InterconnectNeeds {
    /// The extended resource of its fabric.
    pub resource: String,
    pub group: PeerGroup,
    /// The nodes that have a pod of the group already.
    pub taken_nodes: BTreeSet<String>,
}

/// The pods of one lease that must each have a node of their own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PeerGroup {
    /// What tells the lease from all others: its namespace or, before it exists, its order.
    pub scope: String,
    /// The value of the pods' interconnect label.
    pub name: String,
}

impl InterconnectNeeds {
    fn read(template: &Value) -> Option<Self> {
        let label = |key| text_at(template, &["metadata", "labels", key]).map(String::from);
        let name = label(labels::INTERCONNECT_GROUP)?;
        let limits = decode::whole(at(template, &["spec", "containers", "0", "resources", "limits"])).value;
        let resource = rdma_devices(&limits).next()?.0.into();
        let group = PeerGroup { scope: label(labels::NAMESPACE).unwrap_or_default(), name };
        Some(Self { resource, group, taken_nodes: BTreeSet::new() })
    }
}

impl NodeRequirements {
    /// The runtime class, if it is a confidential one.
    pub fn kata_class(&self) -> Option<KataClass> {
        KataClass::named(self.runtime_class.as_ref()?)
    }

    pub fn peer_group(&self) -> Option<&PeerGroup> {
        self.interconnect.as_ref().map(|interconnect| &interconnect.group)
    }
}

/// A label that a node must have: its key, and its value. With no value, any number above 0 will do.
pub(crate) type Label = (String, Option<String>);

/// The labels of the nodes that can reach some storage. It is empty if all nodes can.
pub(crate) type Topology = BTreeMap<String, String>;

/// The parts of a `PodSpec` that decide which nodes the pod can run on.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpecPlacement {
    affinity: AffinityToNodes,
    runtime_class_name: Option<String>,
}

/// The part of an `Affinity` that is about nodes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AffinityToNodes {
    node_affinity: NodeAffinity,
}

impl Shape {
    /// Reads the shape of a replica of `service` from its pod template.
    pub fn read(template: &Value, service: &Service) -> Self {
        let placement: PodSpecPlacement = decode::spec(template).value;
        let required = placement.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        let claim = |volume| (volumes::storage_class(volume).map(Into::into), bounded(volume.size));
        let needs = NodeRequirements {
            // An adopted template may have no affinity, which every node meets.
            terms: required.map_or_else(
                || vec![Vec::new()],
                |selector| selector.node_selector_terms.into_iter().map(required_labels).collect(),
            ),
            runtime_class: placement.runtime_class_name,
            claims: volumes::persistent(service).map(claim).collect(),
            interconnect: InterconnectNeeds::read(template).map(Box::new),
            sidecar: Sidecar::of(template),
        };
        let PodUsage { requests, limits, .. } = PodUsage::read(template);
        Self { requests, limits, needs: Arc::new(needs) }
    }

    /// The shape that `service` would get now on its group's `hardware`, and on `gpu` or any of its alternatives.
    pub fn of(service: &Service, gpu: Option<&GpuChoice>, hardware: &GroupHardware, settings: &Settings) -> Self {
        static ANY_LEASE: LazyLock<LeaseId> = LazyLock::new(LeaseId::example);
        let group = Group { name: String::new(), services: Vec::new() };
        let builder = Builder::new(&ANY_LEASE, &group, settings)
            .with_gpus(gpu.map(|gpu| (&service.name, gpu)))
            .with_hardware(hardware.clone());
        let notes = &mut ServiceNotes { index: 0, name: &service.name, diagnostics: &mut Notes::default() };
        Self::read(&pod::template(&builder, &placement_only(service), notes), service)
    }

    /// Lets `edit` change what the shape needs of a fabric, if it needs one.
    #[must_use]
    pub fn with_interconnect(mut self, edit: impl FnOnce(&mut InterconnectNeeds)) -> Self {
        if self.needs.interconnect.is_some()
            && let Some(interconnect) = &mut Arc::make_mut(&mut self.needs).interconnect
        {
            edit(interconnect);
        }
        self
    }

    /// Ties the shape to the nodes that can reach its existing volumes. `volumes` has, for each claim in turn, where
    /// its volume is if it has one already.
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

fn required_labels(term: NodeSelectorTerm) -> Vec<Label> {
    let expressions = term.match_expressions.into_iter().flatten();
    // Only nodes with the managed label are considered at all.
    expressions.filter(|expression| expression.key != labels::MANAGED).map(required_label).collect()
}

fn required_label(expression: NodeSelectorRequirement) -> Label {
    let value = if expression.operator == "In" { expression.values.into_iter().flatten().next() } else { None };
    (expression.key, value)
}

/// Copies `service` with only what decides where it can run.
fn placement_only(service: &Service) -> Service {
    Service {
        name: service.name.clone(),
        resources: service.resources.clone(),
        params: Some(Params { tee: service.tee().cloned(), ..Params::default() }),
        ..Service::default()
    }
}
