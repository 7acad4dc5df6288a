//! Decides what to tell a location. Each instruction is safe to repeat, and none is given to one that has followed it.

use super::location_status::{LocationStatus, RemoteLeaseStatus, RemoteLevelChange};
use crate::{
    record::{
        fleet::{Location, Release, ReleaseGoal},
        position::Phase,
        tuning::Levels,
    },
    settings::commit::CommitLevel,
    status::summary::LeaseState,
};

/// What the driving daemon tells a location. The first four are about an application, and the rest about commit levels.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Instruction {
    /// Run the latest version, with this percentage of the traffic.
    Run(u32),
    /// Stop the steps that a service has of its own, until the next `Run`.
    Hold,
    /// Go back to what ran before the release.
    RollBack,
    /// Close the application's lease.
    Close,
    /// Start a change of commit levels that has this id. With `skips_steps`, its leases move with no soak.
    Apply { id: String, levels: Levels, skips_steps: bool },
    /// Pause the location's change of levels.
    Pause,
    /// Resume the location's change of levels.
    Resume,
    /// Abort the location's change of levels.
    Abort,
}

/// What to tell the location called `name`, if its `status` is not what the release wants of it.
pub(crate) fn next(release: &Release, name: &str, location: &Location, status: &LocationStatus) -> Option<Instruction> {
    // A location with no share is to stand still: the release is not running, or a newer version's wave is yet to come.
    let share = if release.position.phase == Phase::Running { release.share_of(name) } else { None };
    match (status, &release.goal) {
        (LocationStatus::Lease(lease), _) => for_application(release, lease.as_ref(), share),
        (LocationStatus::Levels(current, change), ReleaseGoal::Levels { levels, .. }) => {
            // Nothing is changed before the way back is stored.
            let before = location.before?;
            if release.position.phase == Phase::Aborting {
                restore_levels(release, before, *current, change.as_ref()?)
            } else if share.is_some() {
                // What a superseded version has changed, and this one does not name, goes back.
                let wanted = levels.or(differences(before, *current));
                change_levels(release, location, wanted, change.as_ref())
            } else {
                pause_levels(release, change.as_ref()?)
            }
        }
        _ => None,
    }
}

fn for_application(release: &Release, lease: Option<&RemoteLeaseStatus>, share: Option<u32>) -> Option<Instruction> {
    if release.goal == ReleaseGoal::Killed {
        let is_closed = lease.is_some_and(RemoteLeaseStatus::is_closed);
        return (!is_closed).then_some(Instruction::Close);
    }
    if release.position.phase == Phase::Aborting {
        let must_go_back = lease.is_some_and(|lease| lease.epoch < release.epoch && !lease.is_closed());
        return must_go_back.then_some(Instruction::RollBack);
    }
    if let Some(share) = share {
        let must_run = lease.is_none_or(|lease| is_behind(release, lease, share));
        return must_run.then_some(Instruction::Run(share));
    }
    let lease = lease?;
    let is_rolling_out = lease.state == Some(LeaseState::Deploying) && !lease.is_held;
    let follows_this_release = (release.since..=release.epoch).contains(&lease.epoch);
    (is_rolling_out && follows_this_release).then_some(Instruction::Hold)
}

/// Whether the lease has yet to be told to run the current epoch with `share`, or has been held since it was.
fn is_behind(release: &Release, lease: &RemoteLeaseStatus, share: u32) -> bool {
    lease.epoch < release.epoch || (lease.epoch == release.epoch && (lease.share < share || lease.is_held))
}

/// The instruction that takes a location towards `levels`. `change` is the location's latest.
fn change_levels(
    release: &Release,
    location: &Location,
    levels: Levels,
    change: Option<&RemoteLevelChange>,
) -> Option<Instruction> {
    let apply = Instruction::Apply { id: release.change_id(), levels, skips_steps: false };
    let Some(change) = change else { return Some(apply) };
    if change.phase == Phase::Aborting {
        return None;
    }
    if release.latest_version_made(change) {
        return match change.phase {
            Phase::Paused | Phase::Halted if location.is_resumed => Some(Instruction::Resume),
            // The release has been resumed since the change was aborted, so the location tries again.
            Phase::Aborted if change.id != release.change_id() => Some(apply),
            _ => None,
        };
    }
    // A location makes one change at a time, so that of a superseded version has to end first.
    if release.owns(change) && !change.phase.is_over() {
        return Some(Instruction::Abort);
    }
    Some(apply)
}

fn pause_levels(release: &Release, change: &RemoteLevelChange) -> Option<Instruction> {
    (release.owns(change) && change.phase == Phase::Running).then_some(Instruction::Pause)
}

/// The instruction that takes a location from its `current` levels back to those that it had `before` the release.
fn restore_levels(
    release: &Release,
    before: Levels,
    current: Levels,
    change: &RemoteLevelChange,
) -> Option<Instruction> {
    if !release.owns(change) {
        return None;
    }
    if release.must_undo(change) {
        return Some(Instruction::Abort);
    }
    // A location's own abort goes back one change, and a superseded version may have made one before that.
    if change.phase == Phase::Aborted && before != current {
        let levels = differences(before, current);
        return Some(Instruction::Apply { id: release.change_id(), levels, skips_steps: true });
    }
    None
}

/// The levels of `wanted` that `current` lacks. The rest are left out, so that they still follow the daemon's flags.
fn differences(wanted: Levels, current: Levels) -> Levels {
    let if_different = |wanted: Option<CommitLevel>, current| if wanted == current { None } else { wanted };
    Levels {
        cpu: if_different(wanted.cpu, current.cpu),
        memory: if_different(wanted.memory, current.memory),
        storage: if_different(wanted.storage, current.storage),
        gpu: if_different(wanted.gpu, current.gpu),
    }
}
