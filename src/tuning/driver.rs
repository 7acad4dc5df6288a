//! Decides the next thing to do in a change of commit levels.
//!
//! A wave is first filled, by moving leases until it has its size, and then watched until its soak is over. Its members
//! are the leases whose own records say so, so a change goes on rightly from wherever it was cut off.

use jiff::Timestamp;

use super::{
    effect::TuningGoal,
    health,
    leases::{Leases, OpenLease, is_updating, moved_by, open_leases},
    room::{self, ByNode},
    waves::{self, lease_count},
};
use crate::{
    base::time::add_duration,
    lease::LeaseNamespace,
    record::{
        position::Phase,
        tenancy::LeaseRecord,
        tuning::{Direction, LevelChange},
    },
    settings::Settings,
    steps::{Clock, GoalStatus},
};

/// How many leases the reason for a halt names.
const MAX_NAMED_LEASES: usize = 3;

/// What the tuning controller should do next.
#[derive(Debug, PartialEq)]
pub(crate) enum DriverAction {
    /// Do nothing until the cluster changes or time passes.
    Wait,
    /// Move the leases in these namespaces, each as [`super::lease_move::next`] says.
    MoveLeases(Vec<LeaseNamespace>),
    /// Store this in place of the change.
    Store(Box<LevelChange>),
}

/// The next thing to do in `change`. `settings` are those in effect, so they have the levels to move to.
///
/// `free_room` gives what is free on each node. It is called only to fill a wave of the autopilot's.
pub(crate) fn next(
    change: &LevelChange,
    leases: &Leases,
    free_room: impl FnOnce() -> ByNode,
    settings: &Settings,
    clock: &Clock,
) -> DriverAction {
    let is_wave_filled = change.filled > change.wave();
    let next = match change.position.phase {
        Phase::Running if is_wave_filled => DriverAction::Store(watch_wave(change, leases, clock).into()),
        Phase::Running => fill_wave(change, leases, free_room, settings, clock.now),
        Phase::Aborting => move_back(change, leases, clock),
        Phase::Paused | Phase::Halted | Phase::Done | Phase::Aborted => DriverAction::Wait,
    };
    match next {
        DriverAction::Store(updated) if *updated == *change => DriverAction::Wait,
        next => next,
    }
}

/// Halts `change` at a lease that cannot be moved. A resume goes on without that lease.
pub(crate) fn halted_by_refusal(
    change: &LevelChange,
    record: &LeaseRecord,
    cause: &str,
    now: Timestamp,
) -> LevelChange {
    let reason = format!("lease {} is left as it is: {cause}", record.spec.lease);
    let mut halted = change.clone();
    halted.position = change.position.stopped(Phase::Halted, reason, now);
    halted.excused.push(LeaseNamespace::of(&record.spec.lease));
    halted
}

/// The leases of the current wave: each one's namespace, its record, and how it is doing.
pub(crate) fn wave_members<'a>(
    change: &LevelChange,
    leases: &'a Leases,
) -> Vec<(&'a LeaseNamespace, &'a LeaseRecord, GoalStatus)> {
    let mut members = Vec::new();
    for OpenLease { namespace, observed, record } in open_leases(leases) {
        if let Some(tuned) = moved_by(record, change)
            && tuned.wave == Some(change.wave())
        {
            members.push((namespace, record, health::judge(observed, record, tuned)));
        }
    }
    members.sort_by_key(|(_, record, _)| &record.spec.lease);
    members
}

/// Counts the pods whose nodes have no room for the requests that they should have.
pub(crate) fn count_deferred_pods(leases: &Leases) -> usize {
    open_leases(leases)
        .flat_map(|lease| health::pods_awaiting_resize(lease.observed, lease.record))
        .filter(|pod| pod.size.obstacle.is_some())
        .count()
}

