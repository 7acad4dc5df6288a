//! The cluster's storage: its classes, its volumes and what its drivers can still provision.

use serde_json::Value;

use super::node::read_labels;
use crate::{
    base::json::{at, items_at, text_at},
    builder::labels,
    resources::{amounts::quantity, shape::Topology},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StorageClass {
    pub name: String,
    pub is_default: bool,
    /// It is meant for tenants, by its label or its name.
    pub is_offered: bool,
    /// It makes volumes on demand.
    pub provisions: bool,
}

impl StorageClass {
    pub fn read(class: &Value) -> Self {
        let name = text_at(class, &["metadata", "name"]).unwrap_or_default();
        let is_set = |field, key| text_at(class, &["metadata", field, key]) == Some("true");
        Self {
            name: name.into(),
            is_default: is_set("annotations", "storageclass.kubernetes.io/is-default-class"),
            is_offered: is_set("labels", labels::MANAGED) || ["beta1", "beta2", "beta3"].contains(&name),
            provisions: text_at(class, &["provisioner"]) != Some("kubernetes.io/no-provisioner"),
        }
    }
}

/// A PersistentVolume.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PersistentVolume {
    pub class: String,
    pub bytes: i64,
    pub topology: Topology,
    /// The namespace and name of the claim that has it, or had it.
    pub claim: Option<(String, String)>,
    pub is_released: bool,
}

impl PersistentVolume {
    pub fn read(volume: &Value) -> Self {
        let claim = |field| text_at(volume, &["spec", "claimRef", field]).map(String::from);
        Self {
            class: text_at(volume, &["spec", "storageClassName"]).unwrap_or_default().into(),
            bytes: bytes_at(volume, &["spec", "capacity", "storage"]),
            topology: topology(at(volume, &["spec", "nodeAffinity", "required", "nodeSelectorTerms", "0"])),
            claim: claim("namespace").zip(claim("name")),
            is_released: matches!(text_at(volume, &["status", "phase"]), Some("Released" | "Failed")),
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
        let reaches_nodes = !at(capacity, &["nodeTopology"]).is_null();
        Self {
            class: text_at(capacity, &["storageClassName"]).unwrap_or_default().into(),
            bytes: if reaches_nodes { bytes_at(capacity, &["capacity"]) } else { 0 },
            topology: topology(at(capacity, &["nodeTopology"])),
        }
    }
}

fn bytes_at(object: &Value, path: &[&str]) -> i64 {
    text_at(object, path).and_then(|text| quantity(text, 1)).unwrap_or(0)
}

/// Of several allowed values only the first is kept, which errs towards less room.
fn topology(selector: &Value) -> Topology {
    let expressions =
        items_at(selector, &["matchExpressions"]).iter().filter(|e| text_at(e, &["operator"]) == Some("In"));
    let mut topology = read_labels(at(selector, &["matchLabels"]));
    topology
        .extend(expressions.filter_map(|e| Some((text_at(e, &["key"])?.into(), text_at(e, &["values", "0"])?.into()))));
    topology
}
