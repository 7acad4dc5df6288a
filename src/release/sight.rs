//! What is seen of a location, and what that means for a release.

use std::collections::BTreeMap;

use super::record::{Goal, Release, Site};
use crate::{plan::report::State, rollout::Phase, tune::record::Levels};

/// By location.
pub(crate) type Sights = BTreeMap<String, Sight>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Sight {
    Unseen(String),
    /// It was told something, and said no.
    Refused(String),
    /// `None` if the lease does not exist.
    Lease(Option<Standing>),
    /// Those in effect, and their latest change.
    Levels(Levels, Option<Change>),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Standing {
    /// `None` for one that a later release has added.
    pub state: Option<State>,
    pub message: String,
    pub version: String,
    /// Of the latest directive that it has taken.
    pub epoch: u64,
    pub share: u32,
    pub reached: u32,
    pub restarts: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Change {
    pub id: String,
    pub phase: Phase,
    pub reason: String,
}

/// The worst comes last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Well,
    Awaited(String),
    /// It has the version, and not all its pods.
    Ailing(String),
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
    pub(super) fn made(&self, change: &Change) -> bool {
        change.id.starts_with(&self.change_prefix())
    }

    /// Whether an abort undoes it.
    pub(super) fn answers_for(&self, change: &Change) -> bool {
        change.id.starts_with(&format!("fleet-{}-", self.since))
    }
}

/// Of a location that should have `share` of the latest version.
pub(super) fn health(release: &Release, site: &Site, sight: &Sight, share: u32) -> Health {
    let awaited = |cause: &str| Health::Awaited(cause.into());
    match sight {
        Sight::Unseen(cause) => Health::Awaited(format!("it cannot be seen: {cause}")),
        Sight::Refused(cause) => Health::Failed(cause.clone()),
        Sight::Lease(Some(it)) if it.epoch > release.epoch => {
            Health::Failed("another daemon drives the application there".into())
        }
        Sight::Lease(Some(it)) if it.epoch == release.epoch => match it.state {
            Some(State::Closing | State::Closed) => Health::Failed("its lease was closed there".into()),
            _ if it.version != release.version() => Health::Failed("another manifest was deployed there".into()),
            Some(State::Running | State::Degraded) if site.restarts.is_some_and(|before| it.restarts > before) => {
                Health::Failed("a container of the new version has restarted".into())
            }
            Some(State::Running) => Health::Well,
            Some(State::Degraded) => Health::Ailing("some of its pods are not available".into()),
            Some(State::Deploying) if share < 100 && it.reached >= share => Health::Well,
            Some(State::Deploying) => {
                Health::Awaited(format!("the version is starting, and has {}% of {share}%", it.reached))
            }
            Some(State::Suspended) => Health::Failed("its lease is suspended".into()),
            _ => Health::Failed(it.message.clone()),
        },
        Sight::Levels(_, Some(change)) if release.made(change) && !site.is_resumed => match change.phase {
            Phase::Done => Health::Well,
            Phase::Running if share < 100 => Health::Well,
            Phase::Running => awaited("its leases are still being moved"),
            Phase::Paused => awaited("its change was paused there"),
            Phase::Halted => Health::Failed(change.reason.clone()),
            _ if change.id == release.change_id() => Health::Failed("its change was aborted there".into()),
            _ => awaited("it is going back before it tries again"),
        },
        Sight::Lease(_) | Sight::Levels(..) => awaited("it has not taken the version yet"),
    }
}

/// Why a location has not finished going back, or closing.
pub(super) fn lingering(release: &Release, site: &Site, sight: &Sight) -> Option<String> {
    let is_killed = release.goal == Goal::Killed;
    match sight {
        Sight::Unseen(cause) => Some(format!("it cannot be seen: {cause}")),
        // What is not the application's is not ours to close.
        Sight::Refused(cause) => (!is_killed).then(|| cause.clone()),
        Sight::Lease(it) if is_killed => {
            it.as_ref().is_none_or(|it| it.state != Some(State::Closed)).then(|| "its lease is being closed".into())
        }
        Sight::Lease(it) => {
            let is_open = |it: &&Standing| !matches!(it.state, Some(State::Closing | State::Closed));
            let is_busy = |it: &Standing| it.epoch < release.epoch || it.state == Some(State::Deploying);
            it.as_ref().filter(is_open).is_some_and(is_busy).then(|| "it is going back".into())
        }
        Sight::Levels(levels, change) => {
            let change = change.as_ref().filter(|change| release.answers_for(change))?;
            (!change.phase.is_over() || site.before != Some(*levels) || super::orders::must_undo(release, change))
                .then(|| "it is going back".into())
        }
    }
}
