//! Decides whether the autopilot changes a commit level now.
//!
//! It is quick to go down and slow to go up, and four things keep it from going back and forth:
//!
//! - It aims a little under the advice, and goes down only once the advice is under the level in effect.
//! - It goes up only if that gains something, and only long after it last went down.
//! - Advice that has brought the level down holds it there until it has not come back for a week.
//! - After pods were killed at a level, it stays well under that level for as long as history counts.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    change::{self, NewChange},
    journal::stored_time,
    leases::Leases,
};
use crate::{
    base::time::add_duration,
    record::{
        autopilot::{Autopilot, AutopilotMode, Bounds, DatedLevel},
        position::Phase,
        tuning::{Direction, LevelChange, Levels, Pace, TuningOptions, TuningSpec},
    },
    settings::{Settings, commit::CommitLevel},
    usage::{harm::Harm, resource::Measured, schedule::RETENTION},
};

/// The share of the advised level that the autopilot aims at.
const AIM: f64 = 0.95;
/// How many times the level in effect the aim must be for a rise.
const MIN_GAIN: f64 = 1.05;
/// The most that one rise multiplies the CPU level by.
const MAX_CPU_STEP: f64 = 1.25;
/// The same for memory, where a mistake kills pods.
const MAX_MEMORY_STEP: f64 = 1.1;
/// How many of the policy's periods between rises must pass after the level went down.
const PERIODS_AFTER_LOWERING: u32 = 3;
/// How many of those periods a dip of the advice is remembered for. By default it is just over a week.
const PERIODS_AFTER_DIP: u32 = 8;
/// The share of the over-commit that is kept when pods are killed.
const KEPT_AFTER_HARM: f64 = 0.5;
/// The share of that over-commit which the level may later rise to again.
const REGAINED_AFTER_HARM: f64 = 0.75;
/// How long after backing off further kills are taken to be of the same shortage.
const SETTLING_TIME: Duration = Duration::from_mins(10);

/// What the autopilot goes by.
pub(crate) struct Situation<'a> {
    /// The advised levels. One is absent if the history is too thin to go by.
    pub advised: Levels,
    /// The latest pod that over-commit has killed or evicted, if that was a moment ago.
    pub harm: Option<&'a Harm>,
    pub leases: &'a Leases,
    /// The settings in effect.
    pub settings: &'a Settings,
    pub can_resize: bool,
    pub now: Timestamp,
}

/// A new level for one resource.
struct Move {
    resource: Measured,
    from: CommitLevel,
    to: CommitLevel,
    reason: String,
    is_setback: bool,
    /// The advised level, if that is under the level in effect.
    dip: Option<CommitLevel>,
}

/// The record as the autopilot's next decision leaves it, if it has one to make.
pub(crate) fn next(old: &TuningSpec, situation: &Situation<'_>) -> Option<TuningSpec> {
    let autopilot = old.autopilot.as_ref().filter(|autopilot| autopilot.mode.is_active())?;
    let under_way = if autopilot.mode == AutopilotMode::On { change::under_way(old) } else { None };
    if under_way.is_some_and(|change| change.automatic.is_none()) {
        return None;
    }

    let mut down = Vec::new();
    let mut up = Vec::new();
    let mut renewed = None;
    for resource in Measured::ALL {
        let Some(bounds) = resource.bounds(&autopilot.policy) else { continue };
        let level = resource.course(autopilot).dry_run_level.unwrap_or(resource.level(&situation.settings.commit));
        let review = LevelReview { resource, level, bounds, autopilot, situation };
        down.extend(review.lowering());
        up.extend(review.rise());
        if let Some(dip) = review.renewed_dip() {
            resource.course_mut(renewed.get_or_insert_with(|| autopilot.clone())).dip = Some(dip);
        }
    }
    match under_way {
        Some(change) if change.position.phase == Phase::Halted && change.automatic == Some(Direction::Up) => {
            Some(undo_rise(old, autopilot, change, situation.now))
        }
        // Going down does not wait for a change that is under way. The new one moves every lease that needs it.
        _ if !down.is_empty() => Some(carry_out(old, autopilot, Direction::Down, down, situation)),
        Some(change) if change.position.phase == Phase::Halted => Some(change::resumed(old, change, situation.now)),
        None if !up.is_empty() && situation.harm.is_none() => {
            Some(carry_out(old, autopilot, Direction::Up, up, situation))
        }
        _ => renewed.map(|autopilot| TuningSpec { autopilot: Some(autopilot), ..old.clone() }),
    }
}

