//! What is seen of a location, and what that means for a release.

use std::collections::BTreeMap;

use crate::{
    record::{
        fleet::{Goal, Release, Site},
        position::Phase,
        tuning::Levels,
    },
    status::summary::State,
};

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
    pub is_held: bool,
    pub is_ailing: bool,
    pub is_stranded: bool,
}

impl Standing {
    pub fn is_closed(&self) -> bool {
        matches!(self.state, Some(State::Closing | State::Closed))
    }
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
            _ if it.is_closed() => Health::Failed("its lease was closed there".into()),
            _ if it.version != release.version() => Health::Failed("another manifest was deployed there".into()),
            Some(State::Running | State::Degraded | State::Deploying)
                if site.restarts.is_some_and(|before| it.restarts > before) =>
            {
                Health::Failed("a container of the new version has restarted".into())
            }
            Some(State::Running) => Health::Well,
            _ if it.is_ailing => Health::Ailing("some of its pods are not available".into()),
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

/// Of a location that should go back, or close. One that has failed at it is not waited for.
pub(super) fn retreat(release: &Release, site: &Site, sight: &Sight) -> Health {
    let is_busy = match sight {
        Sight::Unseen(cause) => return Health::Awaited(format!("it cannot be seen: {cause}")),
        Sight::Refused(cause) => return Health::Failed(cause.clone()),
        Sight::Lease(it) if release.goal == Goal::Killed => {
            it.as_ref().is_none_or(|it| it.state != Some(State::Closed))
        }
        Sight::Lease(Some(it)) if !it.is_closed() => {
            if it.is_stranded && it.epoch == release.epoch {
                return Health::Failed(it.message.clone());
            }
            it.epoch < release.epoch || it.state == Some(State::Deploying)
        }
        Sight::Levels(levels, Some(change)) if release.answers_for(change) => {
            !change.phase.is_over()
                || site.before != Some(*levels)
                || crate::fleet::instructions::must_undo(release, change)
        }
        _ => false,
    };
    if is_busy { Health::Awaited("it is not done yet".into()) } else { Health::Well }
}