/// Moves leases until the current wave is full or none is left, and then records the wave's size.
///
/// A wave that stays empty ends the change.
fn fill_wave(
    change: &LevelChange,
    leases: &Leases,
    free_room: impl FnOnce() -> ByNode,
    settings: &Settings,
    now: Timestamp,
) -> DriverAction {
    let wave = change.wave();
    let moved = lease_count(wave_members(change, leases).len());
    let mut to_move = waves::leases_to_move(change, leases, settings, now);
    if change.automatic.is_some() {
        to_move = room::leases_with_room(to_move, leases, &TuningGoal::new(settings, change.means), free_room());
    }
    let free_places = waves::max_size(wave).saturating_sub(moved) as usize;
    if free_places > 0 && !to_move.is_empty() {
        return DriverAction::MoveLeases(to_move.into_iter().take(free_places).cloned().collect());
    }

    let mut updated = change.clone();
    updated.waves.truncate(wave as usize);
    if moved == 0 {
        updated.position = change.position.stopped(Phase::Done, String::new(), now);
    } else {
        updated.waves.push(moved);
        updated.waves.extend(waves::planned_sizes(to_move.len(), wave + 1));
        updated.filled = wave + 1;
    }
    DriverAction::Store(updated.into())
}

/// A lease of the current wave that has failed, or that the wave waits for.
struct UnwellLease<'a> {
    namespace: &'a LeaseNamespace,
    /// The lease's id, and what is wrong with it.
    description: String,
}

/// Judges the leases of a filled wave, and takes the change a step further if they are well.
///
/// If the change halts, the leases that halted it are excused, so that a resume goes on without them.
fn watch_wave(change: &LevelChange, leases: &Leases, clock: &Clock) -> LevelChange {
    let mut failed = Vec::new();
    let mut awaited = Vec::new();
    for (namespace, record, status) in wave_members(change, leases) {
        // The autopilot lowers levels because nodes are too full. Pods that fail are then to be expected, and are no
        // reason to leave the other leases as they are.
        if change.automatic == Some(Direction::Down) || change.excused.contains(namespace) {
            continue;
        }
        let unwell = |cause| UnwellLease { namespace, description: format!("lease {}: {cause}", record.spec.lease) };
        match status {
            GoalStatus::Failed(cause) => failed.push(unwell(cause)),
            GoalStatus::Unmet(cause) => awaited.push(unwell(cause)),
            GoalStatus::Met => {}
        }
    }

    let (wave_status, culprits) = if lease_count(failed.len()) > change.pace.tolerate {
        (GoalStatus::Failed(describe(&failed)), failed)
    } else if awaited.is_empty() {
        (GoalStatus::Met, Vec::new())
    } else {
        (GoalStatus::Unmet(describe(&awaited)), awaited)
    };
    let mut updated = change.clone();
    updated.position = change.position.advanced(&change.steps(), wave_status, clock);
    if updated.position.phase == Phase::Halted {
        updated.excused.extend(culprits.into_iter().map(|lease| lease.namespace.clone()));
    }
    updated
}

fn describe(leases: &[UnwellLease<'_>]) -> String {
    let descriptions: Vec<_> = leases.iter().take(MAX_NAMED_LEASES).map(|lease| lease.description.as_str()).collect();
    descriptions.join("; ")
}

/// Carries out an abort. All leases move back at once, since the old levels are known to work.
///
/// The abort is over when their pods have followed, or when the clock's patience runs out.
fn move_back(change: &LevelChange, leases: &Leases, clock: &Clock) -> DriverAction {
    let to_move_back: Vec<LeaseNamespace> = open_leases(leases)
        .filter(|lease| must_move_back(lease.record, change))
        .map(|lease| lease.namespace.clone())
        .collect();
    if !to_move_back.is_empty() {
        return DriverAction::MoveLeases(to_move_back);
    }

    let is_busy = open_leases(leases).any(|lease| moved_by(lease.record, change).is_some() && has_moving_pods(lease));
    let deadline = add_duration(change.position.since.0.max(clock.timeouts_start_at), clock.patience);
    if is_busy && clock.now < deadline {
        return DriverAction::Wait;
    }
    let position = change.position.stopped(Phase::Aborted, String::new(), clock.now);
    DriverAction::Store(LevelChange { position, ..change.clone() }.into())
}

/// Whether the lease may still have the levels of `change`: a wave moved it, or it was deployed during the change.
fn must_move_back(record: &LeaseRecord, change: &LevelChange) -> bool {
    match moved_by(record, change) {
        Some(tuned) => tuned.wave.is_some(),
        None => record.spec.revisions.last().is_some_and(|entry| entry.created_at >= change.started_at),
    }
}

/// Whether the lease's pods are being replaced, or a ready one awaits a resize that its node has not refused.
fn has_moving_pods(lease: OpenLease<'_>) -> bool {
    is_updating(lease.record)
        || health::pods_awaiting_resize(lease.observed, lease.record)
            .any(|pod| pod.ready && pod.size.obstacle.is_none())
}
