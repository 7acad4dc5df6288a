//! The health gate, and the clock behind it.

use std::time::Duration;

use jiff::Timestamp;

use super::location_status::{self, LocationHealth, LocationStatus, LocationStatuses};
use crate::{
    base::time::later,
    record::{
        fleet::{HealthHistory, LocationAccess, Release, ReleaseGoal},
        position::Phase,
    },
    steps::{Clock, GoalStatus},
};

/// How long a location may be short of pods before the release halts.
const DEGRADED: Duration = Duration::from_mins(1);
/// The most of a step's time that is lost when the driver stops.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// The next record. `timeouts_start_at` is since when this driver has watched without a break.
pub(crate) fn advanced(
    release: &Release,
    statuses: &LocationStatuses,
    now: Timestamp,
    timeouts_start_at: Timestamp,
) -> Release {
    let mut next = release.clone();
    let unseen = LocationStatus::Unseen("it has not been asked".into());
    let seen = || release.touched().map(|(name, location)| (name, location, statuses.get(name).unwrap_or(&unseen)));
    match release.position.phase {
        Phase::Running => {
            let judged = seen().filter_map(|(name, location, it)| {
                Some((location_status::health(release, location, it, release.share_of(name)?), name))
            });
            let (worst, name) = judged
                .max_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(a.1)))
                .map_or((LocationHealth::Well, ""), |(worst, name)| (worst, name));
            remember(&mut next, statuses);
            if release.watch.checked_at < timeouts_start_at {
                let stalled_at = release.watch.stalled_at.or(Some(release.watch.checked_at));
                next.watch = HealthHistory { stalled_at, ..HealthHistory::start(now) };
            }
            step(&mut next, worst, name, now);
        }
        Phase::Aborting => {
            let (mut awaited, mut failures) = (None, Vec::new());
            for (name, location, it) in seen() {
                match location_status::retreat(release, location, it) {
                    LocationHealth::Well => {}
                    LocationHealth::Failed(cause) => failures.push(format!("{name}: {cause}")),
                    LocationHealth::Awaited(cause) | LocationHealth::Degraded(cause) => {
                        awaited = awaited.or(Some(format!("{name}: {cause}")));
                    }
                }
            }
            if awaited.is_none() {
                next.position = release.position.stopped(Phase::Aborted, failures.join("; "), now);
                next.sites
                    .values_mut()
                    .filter(|_| release.goal == ReleaseGoal::Killed)
                    .for_each(|location| location.access = LocationAccess::default());
            }
            next.watch.awaited = awaited.unwrap_or_default();
        }
        _ => {}
    }
    next
}

/// Notes what later looks are compared with.
fn remember(release: &mut Release, statuses: &LocationStatuses) {
    let (epoch, begun) =
        (release.epoch, statuses.iter().filter(|(name, _)| release.share_of(name).is_some()).collect::<Vec<_>>());
    for (name, status) in begun {
        let Some(location) = release.sites.get_mut(name) else { continue };
        match status {
            LocationStatus::Lease(Some(it)) if it.epoch == epoch && it.reached > 0 => {
                // The count falls when a pod is replaced.
                location.restarts = Some(location.restarts.map_or(it.restarts, |before| before.min(it.restarts)));
            }
            LocationStatus::Levels(levels, change) => {
                location.before.get_or_insert(*levels);
                location.is_resumed &=
                    change.as_ref().is_some_and(|change| matches!(change.phase, Phase::Paused | Phase::Halted));
            }
            _ => {}
        }
    }
}

fn step(release: &mut Release, worst: LocationHealth, location: &str, now: Timestamp) {
    let watch = &mut release.watch;
    watch.ailing_since = matches!(worst, LocationHealth::Degraded(_)).then(|| watch.ailing_since.unwrap_or(now));
    let finding = match worst {
        LocationHealth::Well => GoalStatus::Met,
        LocationHealth::Degraded(cause) if watch.ailing_since.is_some_and(|since| later(since, DEGRADED) <= now) => {
            GoalStatus::Failed(format!("{location}: {cause}, after a minute"))
        }
        LocationHealth::Failed(cause) => GoalStatus::Failed(format!("{location}: {cause}")),
        LocationHealth::Awaited(cause) | LocationHealth::Degraded(cause) => {
            watch.stalled_at.get_or_insert(now);
            watch.awaited = format!("{location}: {cause}");
            return;
        }
    };
    let (steps, before) = (release.steps(), release.position.step);
    let clock = Clock { now, timeouts_start_at: now, patience: Duration::MAX };
    release.position = release.clocked().resumed(now).advanced(&steps, finding, &clock);
    if release.position.step as usize == steps.len() {
        release.position = release.position.advanced(&steps, GoalStatus::Met, &clock);
    }
    if release.position.step != before {
        release.watch = HealthHistory::start(now);
        release.touch();
    } else if release.watch.stalled_at.is_some() || later(release.watch.checked_at, HEARTBEAT) <= now {
        release.watch = HealthHistory { stalled_at: None, ..HealthHistory::start(now) };
    }
}
