//! The passing of time, in rounds: the daemon looks at what has changed, and then the cluster acts.

use std::time::Duration;

use jiff::Timestamp;

use super::{World, settings};
use crate::{
    base::time::add_duration,
    simulator::{
        daemon::Daemon,
        event::{Part, Variation},
        invariants::{Invariant, InvariantResult, require},
    },
};

/// How long a round takes. It is no whole number of seconds, since stored times are cut to those.
const ROUND: Duration = Duration::from_millis(700);
/// The time in which nothing may be due for everything to count as settled. It covers a drain and a pod's slow start.
const QUIET: Duration = Duration::from_secs(45);
/// The most rounds that one event may take to settle. More are a loop.
const MAX_ROUNDS: u32 = 400;

impl World {
    pub(super) fn restart_daemon(&mut self) {
        self.wire.is_cut = false;
        let settings = settings(&self.variations, self.has_other_settings);
        self.daemon = Daemon::start(settings, &mut self.wire.cluster, self.wire.forbidden_kind);
    }

    /// Restarts the daemon. If it had nothing to do, the new one must write nothing.
    pub(super) fn restart_and_expect_no_write(&mut self, is_at_rest: bool) -> InvariantResult {
        // A new daemon has seen nothing of a forbidden kind, and its statuses say so.
        let is_idle =
            is_at_rest && self.wire.forbidden_kind.is_none() && self.daemon.next_wake(self.wire.cluster.now).is_none();
        self.restart_daemon();
        let writes = self.wire.writes;
        self.daemon.plan_due_leases(self.wire.cluster.now);
        if is_idle {
            self.daemon.act_on_plans(&mut self.wire);
        }
        require(self.wire.writes == writes, Invariant::SettledLeaseCostsNothing, || {
            "a daemon that had just started wrote to leases that were settled".into()
        })
    }

    /// Lets the cluster run with no daemon for this long, and then starts one.
    pub(super) fn outage(&mut self, length: Duration) -> InvariantResult {
        self.checker.note_disturbance();
        let end = add_duration(self.wire.cluster.now, length);
        while self.wire.cluster.now < end {
            self.run_cluster();
            self.wire.cluster.now = self.wire.cluster.next_change().unwrap_or(end).min(end);
            self.checker.note_time(&self.wire.cluster);
        }
        self.restart_daemon();
        self.check()
    }

    /// Runs the controllers and the kubelet until neither has anything to do now.
    pub(super) fn run_cluster(&mut self) {
        let cluster = &mut self.wire.cluster;
        loop {
            let version = cluster.version;
            cluster.step_controllers();
            cluster.step_kubelet();
            if cluster.version == version {
                return;
            }
        }
    }

    /// Counts a round off the lag of `part`, and says whether the part acts in this round.
    fn takes_turn(&mut self, part: Part) -> bool {
        let Some(rounds) = self.lags.remove(&part) else { return true };
        if rounds > 1 {
            self.lags.insert(part, rounds - 1);
        }
        false
    }

    /// The daemon looks at each lease that is due. The cluster then takes a `single_step`, or all that it can.
    pub(super) fn round(&mut self, single_step: bool) -> InvariantResult {
        let is_lagging = !self.lags.is_empty();
        if self.takes_turn(Part::Watches) {
            self.daemon.receive_watch_events(&mut self.wire.cluster);
        }
        self.daemon.plan_due_leases(self.wire.cluster.now);
        self.daemon.act_on_plans(&mut self.wire);
        // After an error the next round tries again, as the real daemon's does.
        let _ = self.daemon.steer_levels(&mut self.wire, self.advised);
        let _ = self.daemon.drive_tuning(&mut self.wire);
        let _ = self.daemon.drive_drains(&mut self.wire);
        self.check()?;

        self.wire.cluster.now = add_duration(self.wire.cluster.now, ROUND);
        if single_step || is_lagging {
            if self.takes_turn(Part::Kubelet) {
                self.wire.cluster.step_kubelet();
            }
            if self.takes_turn(Part::Controllers) {
                self.wire.cluster.step_controllers();
            }
        } else {
            self.run_cluster();
        }
        self.check()
    }

    /// When the daemon or the cluster next has something to do.
    fn next_due(&self) -> Option<Timestamp> {
        let cluster = &self.wire.cluster;
        if cluster.has_undelivered_changes() {
            return Some(cluster.now);
        }
        self.daemon.next_wake(cluster.now).into_iter().chain(cluster.next_change()).min()
    }

    fn pass_time_until(&mut self, time: Timestamp) {
        self.wire.cluster.now = self.wire.cluster.now.max(time);
        self.checker.note_time(&self.wire.cluster);
    }

    /// Plays rounds until nothing is due soon, and then checks what must hold at rest.
    pub(super) fn settle(&mut self) -> InvariantResult {
        let single_step = self.variations.contains(&Variation::SlowCluster);
        for _ in 0..MAX_ROUNDS {
            let version = self.wire.cluster.version;
            let was_lagging = !self.lags.is_empty();
            self.round(single_step)?;
            if was_lagging || self.wire.cluster.version != version {
                continue;
            }
            let horizon = add_duration(self.wire.cluster.now, QUIET);
            let Some(due) = self.next_due().filter(|due| *due <= horizon) else {
                self.is_at_rest = true;
                self.note_situations();
                let is_idle = self.next_due().is_none();
                let (checker, scene) = self.checking();
                return checker.at_rest(&scene, is_idle);
            };
            self.pass_time_until(due);
        }
        require(false, Invariant::ComesToRest, || format!("it is still busy after {MAX_ROUNDS} rounds"))
    }

    /// Lets this much time pass, and has everything settle whenever something is due.
    pub(super) fn wait(&mut self, length: Duration) -> InvariantResult {
        let end = add_duration(self.wire.cluster.now, length);
        self.settle()?;
        while self.wire.cluster.now < end {
            // A daemon that meets a lasting refusal tries again and again, and a day of that shows nothing new.
            let skip = if self.wire.refused_kind.is_some() { length / 4 } else { Duration::ZERO };
            let due = self.next_due().unwrap_or(end).max(add_duration(self.wire.cluster.now, skip));
            self.pass_time_until(due.min(end));
            self.settle()?;
        }
        Ok(())
    }
}
