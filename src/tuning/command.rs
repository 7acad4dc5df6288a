//! Turns what the operator asks into the next `Tuning`, or refuses it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    change::{self, NewChange},
    journal::stored_time,
    leases::Leases,
};
use crate::{
    base::rejection::Rejection,
    record::{
        autopilot::{Autopilot, AutopilotMode, AutopilotPolicy, Course},
        format::FORMAT,
        position::Phase,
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
    /// Turns the autopilot on, or gives it a new policy.
    AutoOn {
        policy: AutopilotPolicy,
        is_dry_run: bool,
    },
    /// Turns the autopilot on again, with the policy that it has.
    AutoResume,
    AutoOff,
}

impl TuningCommand {
    /// The name of the command, if it is one by which an operator tunes by hand.
    fn manual_name(&self) -> Option<&'static str> {
        match self {
            Self::Apply { .. } => Some("apply"),
            Self::Pause => Some("pause"),
            Self::Resume => Some("resume"),
            Self::Abort => Some("abort"),
            Self::Reset => Some("reset"),
            Self::AutoOn { .. } | Self::AutoResume | Self::AutoOff => None,
        }
    }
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
            let request = NewChange { id, levels: *levels, options: *means, pace: *pace, automatic: None };
            apply(&request, *is_named, old, leases, settings, now)?
        }
        TuningCommand::Pause => pause(old, now)?,
        TuningCommand::Resume => change::resumed(old, pausable_change(old)?, now),
        TuningCommand::Abort => abort(old, now)?,
        TuningCommand::Reset => reset(old)?,
        TuningCommand::AutoOn { policy, is_dry_run: true } => {
            start_autopilot(old, *policy, AutopilotMode::DryRun, now)?
        }
        TuningCommand::AutoOn { policy, is_dry_run: false } => start_autopilot(old, *policy, AutopilotMode::On, now)?,
        TuningCommand::AutoResume => resume_autopilot(old, now)?,
        TuningCommand::AutoOff => stop_autopilot(old, now),
    };
    if let Some(name) = command.manual_name()
        && let Some(autopilot) = &mut new.autopilot
    {
        yield_to_operator(autopilot, name, now);
    }
    if new != *old {
        new.handled_requests.add(request_id);
    }
    Ok(new)
}

fn apply(
    request: &NewChange<'_>,
    is_named: bool,
    old: &TuningSpec,
    leases: &Leases,
    settings: &Settings,
    now: Timestamp,
) -> Result<TuningSpec, Rejection> {
    if old.change.as_ref().is_some_and(|change| change.id == request.id) {
        return Ok(old.clone());
    }
    let levels = request.levels.or(old.levels);
    if let Some(change) = change::manual_under_way(old) {
        let is_same = levels == old.levels && request.options == change.means && request.pace == change.pace;
        return if is_same && change.position.phase == Phase::Running { Ok(old.clone()) } else { Err(conflict(BUSY)) };
    }

    let new = request.start(old, leases, settings, now);

    // The same command again must not lose the way back from the change that it made.
    let is_repeat = levels == old.levels && new.change.as_ref().is_some_and(|change| change.waves.is_empty());
    let was_done = old.change.as_ref().is_some_and(|change| change.position.phase == Phase::Done);
    Ok(if is_repeat && was_done && !is_named { old.clone() } else { new })
}

fn pause(old: &TuningSpec, now: Timestamp) -> Result<TuningSpec, Rejection> {
    let is_autopilot_on = old.autopilot.as_ref().is_some_and(|autopilot| autopilot.mode == AutopilotMode::On);
    if is_autopilot_on && pausable_change(old).is_err() {
        // There is only the autopilot to pause, which every manual command does.
        return Ok(old.clone());
    }
    let change = pausable_change(old)?;
    if change.position.phase != Phase::Running {
        return Ok(old.clone());
    }
    let position = change.position.stopped(Phase::Paused, String::new(), now);
    Ok(old.with(LevelChange { position, ..change.clone() }))
}

fn abort(old: &TuningSpec, now: Timestamp) -> Result<TuningSpec, Rejection> {
    let Some(change) = &old.change else {
        return Err(conflict("there is no change to go back from; `leasehold tune apply` sets any levels"));
    };
    if matches!(change.position.phase, Phase::Aborting | Phase::Aborted) {
        return Ok(old.clone());
    }
    Ok(change::aborted(old, change, now))
}

fn reset(old: &TuningSpec) -> Result<TuningSpec, Rejection> {
    if change::manual_under_way(old).is_some() {
        return Err(conflict(BUSY));
    }
    Ok(TuningSpec { levels: Levels::default(), change: None, ..old.clone() })
}

fn start_autopilot(
    old: &TuningSpec,
    policy: AutopilotPolicy,
    mode: AutopilotMode,
    now: Timestamp,
) -> Result<TuningSpec, Rejection> {
    if old.autopilot.as_ref().is_some_and(|autopilot| autopilot.mode == mode && autopilot.policy == policy) {
        return Ok(old.clone());
    }
    let mut new = match change::under_way(old) {
        Some(change) if mode == AutopilotMode::On && change.automatic.is_none() => return Err(conflict(BUSY)),
        Some(change) if mode == AutopilotMode::On && change.position.phase == Phase::Paused => {
            change::resumed(old, change, now)
        }
        _ => old.clone(),
    };
    new.format = FORMAT;
    let autopilot = new.autopilot.get_or_insert_with(|| Autopilot {
        mode: AutopilotMode::Off,
        policy,
        since: stored_time(now),
        cpu: Course::default(),
        memory: Course::default(),
        decisions: Vec::new(),
    });
    autopilot.policy = policy;
    autopilot.switch(mode, "an operator ran `tune auto`", now);
    Ok(new)
}

fn resume_autopilot(old: &TuningSpec, now: Timestamp) -> Result<TuningSpec, Rejection> {
    match &old.autopilot {
        Some(autopilot) if autopilot.mode == AutopilotMode::Paused => {
            start_autopilot(old, autopilot.policy, AutopilotMode::On, now)
        }
        Some(autopilot) if autopilot.mode.is_active() => Ok(old.clone()),
        _ => Err(conflict("the autopilot is off; `leasehold tune auto on` starts it")),
    }
}

/// Turns the autopilot off. The levels stay, and a change that it has started goes on to its end.
fn stop_autopilot(old: &TuningSpec, now: Timestamp) -> TuningSpec {
    let mut new = old.clone();
    if let Some(autopilot) = new.autopilot.as_mut().filter(|autopilot| autopilot.mode != AutopilotMode::Off) {
        autopilot.switch(AutopilotMode::Off, "an operator ran `tune auto off`", now);
    }
    new
}

/// Pauses the autopilot after the manual command `name`. A dry run goes on from the operator's levels.
fn yield_to_operator(autopilot: &mut Autopilot, name: &str, now: Timestamp) {
    if autopilot.mode == AutopilotMode::On {
        autopilot.switch(AutopilotMode::Paused, &format!("an operator ran `tune {name}`"), now);
    }
    autopilot.cpu.dry_run_level = None;
    autopilot.memory.dry_run_level = None;
}

/// The change that a pause or a resume is about.
fn pausable_change(tuning: &TuningSpec) -> Result<&LevelChange, Rejection> {
    let Some(change) = change::under_way(tuning) else {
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
