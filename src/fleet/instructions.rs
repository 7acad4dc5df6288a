//! What to tell a location. Each order is safe to repeat, and none is given to one that has followed it.

use super::location_status::{LocationStatus, RemoteLeaseStatus, RemoteLevelChange};
use crate::{
    record::{
        fleet::{Location, Release, ReleaseGoal},
        position::Phase,
        tuning::Levels,
    },
    status::summary::LeaseState,
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Instruction {
    /// With this percentage of the traffic.
    Run(u32),
    /// Stops the steps that a service has of its own, until the next `Run`.
    Hold,
    Back,
    Close,
    /// With `skips_steps`, its leases move with no soak.
    Apply {
        id: String,
        levels: Levels,
        skips_steps: bool,
    },
    Pause,
    Resume,
    Abort,
}

pub(crate) fn next(release: &Release, name: &str, location: &Location, status: &LocationStatus) -> Option<Instruction> {
    let share = release.share_of(name).filter(|_| release.position.phase == Phase::Running);
    match (status, &release.goal) {
        (LocationStatus::Lease(remote_lease), _) => for_lease(release, remote_lease.as_ref(), share),
        (LocationStatus::Levels(now, change), ReleaseGoal::Levels { levels, .. }) => {
            let (before, change) = (location.before?, change.as_ref());
            if release.position.phase == Phase::Aborting {
                back_to(release, before, *now, change?)
            } else if share.is_some() {
                // What a superseded version has changed, and this one does not name, goes back.
                towards(release, levels.or(differences(before, *now)), location, change)
            } else {
                change
                    .filter(|change| release.answers_for(change) && change.phase == Phase::Running)
                    .map(|_| Instruction::Pause)
            }
        }
        _ => None,
    }
}

fn for_lease(release: &Release, remote_lease: Option<&RemoteLeaseStatus>, share: Option<u32>) -> Option<Instruction> {
    let is_closed = remote_lease.is_some_and(RemoteLeaseStatus::is_closed);
    if release.goal == ReleaseGoal::Killed {
        (!is_closed).then_some(Instruction::Close)
    } else if release.position.phase == Phase::Aborting {
        remote_lease.filter(|it| it.epoch < release.epoch && !is_closed).map(|_| Instruction::Back)
    } else if let Some(share) = share {
        let lags = |it: &RemoteLeaseStatus| {
            (it.epoch, it.share) < (release.epoch, share) || (it.is_held && it.epoch == release.epoch)
        };
        remote_lease.is_none_or(lags).then_some(Instruction::Run(share))
    } else {
        let is_moving = |it: &&RemoteLeaseStatus| it.state == Some(LeaseState::Deploying) && !it.is_held;
        remote_lease
            .filter(is_moving)
            .filter(|it| (release.since..=release.epoch).contains(&it.epoch))
            .map(|_| Instruction::Hold)
    }
}

fn towards(
    release: &Release,
    levels: Levels,
    location: &Location,
    change: Option<&RemoteLevelChange>,
) -> Option<Instruction> {
    let (id, skips_steps) = (release.change_id(), false);
    match change.map(|change| (change.phase, release.made(change), change)) {
        Some((Phase::Aborting, ..)) => None,
        Some((Phase::Paused | Phase::Halted, true, _)) => location.is_resumed.then_some(Instruction::Resume),
        Some((phase, true, change)) if phase != Phase::Aborted || change.id == id => None,
        Some((phase, false, change)) if !phase.is_over() && release.answers_for(change) => Some(Instruction::Abort),
        _ => Some(Instruction::Apply { id, levels, skips_steps }),
    }
}

/// Whether it is one of the changes that an abort is about, and has not been undone.
pub(super) fn must_undo(release: &Release, change: &RemoteLevelChange) -> bool {
    change.id != release.change_id() && !matches!(change.phase, Phase::Aborting | Phase::Aborted)
}

/// A location's own abort goes back one change, and a superseded version may have made one before that.
fn back_to(release: &Release, before: Levels, now: Levels, change: &RemoteLevelChange) -> Option<Instruction> {
    if !release.answers_for(change) {
        None
    } else if must_undo(release, change) {
        Some(Instruction::Abort)
    } else {
        let instruction =
            Instruction::Apply { id: release.change_id(), levels: differences(before, now), skips_steps: true };
        (change.phase == Phase::Aborted && before != now).then_some(instruction)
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
