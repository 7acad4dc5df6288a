//! Conversions to and from the operator API's messages that both a daemon and its clients need.

use tonic::Status;

use super::proto::wire;
use crate::{
    fleet::command::LocationInput,
    record::{fleet::LocationAccess, tuning::Levels},
    settings::{
        commit::{CommitLevel, CommitLevels},
        layers::EffectiveSetting,
    },
};

impl wire::LeaseRequest {
    /// The request about `lease`, with no reason.
    pub(crate) fn of(lease: String) -> Self {
        Self { lease, reason: String::new() }
    }
}

impl From<EffectiveSetting> for wire::Setting {
    fn from(EffectiveSetting { name, value, source }: EffectiveSetting) -> Self {
        Self { name: name.into(), value, source }
    }
}

impl From<Levels> for wire::Levels {
    fn from(Levels { cpu, memory, storage, gpu }: Levels) -> Self {
        Self {
            cpu: cpu.map(f64::from),
            memory: memory.map(f64::from),
            storage: storage.map(f64::from),
            gpu: gpu.map(f64::from),
        }
    }
}

impl From<CommitLevels> for wire::Levels {
    fn from(CommitLevels { cpu, memory, storage, gpu, .. }: CommitLevels) -> Self {
        Levels { cpu: Some(cpu), memory: Some(memory), storage: Some(storage), gpu: Some(gpu) }.into()
    }
}

impl TryFrom<wire::Levels> for Levels {
    type Error = Status;

    fn try_from(wire::Levels { cpu, memory, storage, gpu }: wire::Levels) -> Result<Self, Status> {
        Ok(Levels {
            cpu: commit_level("cpu", cpu)?,
            memory: commit_level("memory", memory)?,
            storage: commit_level("storage", storage)?,
            gpu: commit_level("gpu", gpu)?,
        })
    }
}

/// Validates the level that a message gives for `resource`, if it gives one.
fn commit_level(resource: &str, given: Option<f64>) -> Result<Option<CommitLevel>, Status> {
    let level = given.map(CommitLevel::try_from).transpose();
    level.map_err(|fix| Status::invalid_argument(format!("invalid {resource} level: {fix}")))
}

impl From<LocationInput> for wire::FleetLocation {
    fn from(LocationInput { name, access, lease, group }: LocationInput) -> Self {
        let LocationAccess { server, server_ca, client_cert, client_key, token, kubeconfig } = access;
        let lease = lease.map(String::from).unwrap_or_default();
        let group = group.unwrap_or_default();
        Self { name, server, server_ca, client_cert, client_key, token, kubeconfig, lease, group }
    }
}
