//! Starts a change of commit levels, and turns one back. An operator's command and the autopilot both do that.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{leases::Leases, waves};
use crate::{
    base::time::floor_to_second,
    record::{
        format::FORMAT,
        position::{Phase, Position},
        tuning::{Direction, LevelChange, Levels, Pace, TuningOptions, TuningSpec},
    },
    settings::Settings,
};

/// A change that is to begin.
pub(super) struct NewChange<'a> {
    pub id: &'a str,
    /// The levels that it sets. The others stay.
    pub levels: Levels,
    pub options: TuningOptions,
    pub pace: Pace,
    pub automatic: Option<Direction>,
}

impl NewChange<'_> {
    /// The record with these levels, and with this change in place of any other. `settings` are those in effect.
    pub fn start(&self, old: &TuningSpec, leases: &Leases, settings: &Settings, now: Timestamp) -> TuningSpec {
        let mut change = LevelChange {
            id: self.id.into(),
            previous: old.levels,
            started_at: Time(floor_to_second(now)),
            means: self.options,
            pace: self.pace,
            waves: Vec::new(),
            filled: 0,
            position: Position::start(now),
            excused: Vec::new(),
            automatic: self.automatic,
        };
        let new_settings = Settings { commit: self.levels.over(settings.commit), ..settings.clone() };
        let to_move = waves::leases_to_move(&change, leases, &new_settings, now);
        change.waves = waves::planned_sizes(to_move.len(), 0);
        TuningSpec { format: FORMAT, levels: self.levels.or(old.levels), change: Some(change), ..old.clone() }
    }
}

/// The record with the levels from before `change`, and with that change being aborted.
pub(super) fn aborted(old: &TuningSpec, change: &LevelChange, now: Timestamp) -> TuningSpec {
    let position = Position { phase: Phase::Aborting, step: change.position.step, ..Position::start(now) };
    TuningSpec { levels: change.previous, ..old.with(LevelChange { position, ..change.clone() }) }
}

/// The record with `change` running again.
pub(super) fn resumed(old: &TuningSpec, change: &LevelChange, now: Timestamp) -> TuningSpec {
    old.with(LevelChange { position: change.position.resumed(now), ..change.clone() })
}

pub(super) fn under_way(tuning: &TuningSpec) -> Option<&LevelChange> {
    tuning.change.as_ref().filter(|change| !change.position.phase.is_over())
}

/// The change under way, if an operator has started it. One of the autopilot's gives way to an operator's command.
pub(super) fn manual_under_way(tuning: &TuningSpec) -> Option<&LevelChange> {
    under_way(tuning).filter(|change| change.automatic.is_none())
}
