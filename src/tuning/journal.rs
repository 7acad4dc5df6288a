//! The autopilot's record of its decisions, and the changes of its mode.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    base::time::floor_to_second,
    record::autopilot::{Autopilot, AutopilotMode, Course, Decision},
};

/// How many decisions are kept.
const MAX_DECISIONS: usize = 50;

pub(super) fn stored_time(now: Timestamp) -> Time {
    Time(floor_to_second(now))
}

impl Autopilot {
    pub(super) fn record(&mut self, action: String, reason: String, now: Timestamp) {
        self.decisions.push(Decision { at: stored_time(now), action, reason });
        self.decisions.drain(..self.decisions.len().saturating_sub(MAX_DECISIONS));
    }

    /// Changes the mode for `reason`, and records that.
    pub(super) fn switch(&mut self, mode: AutopilotMode, reason: &str, now: Timestamp) {
        // What a dry run has imagined must not hold back real changes, nor the other way round.
        if (self.mode == AutopilotMode::DryRun) != (mode == AutopilotMode::DryRun) {
            self.cpu = Course::default();
            self.memory = Course::default();
        }
        self.mode = mode;
        if mode.is_active() {
            self.since = stored_time(now);
        }
        let action = match mode {
            AutopilotMode::On => "turned on",
            AutopilotMode::DryRun => "began a dry run",
            AutopilotMode::Paused => "paused",
            AutopilotMode::Off => "turned off",
        };
        self.record(action.into(), reason.into(), now);
    }
}
