//! The CPU and memory requests that a change of commit levels gives to running pods.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    builder::resources::{millicores, quantity},
    resources::amounts::{Amounts, Resource},
};

/// The requests that can change in a running pod.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Requests {
    /// The CPU request, in millicores.
    pub cpu: i64,
    /// The memory request, in bytes.
    pub memory: i64,
}

impl Requests {
    pub fn of(amounts: Amounts) -> Self {
        Self { cpu: amounts.get(Resource::Cpu), memory: amounts.get(Resource::Memory) }
    }

    /// `amounts` with its CPU and memory replaced by these.
    pub fn over(self, amounts: Amounts) -> Amounts {
        amounts.with(Resource::Cpu, self.cpu).with(Resource::Memory, self.memory)
    }

    /// Whether a running pod with these `limits` can be resized to `other`. It cannot if that would change its QoS
    /// class, which is Guaranteed exactly when its requests equal its limits.
    pub fn can_become(self, other: Self, limits: Self) -> bool {
        (self == limits) == (other == limits)
    }

    /// The patch for the `resize` subresource.
    pub fn patch(self, container: &str) -> Value {
        let requests =
            json!({"cpu": millicores(self.cpu.unsigned_abs()), "memory": quantity(self.memory.unsigned_abs())});
        json!({"spec": {"containers": [{"name": container, "resources": {"requests": requests}}]}})
    }
}
