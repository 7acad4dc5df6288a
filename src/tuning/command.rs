//! Turns what the operator asks into the next `Tuning`, or refuses it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::{Leases, driver};
use crate::{
    base::{rejection::Rejection, time::floored},
    record::{
        format::FORMAT,
        position::{Phase, Position},
        tuning::{LevelChange, Levels, Pace, TuningOptions, TuningSpec},
    },
    settings::Settings,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TuningCommand {
    Apply {
        id: String,
        /// Its caller chose the id, and will look for it.
        #[serde(default)]
        is_named: bool,
        levels: Levels,
        means: TuningOptions,
        pace: Pace,
    },
    Pause,
    Resume,
    Abort,
    Reset,
}

fn conflict(text: &str) -> Rejection {
    Rejection::Conflict(text.into())
}

/// `settings` are those in effect. The result equals `old` if there is nothing to store, as when the request with this
/// id has been stored before.
pub(crate) fn decide(
    request_id: &str,
    command: &TuningCommand,
    old: &TuningSpec,
    leases: &Leases,
    settings: &Settings,
    now: Timestamp,
) -> Result<TuningSpec, Rejection> {
    if old.handled_requests.contains(request_id) {
        return Ok(old.clone());
    }
    let mut new = next(command, old, leases, settings, now)?;
    if new != *old {
        new.handled_requests.add(request_id);
    }
    Ok(new)
}

fn next(
    command: &TuningCommand,
    old: &TuningSpec,
    leases: &Leases,
    settings: &Settings,
    now: Timestamp,
) -> Result<TuningSpec, Rejection> {
    const BUSY: &str = "a change is under way; let it end, or `leasehold tune abort` it";
    let active = old.change.as_ref().filter(|change| !change.position.phase.is_over());
    let with = |change: &LevelChange, position| old.with(LevelChange { position, ..change.clone() });
    match (command, active) {
        (TuningCommand::Apply { id, .. }, _) if old.change.as_ref().is_some_and(|change| change.id == *id) => {
            Ok(old.clone())
        }
        (TuningCommand::Apply { levels, means, pace, .. }, Some(change)) => {
            let is_same = (levels.or(old.levels), *means, *pace) == (old.levels, change.means, change.pace);
            if is_same && change.position.phase == Phase::Running { Ok(old.clone()) } else { Err(conflict(BUSY)) }
        }
        (TuningCommand::Apply { id, is_named, levels, means, pace }, None) => {
            let mut change = LevelChange {
                id: id.clone(),
                previous: old.levels,
                started_at: Time(floored(now)),
                means: *means,
                pace: *pace,
                waves: Vec::new(),
                filled: 0,
                position: Position::start(now),
                excused: Vec::new(),
            };
            let then = Settings { commit: levels.over(settings.commit), ..settings.clone() };
            change.waves = driver::waves(driver::candidates(&change, leases, &then, now).len(), 0);
            // The same command again must not lose the way back from the change that it made.
            let is_repeat = levels.or(old.levels) == old.levels && change.waves.is_empty();
            let was_done = old.change.as_ref().is_some_and(|change| change.position.phase == Phase::Done);
            Ok(if is_repeat && was_done && !is_named {
                old.clone()
            } else {
                TuningSpec { format: FORMAT, levels: levels.or(old.levels), change: Some(change), ..old.clone() }
            })
        }
        (TuningCommand::Pause | TuningCommand::Resume, None) => {
            Err(conflict("no change is under way; `leasehold tune apply` starts one"))
        }
        (TuningCommand::Pause | TuningCommand::Resume, Some(change)) if change.position.phase == Phase::Aborting => {
            Err(conflict("the change is being aborted, which goes on to its end"))
        }
        (TuningCommand::Pause, Some(change)) if change.position.phase == Phase::Running => {
            Ok(with(change, change.position.stopped(Phase::Paused, String::new(), now)))
        }
        (TuningCommand::Pause, Some(_)) => Ok(old.clone()),
        (TuningCommand::Resume, Some(change)) => Ok(with(change, change.position.resumed(now))),
        (TuningCommand::Abort, _) => match &old.change {
            None => Err(conflict("there is no change to go back from; `leasehold tune apply` sets any levels")),
            Some(change) if matches!(change.position.phase, Phase::Aborting | Phase::Aborted) => Ok(old.clone()),
            Some(change) => {
                let position = Position { phase: Phase::Aborting, step: change.position.step, ..Position::start(now) };
                Ok(TuningSpec { levels: change.previous, ..with(change, position) })
            }
        },
        (TuningCommand::Reset, Some(_)) => Err(conflict(BUSY)),
        (TuningCommand::Reset, None) => Ok(TuningSpec { levels: Levels::default(), change: None, ..old.clone() }),
    }
}
