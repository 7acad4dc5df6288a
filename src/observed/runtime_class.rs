//! A RuntimeClass, as far as placing pods goes.

use k8s_openapi::api::node::v1::RuntimeClass as ApiRuntimeClass;
use serde_json::Value;

use crate::{
    base::decode,
    resources::{amounts::Amounts, shape::Label},
};

/// What a RuntimeClass adds to each of its pods.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RuntimeClass {
    pub name: String,
    /// The runtime that runs its pods, by its name in the nodes' containerd.
    pub handler: String,
    pub overhead: Amounts,
    /// The labels that a node must have to run its pods.
    pub labels: Vec<Label>,
}

impl RuntimeClass {
    pub fn read(class: &Value) -> Self {
        let class: ApiRuntimeClass = decode::whole(class).value;
        let selector = class.scheduling.and_then(|scheduling| scheduling.node_selector).unwrap_or_default();
        Self {
            name: class.metadata.name.unwrap_or_default(),
            handler: class.handler,
            overhead: Amounts::of(class.overhead.and_then(|overhead| overhead.pod_fixed).as_ref()),
            labels: selector.into_iter().map(|(key, value)| (key, Some(value))).collect(),
        }
    }

    /// Whether its pods run in a Kata VM, as far as its handler's name tells.
    pub fn has_kata_handler(&self) -> bool {
        self.handler.starts_with("kata")
    }
}
