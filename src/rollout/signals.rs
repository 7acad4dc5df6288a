//! The inputs of a canary's stages besides its pods: commands, the state of the lease's other objects, and the time.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::base::time::add_duration;

/// What the rest of the lease and its owner say to a canary.
#[derive(Debug, Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact")]
pub(crate) struct Signals {
    /// The layout's Services and routes are in place.
    pub is_routed: bool,
    /// Every other service is ready for the promotion.
    pub may_promote: bool,
    /// A Job is taking one of the current step's measurements.
    pub has_running_job: bool,
    /// The canary must stay at its step.
    pub is_paused: bool,
    /// The current pause, analysis or experiment may be cut short.
    pub ends_step: bool,
    /// All the steps that are left may be skipped.
    pub skips_steps: bool,
}

/// The time, and how long a canary waits for what.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CanaryClock {
    pub now: Timestamp,
    /// The earliest time that a wait may count from: since when the cluster has been seen without a break.
    pub timeouts_start_at: Timestamp,
    /// How long routers take to let go of pods.
    pub drain: Duration,
    /// How long the stable pods may take to come back after an abort.
    pub patience: Duration,
}

impl CanaryClock {
    /// When the side that lost its traffic at `routed_at` has drained. A daemon that died may have sent traffic back
    /// meanwhile and not stored that, so the time before it started again does not count.
    pub(super) fn drained_at(self, routed_at: &Time) -> Timestamp {
        add_duration(routed_at.0.max(self.timeouts_start_at), self.drain)
    }

    /// When a canary that began to retire at `since` stops waiting for the stable pods.
    pub(super) fn gives_up_at(self, since: &Time) -> Timestamp {
        add_duration(since.0.max(self.timeouts_start_at), self.patience)
    }
}