/// The autopilot's view of one resource's level.
struct LevelReview<'a> {
    resource: Measured,
    /// The level in effect, or the one that a dry run has reached.
    level: CommitLevel,
    bounds: Bounds,
    autopilot: &'a Autopilot,
    situation: &'a Situation<'a>,
}

impl LevelReview<'_> {
    fn advised(&self) -> Option<CommitLevel> {
        self.resource.pick(self.situation.advised.cpu, self.situation.advised.memory)
    }

    fn go_to(&self, to: CommitLevel, reason: String) -> Move {
        Move { resource: self.resource, from: self.level, to, reason, is_setback: false, dip: None }
    }

    /// The move down that goes furthest, if there is a reason for any.
    fn lowering(&self) -> Option<Move> {
        let mut moves = Vec::new();
        let harm = self.new_harm();
        if let Some(harm) = harm {
            moves.push(self.go_to(part_of_overcommit(self.level, KEPT_AFTER_HARM), harm.description.clone()));
        }
        let dip = self.advised().filter(|advised| *advised < self.level);
        if let Some(advised) = dip {
            moves.push(self.go_to(times(advised, AIM), format!("the advice is {advised}")));
        }
        if self.bounds.max < self.level {
            moves.push(self.go_to(self.bounds.max, format!("the highest allowed level is {}", self.bounds.max)));
        }
        let furthest = moves.into_iter().min_by(|a, b| f64::from(a.to).total_cmp(&f64::from(b.to)))?;
        let to = furthest.to.max(self.bounds.min);
        (to < self.level).then(|| Move { to, is_setback: harm.is_some(), dip, ..furthest })
    }

    /// The harm that this level has to answer for, and has not answered for yet.
    fn new_harm(&self) -> Option<&Harm> {
        let harm = self.situation.harm?;
        // Backing off frees nothing on a node that was sold at the old level. Its further kills say nothing of the new one.
        let is_answered = self.remembered_setback().is_some_and(|setback| {
            harm.at < add_duration(setback.at.0, SETTLING_TIME) || harm.overcommit > f64::from(self.level)
        });
        let is_new = harm.at >= self.autopilot.since.0 && !is_answered;
        (self.resource == Measured::Memory && is_new).then_some(harm)
    }

    /// This many of the policy's periods between rises.
    fn periods(&self, count: u32) -> Duration {
        Duration::from_secs(self.autopilot.policy.rise_seconds.into()) * count
    }

    fn is_within(&self, since: &Time, period: Duration) -> bool {
        self.situation.now < add_duration(since.0, period)
    }

    fn remembered_setback(&self) -> Option<&DatedLevel> {
        let setback = self.resource.course(self.autopilot).setback.as_ref();
        setback.filter(|setback| self.is_within(&setback.at, RETENTION))
    }

    fn remembered_dip(&self) -> Option<&DatedLevel> {
        let dip = self.resource.course(self.autopilot).dip.as_ref();
        dip.filter(|dip| self.is_within(&dip.at, self.periods(PERIODS_AFTER_DIP)))
    }

    /// The remembered dip as of now, if the advice is about that low again. That is noted once in a period.
    fn renewed_dip(&self) -> Option<DatedLevel> {
        let dip = self.remembered_dip()?;
        let is_back = self.advised()? <= times(dip.level, MIN_GAIN) && !self.is_within(&dip.at, self.periods(1));
        is_back.then(|| DatedLevel { level: dip.level, at: stored_time(self.situation.now) })
    }

    /// The move up, if one is due.
    fn rise(&self) -> Option<Move> {
        let advised = self.advised()?;
        let course = self.resource.course(self.autopilot);
        if course.raised_at.as_ref().is_some_and(|time| self.is_within(time, self.periods(1)))
            || course.lowered_at.as_ref().is_some_and(|time| self.is_within(time, self.periods(PERIODS_AFTER_LOWERING)))
        {
            return None;
        }

        let mut aim = times(self.remembered_dip().map_or(advised, |dip| dip.level.min(advised)), AIM);
        if let Some(setback) = self.remembered_setback() {
            aim = aim.min(part_of_overcommit(setback.level, REGAINED_AFTER_HARM));
        }
        let step = times(self.level, self.resource.pick(MAX_CPU_STEP, MAX_MEMORY_STEP));
        let to = aim.min(step).min(self.bounds.max);
        let is_worth_it = f64::from(aim) >= f64::from(self.level) * MIN_GAIN && to > self.level;
        is_worth_it.then(|| self.go_to(to, format!("the advice is {advised}")))
    }
}

