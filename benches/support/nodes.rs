//! Node objects, so that admission does its work. No machine is behind them, and nothing is sent to their addresses.

use std::net::Ipv4Addr;

use serde_json::json;

use super::{RUNTIME, api::Api};

/// A ready node with room for 100 pods.
pub struct Node {
    pub name: String,
    /// The node's `InternalIP` address, if it has one.
    pub address: Option<Ipv4Addr>,
}

impl Node {
    /// The node with this `number`, which has no address.
    pub fn numbered(number: u8) -> Self {
        Self { name: format!("node-{number}"), address: None }
    }

    /// The node with this `number` in a private subnet.
    pub fn in_subnet(number: u8) -> Self {
        Self { address: Some(Ipv4Addr::new(10, 0, 0, 10 + number)), ..Self::numbered(number) }
    }

    pub fn join(&self, api: &Api) {
        let size = json!({"cpu": "128", "memory": "512Gi", "ephemeral-storage": "4Ti", "pods": "100"});
        let addresses: Vec<_> = self.address.iter().map(|ip| json!({"type": "InternalIP", "address": ip})).collect();
        let node = json!({
            "metadata": {"name": self.name, "labels": {"akash.network": "true"}},
            "status": {
                "allocatable": size,
                "capacity": size,
                "addresses": addresses,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        RUNTIME.block_on(async {
            api.create_if_missing("/api/v1/nodes", node).await;
            // The API server taints a new node as not ready, and no controller is there to undo that.
            api.send("PATCH", &self.path(), json!({"spec": {"taints": null}})).await;
        });
    }

    pub fn leave(&self, api: &Api) {
        RUNTIME.block_on(api.send("DELETE", &self.path(), json!({})));
    }

    fn path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name)
    }
}
