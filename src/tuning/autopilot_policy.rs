//! The rules and the defaults of the policy that an operator gives the autopilot.

use crate::{
    record::{
        autopilot::{AutopilotPolicy, Bounds, Risks},
        tuning::{DEFAULT_SOAK_SECONDS, Levels, MAX_SOAK_SECONDS},
    },
    settings::commit::CommitLevel,
};

const DEFAULT_RISE_SECONDS: u32 = 24 * 3600;

/// A policy as an operator has asked for it. What is left out has a default.
pub(crate) struct RequestedPolicy {
    pub min: Levels,
    pub max: Levels,
    pub risks: Risks,
    pub rise_seconds: Option<u32>,
    pub soak_seconds: Option<u32>,
    pub tolerate: u32,
}

/// Why the autopilot cannot follow a policy.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidPolicy {
    #[error("the autopilot changes only the cpu and the memory level")]
    OtherResource,
    #[error("give the autopilot a highest level for cpu, for memory or for both")]
    NoHighestLevel,
    #[error("rises are at least a second apart, and a soak lasts up to a week")]
    Period,
    #[error("give a highest {resource} level that is at least the lowest one")]
    Bounds { resource: &'static str },
}

impl TryFrom<RequestedPolicy> for AutopilotPolicy {
    type Error = InvalidPolicy;

    fn try_from(requested: RequestedPolicy) -> Result<Self, InvalidPolicy> {
        let RequestedPolicy { min, max, risks, rise_seconds, soak_seconds, tolerate } = requested;
        if [min.storage, min.gpu, max.storage, max.gpu].iter().any(Option::is_some) {
            return Err(InvalidPolicy::OtherResource);
        }
        if max == Levels::default() {
            return Err(InvalidPolicy::NoHighestLevel);
        }
        let rise_seconds = rise_seconds.unwrap_or(DEFAULT_RISE_SECONDS);
        let soak_seconds = soak_seconds.unwrap_or(DEFAULT_SOAK_SECONDS);
        if rise_seconds == 0 || soak_seconds > MAX_SOAK_SECONDS {
            return Err(InvalidPolicy::Period);
        }
        Ok(Self {
            cpu: bounds("cpu", min.cpu, max.cpu)?,
            memory: bounds("memory", min.memory, max.memory)?,
            risks,
            rise_seconds,
            soak_seconds,
            tolerate,
        })
    }
}

fn bounds(
    resource: &'static str,
    min: Option<CommitLevel>,
    max: Option<CommitLevel>,
) -> Result<Option<Bounds>, InvalidPolicy> {
    if min > max {
        return Err(InvalidPolicy::Bounds { resource });
    }
    Ok(max.map(|max| Bounds { min: min.unwrap_or(CommitLevel::NONE), max }))
}
