//! The autopilot's policy and its decisions, to and from the `Tuner` service's messages.

use tonic::Status;

use super::{advice::requested_risks, reply::time};
use crate::{
    client::proto::wire,
    record::{
        autopilot::{Autopilot, AutopilotPolicy, Bounds, Decision, Risks},
        tuning::{DEFAULT_SOAK_SECONDS, Levels, MAX_SOAK_SECONDS},
    },
    settings::commit::CommitLevel,
};

const DEFAULT_RISE_SECONDS: u32 = 24 * 3600;

/// Validates a policy.
pub(super) fn requested_policy(policy: &wire::AutopilotPolicy) -> Result<AutopilotPolicy, Status> {
    let min: Levels = policy.min.unwrap_or_default().try_into()?;
    let max: Levels = policy.max.unwrap_or_default().try_into()?;
    if [min.storage, min.gpu, max.storage, max.gpu].iter().any(Option::is_some) {
        return Err(Status::invalid_argument("the autopilot changes only the cpu and the memory level"));
    }
    if max == Levels::default() {
        return Err(Status::invalid_argument("give the autopilot a highest level for cpu, for memory or for both"));
    }
    let rise_seconds = policy.rise_seconds.unwrap_or(DEFAULT_RISE_SECONDS);
    let soak_seconds = policy.soak_seconds.unwrap_or(DEFAULT_SOAK_SECONDS);
    if rise_seconds == 0 || soak_seconds > MAX_SOAK_SECONDS {
        return Err(Status::invalid_argument("rises are at least a second apart, and a soak lasts up to a week"));
    }
    Ok(AutopilotPolicy {
        cpu: bounds("cpu", min.cpu, max.cpu)?,
        memory: bounds("memory", min.memory, max.memory)?,
        risks: requested_risks(policy.cpu_risk, policy.memory_risk, Risks::default())?,
        rise_seconds,
        soak_seconds,
        tolerate: policy.tolerate,
    })
}

fn bounds(resource: &str, min: Option<CommitLevel>, max: Option<CommitLevel>) -> Result<Option<Bounds>, Status> {
    if min > max {
        return Err(Status::invalid_argument(format!(
            "give a highest {resource} level that is at least the lowest one"
        )));
    }
    Ok(max.map(|max| Bounds { min: min.unwrap_or(CommitLevel::NONE), max }))
}

pub(super) fn describe(autopilot: &Autopilot) -> wire::Autopilot {
    let policy = &autopilot.policy;
    let levels = |bound: fn(Bounds) -> CommitLevel| {
        Some(Levels { cpu: policy.cpu.map(bound), memory: policy.memory.map(bound), ..Levels::default() }.into())
    };
    let decision = |Decision { at, action, reason }: &Decision| wire::AutopilotDecision {
        at: time(at),
        action: action.clone(),
        reason: reason.clone(),
    };
    wire::Autopilot {
        mode: autopilot.mode.as_str().into(),
        policy: Some(wire::AutopilotPolicy {
            max: levels(|bounds| bounds.max),
            min: levels(|bounds| bounds.min),
            cpu_risk: Some(policy.risks.cpu.into()),
            memory_risk: Some(policy.risks.memory.into()),
            rise_seconds: Some(policy.rise_seconds),
            soak_seconds: Some(policy.soak_seconds),
            tolerate: policy.tolerate,
        }),
        decisions: autopilot.decisions.iter().map(decision).collect(),
    }
}
