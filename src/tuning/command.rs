//! Turns what the operator asks into the next `Tuning`, or refuses it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::{leases::Leases, waves};
use crate::{
    base::{rejection::Rejection, time::floor_to_second},
    record::{
        format::FORMAT,
        position::{Phase, Position},
        tuning::{LevelChange, Levels, Pace, TuningOptions, TuningSpec},
    },
    settings::Settings,
};

const BUSY: &str = "a change is under way; let it end, or `leasehold tune abort` it";

/// A `leasehold tune` command that changes something. It travels between replicas as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TuningCommand {
    /// Stores the levels, and starts a change that moves the running leases to them.
    Apply {
        /// The id that the change gets.
        id: String,
        /// Whether the caller chose the id, and will look for a change that has it.
        #[serde(default)]
        is_named: bool,
        levels: Levels,
        means: TuningOptions,
        pace: Pace,
    },
    Pause,
    /// Goes on after a pause or a halt.
    Resume,
    /// Goes back to the levels before the latest change, even if that is done.
    Abort,
    /// Forgets the stored levels, so that the daemon's flags apply again.
    Reset,
}

/// The record as `command` leaves it. `settings` are those in effect.
///
/// The result equals `old` if there is nothing to store, as when the request with this id has been stored before.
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
    let mut new = match command {
        TuningCommand::Apply { id, is_named, levels, means, pace } => {
            let request = ApplyRequest { id, is_named: *is_named, levels: *levels, options: *means, pace: *pace };
            apply(&request, old, leases, settings, now)?
        }
        TuningCommand::Pause => pause(old, now)?,
        TuningCommand::Resume => resume(old, now)?,
        TuningCommand::Abort => abort(old, now)?,
        TuningCommand::Reset => reset(old)?,
    };
    if new != *old {
        new.handled_requests.add(request_id);
    }
    Ok(new)
}

/// The fields of a [`TuningCommand::Apply`].
struct ApplyRequest<'a> {
    id: &'a str,
    is_named: bool,
    levels: Levels,
    options: TuningOptions,
    pace: Pace,
}

fn apply(
    request: &ApplyRequest<'_>,
    old: &TuningSpec,
    leases: &Leases,
    settings: &Settings,
    now: Timestamp,
) -> Result<TuningSpec, Rejection> {
    if old.change.as_ref().is_some_and(|change| change.id == request.id) {
        return Ok(old.clone());
    }
    let levels = request.levels.or(old.levels);
    if let Some(change) = change_under_way(old) {
        let is_same = levels == old.levels && request.options == change.means && request.pace == change.pace;
        return if is_same && change.position.phase == Phase::Running { Ok(old.clone()) } else { Err(conflict(BUSY)) };
    }

    let mut change = LevelChange {
        id: request.id.into(),
        previous: old.levels,
        started_at: Time(floor_to_second(now)),
        means: request.options,
        pace: request.pace,
        waves: Vec::new(),
        filled: 0,
        position: Position::start(now),
        excused: Vec::new(),
    };
    let new_settings = Settings { commit: request.levels.over(settings.commit), ..settings.clone() };
    let to_move = waves::leases_to_move(&change, leases, &new_settings, now);
    change.waves = waves::planned_sizes(to_move.len(), 0);

    // The same command again must not lose the way back from the change that it made.
    let is_repeat = levels == old.levels && change.waves.is_empty();
    let was_done = old.change.as_ref().is_some_and(|change| change.position.phase == Phase::Done);
    if is_repeat && was_done && !request.is_named {
        return Ok(old.clone());
    }
    Ok(TuningSpec { format: FORMAT, levels, change: Some(change), ..old.clone() })
}

fn pause(old: &TuningSpec, now: Timestamp) -> Result<TuningSpec, Rejection> {
    let change = pausable_change(old)?;
    if change.position.phase != Phase::Running {
        return Ok(old.clone());
    }
    let position = change.position.stopped(Phase::Paused, String::new(), now);
    Ok(old.with(LevelChange { position, ..change.clone() }))
}

fn resume(old: &TuningSpec, now: Timestamp) -> Result<TuningSpec, Rejection> {
    let change = pausable_change(old)?;
    Ok(old.with(LevelChange { position: change.position.resumed(now), ..change.clone() }))
}

fn abort(old: &TuningSpec, now: Timestamp) -> Result<TuningSpec, Rejection> {
    let Some(change) = &old.change else {
        return Err(conflict("there is no change to go back from; `leasehold tune apply` sets any levels"));
    };
    if matches!(change.position.phase, Phase::Aborting | Phase::Aborted) {
        return Ok(old.clone());
    }
    let position = Position { phase: Phase::Aborting, step: change.position.step, ..Position::start(now) };
    let aborting = LevelChange { position, ..change.clone() };
    Ok(TuningSpec { levels: change.previous, ..old.with(aborting) })
}

fn reset(old: &TuningSpec) -> Result<TuningSpec, Rejection> {
    if change_under_way(old).is_some() {
        return Err(conflict(BUSY));
    }
    Ok(TuningSpec { levels: Levels::default(), change: None, ..old.clone() })
}

fn change_under_way(tuning: &TuningSpec) -> Option<&LevelChange> {
    tuning.change.as_ref().filter(|change| !change.position.phase.is_over())
}

/// The change that a pause or a resume is about.
fn pausable_change(tuning: &TuningSpec) -> Result<&LevelChange, Rejection> {
    let Some(change) = change_under_way(tuning) else {
        return Err(conflict("no change is under way; `leasehold tune apply` starts one"));
    };
    if change.position.phase == Phase::Aborting {
        return Err(conflict("the change is being aborted, which goes on to its end"));
    }
    Ok(change)
}

fn conflict(text: &str) -> Rejection {
    Rejection::Conflict(text.into())
}
