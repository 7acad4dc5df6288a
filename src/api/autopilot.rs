//! The autopilot's policy and its decisions, to and from the `Tuner` service's messages.

use tonic::Status;

use super::{advice::requested_risks, reply::time};
use crate::{
    client::proto::wire,
    record::{
        autopilot::{Autopilot, AutopilotPolicy, Bounds, Decision, Risks},
        tuning::Levels,
    },
    settings::commit::CommitLevel,
    tuning::autopilot_policy::RequestedPolicy,
};

/// Reads and validates a policy.
pub(super) fn requested_policy(policy: &wire::AutopilotPolicy) -> Result<AutopilotPolicy, Status> {
    let requested = RequestedPolicy {
        min: policy.min.unwrap_or_default().try_into()?,
        max: policy.max.unwrap_or_default().try_into()?,
        risks: requested_risks(policy.cpu_risk, policy.memory_risk, Risks::default())?,
        rise_seconds: policy.rise_seconds,
        soak_seconds: policy.soak_seconds,
        tolerate: policy.tolerate,
    };
    AutopilotPolicy::try_from(requested).map_err(|error| Status::invalid_argument(error.to_string()))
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
