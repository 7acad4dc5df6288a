//! The cluster's storage: its classes, its volumes and what its drivers can still provision.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        core::v1::{NodeSelectorTerm, ObjectReference, PersistentVolumeStatus, VolumeNodeAffinity},
        storage::v1::{CSIStorageCapacity, StorageClass as ApiStorageClass},
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::LabelSelector},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    base::decode,
    builder::labels,
    resources::{
        amounts::{ResourceList, bounded, quantity},
        shape::Topology,
    },
};

const DEFAULT_CLASS_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";

/// A StorageClass.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StorageClass {
    pub name: String,
    pub is_default: bool,
    /// Whether it is meant for tenants, by its label or its name.
    pub is_offered: bool,
    pub provisioner: Provisioner,
}

/// What makes a class's volumes.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Provisioner {
    /// Nothing does. The operator creates them.
    Static,
    /// local-path-provisioner, which makes a directory on the pod's node.
    LocalPath,
    /// One of Ceph's CSI drivers.
    Ceph {
        /// The namespace of Rook's CephCluster.
        cluster: String,
        /// The pool that holds the data. A CephFS class may leave that to its `filesystem`.
        pool: Option<String>,
        filesystem: Option<String>,
    },
    Other,
}

impl Provisioner {
    fn new(name: &str, mut parameters: BTreeMap<String, String>) -> Self {
        match name {
            "kubernetes.io/no-provisioner" => Self::Static,
            "rancher.io/local-path" => Self::LocalPath,
            _ if name.ends_with(".csi.ceph.com") => Self::Ceph {
                cluster: parameters.remove("clusterID").unwrap_or_default(),
                // With erasure coding, `pool` has only the metadata.
                pool: parameters.remove("dataPool").or(parameters.remove("pool")),
                filesystem: parameters.remove("fsName"),
            },
            _ => Self::Other,
        }
    }
}

impl StorageClass {
    pub fn read(class: &Value) -> Self {
        let ApiStorageClass { metadata, provisioner, parameters, .. } = decode::whole(class).value;
        let name = metadata.name.unwrap_or_default();
        let has_akash_name = ["beta1", "beta2", "beta3"].contains(&name.as_str());
        Self {
            name,
            is_default: is_true(metadata.annotations.as_ref(), DEFAULT_CLASS_ANNOTATION),
            is_offered: is_true(metadata.labels.as_ref(), labels::MANAGED) || has_akash_name,
            provisioner: Provisioner::new(&provisioner, parameters.unwrap_or_default()),
        }
    }
}

/// Whether the label or annotation `key` is set to `true`.
fn is_true(entries: Option<&BTreeMap<String, String>>, key: &str) -> bool {
    entries.and_then(|entries| entries.get(key)).is_some_and(|value| value == "true")
}

/// A PersistentVolume.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PersistentVolume {
    pub class: String,
    pub bytes: i64,
    pub topology: Topology,
    /// The namespace and name of the claim that has it, or had it.
    pub claim: Option<(String, String)>,
    /// Whether its claim has been deleted.
    pub is_released: bool,
}

/// A `PersistentVolumeSpec` without its many kinds of volume source.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PersistentVolumeTerms {
    storage_class_name: String,
    capacity: ResourceList,
    node_affinity: VolumeNodeAffinity,
    claim_ref: ObjectReference,
}

impl PersistentVolume {
    pub fn read(volume: &Value) -> Self {
        let spec: PersistentVolumeTerms = decode::spec(volume).value;
        let status: PersistentVolumeStatus = decode::status(volume).value;
        let first_term = spec.node_affinity.required.and_then(|nodes| nodes.node_selector_terms.into_iter().next());
        Self {
            class: spec.storage_class_name,
            bytes: bytes(spec.capacity.get("storage")),
            topology: first_term.map(topology_of_term).unwrap_or_default(),
            claim: spec.claim_ref.namespace.zip(spec.claim_ref.name),
            is_released: matches!(status.phase.as_deref(), Some("Released" | "Failed")),
        }
    }
}

/// A CSIStorageCapacity: what a driver says that it can still provision.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StorageCapacity {
    pub class: String,
    pub bytes: i64,
    pub topology: Topology,
}

impl StorageCapacity {
    pub fn read(capacity: &Value) -> Self {
        let CSIStorageCapacity { storage_class_name, capacity, node_topology, .. } = decode::whole(capacity).value;
        let reaches_nodes = node_topology.is_some();
        Self {
            class: storage_class_name,
            bytes: if reaches_nodes { bytes(capacity.as_ref()) } else { 0 },
            topology: node_topology.map(topology_of_selector).unwrap_or_default(),
        }
    }
}

/// The storage classes that Akash's inventory operator has measured, each with its allocatable bytes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ReportedStorage(pub BTreeMap<String, i64>);

/// The part of the inventory operator's `/v1/inventory` that is about storage.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OperatorInventory {
    storage: Option<Vec<OperatorClass>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OperatorClass {
    quantity: ResourceList,
    info: BTreeMap<String, String>,
}

impl ReportedStorage {
    /// Reads the inventory operator's answer. It gives -1, or the largest number there is, for a size that it does not
    /// know.
    pub fn read(inventory: &Value) -> Self {
        let classes = decode::whole::<OperatorInventory>(inventory).value.storage.unwrap_or_default();
        let measured = classes.into_iter().filter_map(|mut class| {
            let bytes =
                quantity(&class.quantity.get("allocatable")?.0, 1).filter(|bytes| *bytes < bounded(i64::MAX))?;
            Some((class.info.remove("class")?, bytes))
        });
        Self(measured.collect())
    }
}

fn bytes(size: Option<&Quantity>) -> i64 {
    size.and_then(|size| quantity(&size.0, 1)).unwrap_or(0)
}

fn topology_of_term(term: NodeSelectorTerm) -> Topology {
    let expressions = term.match_expressions.into_iter().flatten();
    expressions
        .filter_map(|expression| required_label(expression.key, &expression.operator, expression.values))
        .collect()
}

fn topology_of_selector(selector: LabelSelector) -> Topology {
    let mut topology = selector.match_labels.unwrap_or_default();
    for expression in selector.match_expressions.into_iter().flatten() {
        topology.extend(required_label(expression.key, &expression.operator, expression.values));
    }
    topology
}

/// The label that an `In` expression requires. Of several allowed values only the first is kept, which errs towards
/// less room.
fn required_label(key: String, operator: &str, values: Option<Vec<String>>) -> Option<(String, String)> {
    if operator != "In" {
        return None;
    }
    Some((key, values?.into_iter().next()?))
}
