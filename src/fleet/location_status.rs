//! What is seen of a location, and what that means for a release.

use std::collections::BTreeMap;

use crate::{
    record::{
        fleet::{Location, Release, ReleaseGoal},
        position::Phase,
        tuning::Levels,
    },
    status::summary::LeaseState,
};

/// By location.
pub(crate) type LocationStatuses = BTreeMap<String, LocationStatus>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum LocationStatus {
    Unseen(String),
    /// It was told something, and said no.
    Refused(String),
    /// `None` if the lease does not exist.
    Lease(Option<RemoteLeaseStatus>),
    /// Those in effect, and their latest change.
    Levels(Levels, Option<RemoteLevelChange>),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RemoteLeaseStatus {
    /// `None` for one that a later release has added.
    pub state: Option<LeaseState>,
    pub message: String,
    pub version: String,
    /// Of the latest directive that it has taken.
    pub epoch: u64,
    pub share: u32,
    pub reached: u32,
    pub restarts: u32,
    pub is_held: bool,
    pub is_degraded: bool,
    pub has_failed_rollback: bool,
}

impl RemoteLeaseStatus {
    pub fn is_closed(&self) -> bool {
        matches!(self.state, Some(LeaseState::Closing | LeaseState::Closed))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RemoteLevelChange {
    pub id: String,
    pub phase: Phase,
    pub reason: String,
}

/// The worst comes last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LocationHealth {
    Well,
    Awaited(String),
    /// It has the version, and not all its pods.
    Degraded(String),
    Failed(String),
}

/// The ids that a release gives to its locations' changes of levels.
impl Release {
    pub(super) fn change_id(&self) -> String {
        format!("{}{}", self.change_prefix(), self.epoch)
    }

    fn change_prefix(&self) -> String {
        let submission = self.versions.last().map_or(0, |latest| latest.number);
        format!("fleet-{}-{submission}-", self.since)
    }

    /// Whether the latest version made it.
    pub(super) fn made(&self, change: &RemoteLevelChange) -> bool {
        change.id.starts_with(&self.change_prefix())
    }

    /// Whether an abort undoes it.
    pub(super) fn answers_for(&self, change: &RemoteLevelChange) -> bool {
        change.id.starts_with(&format!("fleet-{}-", self.since))
    }
}

/// Of a location that should have `share` of the latest version.
pub(super) fn health(release: &Release, location: &Location, status: &LocationStatus, share: u32) -> LocationHealth {
    let awaited = |cause: &str| LocationHealth::Awaited(cause.into());
    match status {
        LocationStatus::Unseen(cause) => LocationHealth::Awaited(format!("it cannot be seen: {cause}")),
        LocationStatus::Refused(cause) => LocationHealth::Failed(cause.clone()),
        LocationStatus::Lease(Some(it)) if it.epoch > release.epoch => {
            LocationHealth::Failed("another daemon drives the application there".into())
        }
        LocationStatus::Lease(Some(it)) if it.epoch == release.epoch => match it.state {
            _ if it.is_closed() => LocationHealth::Failed("its lease was closed there".into()),
            _ if it.version != release.version() => {
                LocationHealth::Failed("another manifest was deployed there".into())
            }
            Some(LeaseState::Running | LeaseState::Degraded | LeaseState::Deploying)
                if location.restarts.is_some_and(|before| it.restarts > before) =>
            {
                LocationHealth::Failed("a container of the new version has restarted".into())
            }
            Some(LeaseState::Running) => LocationHealth::Well,
            _ if it.is_degraded => LocationHealth::Degraded("some of its pods are not available".into()),
            Some(LeaseState::Deploying) if share < 100 && it.reached >= share => LocationHealth::Well,
            Some(LeaseState::Deploying) => {
                LocationHealth::Awaited(format!("the version is starting, and has {}% of {share}%", it.reached))
            }
            Some(LeaseState::Suspended) => LocationHealth::Failed("its lease is suspended".into()),
            _ => LocationHealth::Failed(it.message.clone()),
        },
        LocationStatus::Levels(_, Some(change)) if release.made(change) && !location.is_resumed => match change.phase {
            Phase::Done => LocationHealth::Well,
            Phase::Running if share < 100 => LocationHealth::Well,
            Phase::Running => awaited("its leases are still being moved"),
            Phase::Paused => awaited("its change was paused there"),
            Phase::Halted => LocationHealth::Failed(change.reason.clone()),
            _ if change.id == release.change_id() => LocationHealth::Failed("its change was aborted there".into()),
            _ => awaited("it is going back before it tries again"),
        },
        LocationStatus::Lease(_) | LocationStatus::Levels(..) => awaited("it has not taken the version yet"),
    }
}

/// Of a location that should go back, or close. One that has failed at it is not waited for.
pub(super) fn retreat(release: &Release, location: &Location, status: &LocationStatus) -> LocationHealth {
    let is_busy = match status {
        LocationStatus::Unseen(cause) => return LocationHealth::Awaited(format!("it cannot be seen: {cause}")),
        LocationStatus::Refused(cause) => return LocationHealth::Failed(cause.clone()),
        LocationStatus::Lease(it) if release.goal == ReleaseGoal::Killed => {
            it.as_ref().is_none_or(|it| it.state != Some(LeaseState::Closed))
        }
        LocationStatus::Lease(Some(it)) if !it.is_closed() => {
            if it.has_failed_rollback && it.epoch == release.epoch {
                return LocationHealth::Failed(it.message.clone());
            }
            it.epoch < release.epoch || it.state == Some(LeaseState::Deploying)
        }
        LocationStatus::Levels(levels, Some(change)) if release.answers_for(change) => {
            !change.phase.is_over()
                || location.before != Some(*levels)
                || crate::fleet::instructions::must_undo(release, change)
        }
        _ => false,
    };
    if is_busy { LocationHealth::Awaited("it is not done yet".into()) } else { LocationHealth::Well }
}
