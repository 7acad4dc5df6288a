//! Takes a release a step further, or halts it, according to the health of its locations.
//!
//! A stage's clock runs only while every location that the release has reached is seen to be well. The record keeps the
//! state of that clock in `watch`, so that another leader can go on from there.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;

use super::{
    health::{self, LocationHealth},
    location_status::{LocationStatus, LocationStatuses},
};
use crate::{
    base::time::add_duration,
    record::{
        fleet::{HealthHistory, LocationAccess, Release, ReleaseGoal},
        position::Phase,
    },
    steps::{Clock, GoalStatus},
};

/// How long a location may be short of pods before the release halts.
const MAX_DEGRADED_TIME: Duration = Duration::from_mins(1);
/// How often the record notes that all is still well. At most this much of a stage is lost when the driver stops.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

/// The release's next record, given what its locations have said.
///
/// `watching_since` is since when this driver has watched them without a break.
pub(crate) fn advanced(
    release: &Release,
    statuses: &LocationStatuses,
    now: Timestamp,
    watching_since: Timestamp,
) -> Release {
    let mut next = release.clone();
    match release.position.phase {
        Phase::Running => {
            let (health, name) = worst_location(release, statuses);
            note_baselines(&mut next, statuses);
            if release.watch.checked_at < watching_since {
                // No one has watched since the last check, so the clock has stood still from then on at the latest.
                let stalled_at = release.watch.stalled_at.unwrap_or(release.watch.checked_at);
                next.watch = HealthHistory { stalled_at: Some(stalled_at), ..HealthHistory::start(now) };
            }
            act_on_health(&mut next, health, name, now);
        }
        Phase::Aborting => follow_abort(&mut next, statuses, now),
        Phase::Paused | Phase::Halted | Phase::Done | Phase::Aborted => {}
    }
    next
}

fn status_of(statuses: &LocationStatuses, name: &str) -> LocationStatus {
    statuses.get(name).cloned().unwrap_or_else(|| LocationStatus::Unreachable("it has not been asked".into()))
}

/// The health and the name of the worst location whose wave has begun. A tie goes to the first by name.
fn worst_location<'a>(release: &'a Release, statuses: &LocationStatuses) -> (LocationHealth, &'a str) {
    let judged = release.touched_locations().filter_map(|(name, location)| {
        let share = release.share_of(name)?;
        Some((health::while_running(release, location, &status_of(statuses, name), share), Reverse(name)))
    });
    match judged.max() {
        Some((health, Reverse(name))) => (health, name),
        None => (LocationHealth::Well, ""),
    }
}

/// Notes, for each location whose wave has begun, what its later statuses are compared with.
fn note_baselines(release: &mut Release, statuses: &LocationStatuses) {
    for (name, status) in statuses {
        if release.share_of(name).is_none() {
            continue;
        }
        let Some(location) = release.locations.get_mut(name) else { continue };
        match status {
            LocationStatus::Lease(Some(lease)) if lease.epoch == release.epoch && lease.reached_share > 0 => {
                // The count falls when a pod is replaced.
                location.restarts = Some(location.restarts.map_or(lease.restarts, |before| before.min(lease.restarts)));
            }
            LocationStatus::Levels(levels, change) => {
                location.before.get_or_insert(*levels);
                let is_stopped =
                    change.as_ref().is_some_and(|change| matches!(change.phase, Phase::Paused | Phase::Halted));
                if !is_stopped {
                    location.is_resumed = false;
                }
            }
            _ => {}
        }
    }
}

/// Lets the stage's clock run, stops it, or halts the release, according to the health of its worst location.
fn act_on_health(release: &mut Release, health: LocationHealth, location: &str, now: Timestamp) {
    let watch = &mut release.watch;
    let degraded_since = watch.degraded_since.unwrap_or(now);
    watch.degraded_since = matches!(health, LocationHealth::Degraded(_)).then_some(degraded_since);
    match health {
        LocationHealth::Well => run_clock(release, GoalStatus::Met, now),
        LocationHealth::Failed(cause) => run_clock(release, GoalStatus::Failed(format!("{location}: {cause}")), now),
        LocationHealth::Degraded(cause) if add_duration(degraded_since, MAX_DEGRADED_TIME) <= now => {
            run_clock(release, GoalStatus::Failed(format!("{location}: {cause}, after a minute")), now);
        }
        LocationHealth::Awaited(cause) | LocationHealth::Degraded(cause) => {
            watch.stalled_at.get_or_insert(now);
            watch.awaited = format!("{location}: {cause}");
        }
    }
}

/// Restarts the stage's clock if it stood still, and has the step machine act on `status`.
fn run_clock(release: &mut Release, status: GoalStatus, now: Timestamp) {
    let steps = release.steps();
    let old_step = release.position.step;
    let clock = Clock { now, timeouts_start_at: now, patience: Duration::MAX };
    release.position = release.effective_position().resumed(now).advanced(&steps, status, &clock);
    if release.position.step as usize == steps.len() {
        // The last stage is over, and one more turn of the step machine makes the release done.
        release.position = release.position.advanced(&steps, GoalStatus::Met, &clock);
    }

    let is_heartbeat_due = add_duration(release.watch.checked_at, HEARTBEAT_INTERVAL) <= now;
    if release.position.step != old_step {
        release.watch = HealthHistory::start(now);
        release.mark_reached_locations();
    } else if release.watch.stalled_at.is_some() || is_heartbeat_due {
        release.watch = HealthHistory { stalled_at: None, ..HealthHistory::start(now) };
    }
}

/// Ends an abort or a kill once every location is done or has failed at it. Until then, it notes the first that is not.
fn follow_abort(release: &mut Release, statuses: &LocationStatuses, now: Timestamp) {
    let mut awaited = None;
    let mut failures = Vec::new();
    for (name, location) in release.touched_locations() {
        match health::while_aborting(release, location, &status_of(statuses, name)) {
            LocationHealth::Well => {}
            LocationHealth::Failed(cause) => failures.push(format!("{name}: {cause}")),
            LocationHealth::Awaited(cause) | LocationHealth::Degraded(cause) => {
                awaited.get_or_insert_with(|| format!("{name}: {cause}"));
            }
        }
    }
    if let Some(awaited) = awaited {
        release.watch.awaited = awaited;
        return;
    }

    release.watch.awaited.clear();
    release.position = release.position.stopped(Phase::Aborted, failures.join("; "), now);
    if release.goal == ReleaseGoal::Killed {
        // The record stays for good, and has no more use for the locations' credentials.
        for location in release.locations.values_mut() {
            location.access = LocationAccess::default();
        }
    }
}
