//! What to tell a location. Each order is safe to repeat, and none is given to one that has followed it.

use super::location_status::{Change, Sight, Standing};
use crate::{
    record::{
        fleet::{Goal, Release, Site},
        position::Phase,
        tuning::Levels,
    },
    status::summary::State,
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Order {
    /// With this percentage of the traffic.
    Run(u32),
    /// Stops the steps that a service has of its own, until the next `Run`.
    Hold,
    Back,
    Close,
    /// With `is_hurried`, its leases move with no soak.
    Apply {
        id: String,
        levels: Levels,
        is_hurried: bool,
    },
    Pause,
    Resume,
    Abort,
}

pub(crate) fn next(release: &Release, name: &str, site: &Site, sight: &Sight) -> Option<Order> {
    let share = release.share_of(name).filter(|_| release.position.phase == Phase::Running);
    match (sight, &release.goal) {
        (Sight::Lease(standing), _) => for_lease(release, standing.as_ref(), share),
        (Sight::Levels(now, change), Goal::Levels { levels, .. }) => {
            let (before, change) = (site.before?, change.as_ref());
            if release.position.phase == Phase::Aborting {
                back_to(release, before, *now, change?)
            } else if share.is_some() {
                // What a superseded version has changed, and this one does not name, goes back.
                towards(release, levels.or(differences(before, *now)), site, change)
            } else {
                change
                    .filter(|change| release.answers_for(change) && change.phase == Phase::Running)
                    .map(|_| Order::Pause)
            }
        }
        _ => None,
    }
}

fn for_lease(release: &Release, standing: Option<&Standing>, share: Option<u32>) -> Option<Order> {
    let is_closed = standing.is_some_and(Standing::is_closed);
    if release.goal == Goal::Killed {
        (!is_closed).then_some(Order::Close)
    } else if release.position.phase == Phase::Aborting {
        standing.filter(|it| it.epoch < release.epoch && !is_closed).map(|_| Order::Back)
    } else if let Some(share) = share {
        let lags =
            |it: &Standing| (it.epoch, it.share) < (release.epoch, share) || (it.is_held && it.epoch == release.epoch);
        standing.is_none_or(lags).then_some(Order::Run(share))
    } else {
        let is_moving = |it: &&Standing| it.state == Some(State::Deploying) && !it.is_held;
        standing.filter(is_moving).filter(|it| (release.since..=release.epoch).contains(&it.epoch)).map(|_| Order::Hold)
    }
}

fn towards(release: &Release, levels: Levels, site: &Site, change: Option<&Change>) -> Option<Order> {
    let (id, is_hurried) = (release.change_id(), false);
    match change.map(|change| (change.phase, release.made(change), change)) {
        Some((Phase::Aborting, ..)) => None,
        Some((Phase::Paused | Phase::Halted, true, _)) => site.is_resumed.then_some(Order::Resume),
        Some((phase, true, change)) if phase != Phase::Aborted || change.id == id => None,
        Some((phase, false, change)) if !phase.is_over() && release.answers_for(change) => Some(Order::Abort),
        _ => Some(Order::Apply { id, levels, is_hurried }),
    }
}

/// Whether it is one of the changes that an abort is about, and has not been undone.
pub(super) fn must_undo(release: &Release, change: &Change) -> bool {
    change.id != release.change_id() && !matches!(change.phase, Phase::Aborting | Phase::Aborted)
}

/// A location's own abort goes back one change, and a superseded version may have made one before that.
fn back_to(release: &Release, before: Levels, now: Levels, change: &Change) -> Option<Order> {
    if !release.answers_for(change) {
        None
    } else if must_undo(release, change) {
        Some(Order::Abort)
    } else {
        let order = Order::Apply { id: release.change_id(), levels: differences(before, now), is_hurried: true };
        (change.phase == Phase::Aborted && before != now).then_some(order)
    }
}

/// Only those of `wanted` that `now` lacks, so that the others go on following the daemon's flags.
fn differences(wanted: Levels, now: Levels) -> Levels {
    let differing = |wanted: Option<_>, now| wanted.filter(|_| wanted != now);
    Levels {
        cpu: differing(wanted.cpu, now.cpu),
        memory: differing(wanted.memory, now.memory),
        storage: differing(wanted.storage, now.storage),
        gpu: differing(wanted.gpu, now.gpu),
    }
}
