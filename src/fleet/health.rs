//! Judges what a location's status means for a release.

use super::location_status::{LocationStatus, RemoteLeaseStatus, RemoteLevelChange};
use crate::{
    record::{
        fleet::{Location, Release, ReleaseGoal},
        position::Phase,
    },
    status::summary::LeaseState,
};

/// How a location is doing, from the best to the worst. Each but the first says why.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LocationHealth {
    /// The location has what the release wants of it.
    Well,
    /// The release waits for the location, for as long as it takes.
    Awaited(String),
    /// The location has the version, and not all of its pods.
    Degraded(String),
    Failed(String),
}

/// Judges a location that should have `share` percent of the latest version.
pub(super) fn while_running(
    release: &Release,
    location: &Location,
    status: &LocationStatus,
    share: u32,
) -> LocationHealth {
    match status {
        LocationStatus::Unreachable(cause) => unseen(cause),
        LocationStatus::Refused(cause) => failed(cause),
        LocationStatus::Lease(Some(lease)) if lease.epoch > release.epoch => {
            failed("another daemon drives the application there")
        }
        LocationStatus::Lease(Some(lease)) if lease.epoch == release.epoch => {
            judge_lease(release, location, lease, share)
        }
        LocationStatus::Levels(_, Some(change)) if release.latest_version_made(change) && !location.is_resumed => {
            judge_level_change(release, change, share)
        }
        LocationStatus::Lease(_) | LocationStatus::Levels(..) => awaited("it has not taken the version yet"),
    }
}

/// Judges a lease that has taken an instruction of the current epoch.
fn judge_lease(release: &Release, location: &Location, lease: &RemoteLeaseStatus, share: u32) -> LocationHealth {
    if lease.is_closed() {
        return failed("its lease was closed there");
    }
    if lease.version != release.version() {
        return failed("another manifest was deployed there");
    }
    let has_restarted = location.restarts.is_some_and(|before| lease.restarts > before);
    match lease.state {
        Some(LeaseState::Running | LeaseState::Degraded | LeaseState::Deploying) if has_restarted => {
            failed("a container of the new version has restarted")
        }
        Some(LeaseState::Running) => LocationHealth::Well,
        _ if lease.is_degraded => LocationHealth::Degraded("some of its pods are not available".into()),
        Some(LeaseState::Deploying) if share < 100 && lease.reached_share >= share => LocationHealth::Well,
        Some(LeaseState::Deploying) => {
            LocationHealth::Awaited(format!("the version is starting, and has {}% of {share}%", lease.reached_share))
        }
        Some(LeaseState::Suspended) => failed("its lease is suspended"),
        _ => failed(&lease.message),
    }
}

/// Judges a location's change of levels that the latest version made.
fn judge_level_change(release: &Release, change: &RemoteLevelChange, share: u32) -> LocationHealth {
    match change.phase {
        Phase::Done => LocationHealth::Well,
        Phase::Running if share < 100 => LocationHealth::Well,
        Phase::Running => awaited("its leases are still being moved"),
        Phase::Paused => awaited("its change was paused there"),
        Phase::Halted => failed(&change.reason),
        Phase::Aborting | Phase::Aborted if change.id == release.change_id() => failed("its change was aborted there"),
        Phase::Aborting | Phase::Aborted => awaited("it is going back before it tries again"),
    }
}

/// Judges a location that should go back, or close the application. One that has failed at it is not waited for.
pub(super) fn while_aborting(release: &Release, location: &Location, status: &LocationStatus) -> LocationHealth {
    let is_busy = match status {
        LocationStatus::Unreachable(cause) => return unseen(cause),
        LocationStatus::Refused(cause) => return failed(cause),
        LocationStatus::Lease(lease) if release.goal == ReleaseGoal::Killed => {
            lease.as_ref().is_none_or(|lease| lease.state != Some(LeaseState::Closed))
        }
        LocationStatus::Lease(Some(lease)) if !lease.is_closed() => {
            if lease.has_failed_rollback && lease.epoch == release.epoch {
                return failed(&lease.message);
            }
            lease.epoch < release.epoch || lease.state == Some(LeaseState::Deploying)
        }
        LocationStatus::Levels(levels, Some(change)) if release.owns(change) => {
            !change.phase.is_over() || location.before != Some(*levels) || release.must_undo(change)
        }
        LocationStatus::Lease(_) | LocationStatus::Levels(..) => false,
    };
    if is_busy { awaited("it is not done yet") } else { LocationHealth::Well }
}

fn awaited(cause: &str) -> LocationHealth {
    LocationHealth::Awaited(cause.into())
}

fn failed(cause: &str) -> LocationHealth {
    LocationHealth::Failed(cause.into())
}

/// A location that cannot be seen is not unhealthy, so it is waited for.
fn unseen(cause: &str) -> LocationHealth {
    LocationHealth::Awaited(format!("it cannot be seen: {cause}"))
}
