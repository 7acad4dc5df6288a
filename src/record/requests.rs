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
    /// In millicores.
    pub cpu: i64,
    /// In bytes.
    pub memory: i64,
}

impl Requests {
    pub fn of(amounts: Amounts) -> Self {
        Self { cpu: amounts.get(Resource::Cpu), memory: amounts.get(Resource::Memory) }
    }

    pub fn over(self, amounts: Amounts) -> Amounts {
        amounts.with(Resource::Cpu, self.cpu).with(Resource::Memory, self.memory)
    }

    /// A pod whose requests equal its `limits` is in another QoS class than one whose do not, and no pod can change class.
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
