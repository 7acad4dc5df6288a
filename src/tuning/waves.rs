//! How large each wave of a change is, and which leases go first.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    effect::TuningGoal,
    health,
    leases::{Leases, moved_by, open_leases},
};
use crate::{
    lease::LeaseNamespace,
    record::tuning::LevelChange,
    settings::Settings,
    steps::{self, StepKind},
};

/// Each wave has this many times the leases of the one before.
const GROWTH: u32 = 3;

/// A number of leases, in the type that the record stores.
pub(super) fn lease_count(leases: usize) -> u32 {
    leases.try_into().unwrap_or(u32::MAX)
}

/// The most leases that a wave takes. Waves count from 0.
pub(super) fn max_size(wave: u32) -> u32 {
    GROWTH.saturating_pow(wave)
}

/// The sizes of the waves that would move this many leases, from wave number `first_wave` on.
pub(super) fn planned_sizes(leases: usize, first_wave: u32) -> Vec<u32> {
    steps::waves(lease_count(leases), max_size(first_wave), GROWTH)
}

/// The namespaces of the leases that `change` has still to move, in the order in which it takes them.
///
/// Healthy leases come first, as only they can show that the new levels break something.
pub(super) fn leases_to_move<'a>(
    change: &LevelChange,
    leases: &'a Leases,
    settings: &Settings,
    now: Timestamp,
) -> Vec<&'a LeaseNamespace> {
    let goal = TuningGoal::new(settings, change.means);
    let mut queue = Vec::new();
    for lease in open_leases(leases) {
        let is_dealt_with = moved_by(lease.record, change).is_some() || change.excused.contains(lease.namespace);
        if !is_dealt_with && goal.changes(lease.observed) {
            let is_unhealthy = !health::is_healthy(lease.observed, now);
            queue.push((is_unhealthy, lease.record.spec.lease.dseq(), lease.namespace));
        }
    }
    queue.sort_unstable();
    queue.into_iter().map(|(.., namespace)| namespace).collect()
}

impl LevelChange {
    /// The change as steps of the step machine. Each wave has two: its leases reach the new levels, and then they soak.
    pub fn steps(&self) -> Vec<StepKind> {
        let soak = StepKind::Soak(Duration::from_secs(self.pace.soak_seconds.into()));
        self.waves.iter().flat_map(|_| [StepKind::Reach, soak]).collect()
    }
}
