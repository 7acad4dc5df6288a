//! The scoring strategies that a cluster's scheduler may have.

use crate::settings::{Settings, value::SchedulerScoring};

/// Which nodes the scheduler's `NodeResourcesFit` plugin prefers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scoring {
    /// The emptiest, which is Kubernetes's default.
    LeastAllocated,
    /// The fullest, which Akash's playbook sets.
    MostAllocated,
}

impl Scoring {
    /// The scoring that figures and refusals are told by.
    pub fn first(settings: &Settings) -> Self {
        match settings.capacity.scoring {
            SchedulerScoring::Any | SchedulerScoring::LeastAllocated => Self::LeastAllocated,
            SchedulerScoring::MostAllocated => Self::MostAllocated,
        }
    }

    /// The other scoring that the cluster may have. The API does not tell which it has.
    pub fn second(settings: &Settings) -> Option<Self> {
        (settings.capacity.scoring == SchedulerScoring::Any).then_some(Self::MostAllocated)
    }
}
