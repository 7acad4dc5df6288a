//! A container's requests and limits.

use serde_json::{Value, json};

use crate::{
    base::json::put,
    manifest::resources::{Resources, Volume},
    settings::commit::CommitLevels,
};

/// What one replica takes from its node: millicores, bytes and GPUs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub cpu: u64,
    pub memory: u64,
    /// Ephemeral storage. Persistent volumes are no part of a footprint.
    pub storage: u64,
    pub gpus: u64,
}

impl Footprint {
    /// The requests at `levels`. At the default levels these are the limits.
    pub fn of(leased: &Resources, levels: &CommitLevels) -> Self {
        let total_bytes = |is_counted: fn(&Volume) -> bool| {
            let counted = leased.storage.iter().filter(|volume| is_counted(volume));
            counted.map(|volume| volume.size).fold(0, u64::saturating_add)
        };
        // A request one byte under the limit keeps the pod Burstable, so that it can be resized later.
        let max_memory = leased.memory.size.saturating_sub(levels.burstable.into());
        Self {
            cpu: levels.cpu.request(leased.cpu.units),
            // A RAM volume's pages cannot be reclaimed, so they are never over-committed.
            memory: levels
                .memory
                .request(leased.memory.size)
                .min(max_memory)
                .saturating_add(total_bytes(Volume::is_ram)),
            storage: levels.storage.request(total_bytes(Volume::is_ephemeral)),
            gpus: leased.gpu.units,
        }
    }

    /// The limits of a pod.
    pub fn leased(leased: &Resources) -> Self {
        Self::of(leased, &CommitLevels::default())
    }

    /// The footprint as a Kubernetes resource list, with its GPUs under `gpu_resource`.
    fn to_json(self, gpu_resource: Option<&str>) -> Value {
        let mut amounts = json!({
            "cpu": millicores(self.cpu),
            "memory": quantity(self.memory),
            "ephemeral-storage": (self.storage > 0).then(|| quantity(self.storage)),
        });
        if let Some(resource) = gpu_resource {
            put(&mut amounts, &[resource], quantity(self.gpus));
        }
        amounts
    }
}

/// A container's `resources`, with its GPUs under `gpu_resource`.
pub(super) fn requirements(requests: Footprint, limits: Footprint, gpu_resource: Option<&str>) -> Value {
    json!({"requests": requests.to_json(gpu_resource), "limits": limits.to_json(gpu_resource)})
}

/// Writes `amount` in the form that the API server stores, so that what we write is what we read back.
pub(crate) fn quantity(mut amount: u64) -> String {
    let mut suffix = "";
    for larger in ["k", "M", "G", "T", "P", "E"] {
        if amount == 0 || !amount.is_multiple_of(1000) {
            break;
        }
        amount /= 1000;
        suffix = larger;
    }
    format!("{amount}{suffix}")
}

/// Writes `amount` millicores as a CPU [`quantity`].
pub(crate) fn millicores(amount: u64) -> String {
    if amount.is_multiple_of(1000) { quantity(amount / 1000) } else { format!("{amount}m") }
}
