//! Stores the operator's tuning commands, and takes the change through its waves.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Daemon, Wire};
use crate::{
    base::{rejection::Rejection, time::add_duration},
    cluster::{client::KubeError, source::WatchSource},
    intake::admission::Admission,
    lease::LeaseNamespace,
    record::{
        position::Phase,
        tuning::{LevelChange, Levels, StoredTuning, TUNING_NAME, TuningSpec},
    },
    steps::Clock,
    tuning::{
        autopilot::{self, Situation},
        command::{self, TuningCommand},
        driver::{self, DriverAction},
        lease_move, room,
    },
};

/// How often a change is looked at. The real daemon looks twice a second; this is long enough for everything to settle.
const POLL_INTERVAL: Duration = Duration::from_mins(1);

impl Daemon {
    pub fn tuning(&self) -> Arc<StoredTuning> {
        self.index.tuning().map(Result::unwrap).unwrap_or_default()
    }

    /// The change of levels, if it is running or being aborted.
    fn moving_change(&self) -> Option<LevelChange> {
        let is_moving = |change: &&LevelChange| matches!(change.position.phase, Phase::Running | Phase::Aborting);
        self.index.tuning()?.unwrap().spec.change.as_ref().filter(is_moving).cloned()
    }

    pub(super) fn next_tuning_wake(&self, now: Timestamp) -> Option<Timestamp> {
        self.moving_change().map(|_| add_duration(now, POLL_INTERVAL))
    }

    pub fn tune(&self, wire: &mut Wire, request_id: &str, command: &TuningCommand) -> Result<(), Rejection> {
        let old = self.tuning();
        let settings = &self.index.environment().settings;
        let new = command::decide(request_id, command, &old.spec, &self.index.leases(), settings, wire.cluster.now)?;
        self.replace_tuning(wire, &old, &new).map_err(|error| Rejection::Unavailable(error.to_string()))
    }

    fn replace_tuning(&self, wire: &mut Wire, old: &StoredTuning, new: &TuningSpec) -> Result<(), KubeError> {
        self.replace_singleton(wire, WatchSource::Tunings, TUNING_NAME, old, new)
    }

    /// Stores the autopilot's decision on the `advised` levels, if it has one.
    pub fn steer_levels(&self, wire: &mut Wire, advised: Levels) -> Result<(), KubeError> {
        let stored = self.tuning();
        let situation = Situation {
            advised,
            harm: None,
            leases: &self.index.leases(),
            settings: &self.index.environment().settings,
            can_resize: true,
            now: wire.cluster.now,
        };
        autopilot::next(&stored.spec, &situation).map_or(Ok(()), |decided| self.replace_tuning(wire, &stored, &decided))
    }

    /// Takes the change further until it has to wait, or a write fails.
    pub fn drive_tuning(&self, wire: &mut Wire) -> Result<(), KubeError> {
        while let Some(change) = self.moving_change() {
            let stored = self.tuning();
            let settings = &self.index.environment().settings;
            let clock = Clock {
                now: wire.cluster.now,
                timeouts_start_at: self.started,
                patience: settings.rollouts.idle_timeout,
            };
            let free_room = || room::free_by_node(&self.index.ledger(), settings, clock.now);
            match driver::next(&change, &self.index.leases(), free_room, settings, &clock) {
                DriverAction::Wait => break,
                DriverAction::Store(change) => self.replace_tuning(wire, &stored, &stored.spec.with(*change))?,
                // One at a time, and in an order that does not depend on a hash.
                DriverAction::MoveLeases(leases) => {
                    self.move_lease(wire, leases.iter().min().unwrap(), &stored, &change)?;
                }
            }
        }
        Ok(())
    }

    fn move_lease(
        &self,
        wire: &mut Wire,
        namespace: &LeaseNamespace,
        tuning: &StoredTuning,
        change: &LevelChange,
    ) -> Result<(), KubeError> {
        let observed = self.index.lease(namespace);
        let record = observed.readable_record().unwrap();
        let settings = &self.index.environment().settings;
        let now = wire.cluster.now;
        let decided = lease_move::next(
            &Admission { observed: &observed, ledger: &self.index.ledger(), settings, now },
            record,
            change,
        );
        match decided {
            Ok((moved, _)) => self.store(wire, &moved, Some(record)),
            Err(refusal) => {
                let halted = driver::halted_by_refusal(change, record, &refusal.to_string(), now);
                self.replace_tuning(wire, tuning, &tuning.spec.with(halted))
            }
        }
    }
}