fn times(level: CommitLevel, factor: f64) -> CommitLevel {
    CommitLevel::rounded_down(f64::from(level) * factor)
}

/// The level that over-commits by this `share` of what `level` does.
fn part_of_overcommit(level: CommitLevel, share: f64) -> CommitLevel {
    CommitLevel::rounded_down(1.0 + (f64::from(level) - 1.0) * share)
}

/// Records `moves`, and starts a change for them unless this is a dry run.
fn carry_out(
    old: &TuningSpec,
    autopilot: &Autopilot,
    direction: Direction,
    moves: Vec<Move>,
    situation: &Situation<'_>,
) -> TuningSpec {
    let now = situation.now;
    let is_dry_run = autopilot.mode == AutopilotMode::DryRun;
    let verb = match (direction, is_dry_run) {
        (Direction::Up, false) => "raised",
        (Direction::Down, false) => "lowered",
        (Direction::Up, true) => "would raise",
        (Direction::Down, true) => "would lower",
    };
    let mut autopilot = autopilot.clone();
    let mut levels = Levels::default();
    for Move { resource, from, to, reason, is_setback, dip } in moves {
        *resource.level_mut(&mut levels) = Some(to);
        let course = resource.course_mut(&mut autopilot);
        match direction {
            Direction::Up => course.raised_at = Some(stored_time(now)),
            Direction::Down => course.lowered_at = Some(stored_time(now)),
        }
        if is_setback {
            course.setback = Some(DatedLevel { level: from, at: stored_time(now) });
        }
        if let Some(level) = dip {
            course.dip = Some(DatedLevel { level, at: stored_time(now) });
        }
        course.dry_run_level = is_dry_run.then_some(to);
        autopilot.record(format!("{verb} {} from {from} to {to}", resource.as_str()), reason, now);
    }

    let soak_seconds = if direction == Direction::Up { autopilot.policy.soak_seconds } else { 0 };
    let change = NewChange {
        id: &format!("auto-{}", now.as_millisecond()),
        levels,
        options: TuningOptions { allow_restarts: false, tighten_policies: false, can_resize: situation.can_resize },
        pace: Pace { soak_seconds, tolerate: autopilot.policy.tolerate },
        automatic: Some(direction),
    };
    let recorded = TuningSpec { autopilot: Some(autopilot), ..old.clone() };
    if is_dry_run { recorded } else { change.start(&recorded, situation.leases, situation.settings, now) }
}

/// Aborts a rise that has halted, and holds back the next one as if the levels had been lowered.
fn undo_rise(old: &TuningSpec, autopilot: &Autopilot, rise: &LevelChange, now: Timestamp) -> TuningSpec {
    let mut autopilot = autopilot.clone();
    for resource in Measured::ALL {
        resource.course_mut(&mut autopilot).lowered_at = Some(stored_time(now));
    }
    autopilot.record("undid the last rise".into(), rise.position.reason.clone(), now);
    TuningSpec { autopilot: Some(autopilot), ..change::aborted(old, rise, now) }
}
