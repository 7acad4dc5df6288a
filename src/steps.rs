//! A step machine for gradual changes. Its position is plain data that the caller stores, so a change goes on
//! after a restart, and its projection uses the same clock as its progress.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    base::time::{add_duration, ceil_to_stored_time},
    record::position::{Phase, Position},
};

/// How a step ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StepKind {
    /// Ends as soon as its goal is met.
    Reach,
    /// Ends when this time has passed and the goal is still met.
    Soak(Duration),
    /// Ends only when it is told to.
    Hold,
}

impl StepKind {
    /// The least time that the step takes.
    fn length(self) -> Duration {
        match self {
            Self::Reach => Duration::ZERO,
            Self::Soak(length) => length,
            Self::Hold => Duration::MAX,
        }
    }
}

/// What is seen of the current step's goal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum GoalStatus {
    Met,
    /// The goal is not met yet. The text says what it waits for.
    Unmet(String),
    /// The goal cannot be met. The text says why.
    Failed(String),
}

/// The time, and how long a step may wait for its goal.
pub(crate) struct Clock {
    pub now: Timestamp,
    /// The earliest time that patience counts from: since when the cluster has been seen without a break.
    pub timeouts_start_at: Timestamp,
    /// How long a goal may stay unmet.
    pub patience: Duration,
}

impl Position {
    /// The position at which the first step begins now.
    pub fn start(now: Timestamp) -> Self {
        Self::at_step(0, now)
    }

    /// The position at which the step with this index begins now.
    pub fn at_step(step: u32, now: Timestamp) -> Self {
        Self { phase: Phase::Running, step, since: ceil_to_stored_time(now), stopped_at: None, reason: String::new() }
    }

    /// This position with its clock stopped, in a `phase` in which it does not advance.
    #[must_use]
    pub fn stopped(&self, phase: Phase, reason: String, now: Timestamp) -> Self {
        Self { phase, reason, stopped_at: Some(ceil_to_stored_time(now)), ..self.clone() }
    }

    /// The next position, given how the current step's goal stands. It is at most one step further, as the next step has
    /// a goal of its own.
    #[must_use]
    pub fn advanced(&self, steps: &[StepKind], goal: GoalStatus, clock: &Clock) -> Self {
        if self.phase != Phase::Running {
            return self.clone();
        }
        let Some(step) = steps.get(self.step as usize) else {
            return self.stopped(Phase::Done, String::new(), clock.now);
        };
        let due = add_duration(self.since.0, step.length());
        match goal {
            GoalStatus::Failed(cause) => self.stopped(Phase::Halted, cause, clock.now),
            GoalStatus::Unmet(cause) if clock.now >= add_duration(due.max(clock.timeouts_start_at), clock.patience) => {
                let cause = format!("{cause}, after {}", humantime::format_duration(clock.patience));
                self.stopped(Phase::Halted, cause, clock.now)
            }
            GoalStatus::Met if step.length().is_zero() || clock.now >= due => Self::at_step(self.step + 1, clock.now),
            _ => self.clone(),
        }
    }

    /// This position, running again. After a pause the step's clock goes on. After a halt it starts again.
    #[must_use]
    pub fn resumed(&self, now: Timestamp) -> Self {
        let fresh = Self::at_step(self.step, now);
        match (self.phase, &self.stopped_at) {
            (Phase::Paused, Some(paused)) => {
                let spent = paused.0.duration_since(self.since.0);
                Self { since: ceil_to_stored_time(now.checked_sub(spent).unwrap_or(now)), ..fresh }
            }
            (Phase::Halted, _) => fresh,
            _ => self.clone(),
        }
    }

    /// When each step from the current one on would end, if it ran from `now` and every goal were met at once.
    /// It stops at a hold.
    pub fn projection(&self, steps: &[StepKind], now: Timestamp) -> Vec<Timestamp> {
        let mut time = self.resumed(now).since.0;
        let mut ends = Vec::new();
        for step in steps.iter().skip(self.step as usize).take_while(|step| **step != StepKind::Hold) {
            time = add_duration(time, step.length()).max(now);
            ends.push(time);
        }
        ends
    }
}

/// The sizes of the waves that move `total` targets: `first`, then each `growth` times the last.
pub(crate) fn waves(total: u32, first: u32, growth: u32) -> Vec<u32> {
    let mut left = total;
    let mut size = first.max(1);
    let mut sizes = Vec::new();
    while left > 0 {
        sizes.push(size.min(left));
        left = left.saturating_sub(size);
        size = size.saturating_mul(growth);
    }
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPS: [StepKind; 4] = [
        StepKind::Reach,
        StepKind::Soak(Duration::from_mins(1)),
        StepKind::Reach,
        StepKind::Soak(Duration::from_mins(1)),
    ];

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn advance(position: &Position, goal: GoalStatus, second: i64) -> Position {
        let clock = Clock { now: at(second), timeouts_start_at: at(0), patience: Duration::from_secs(100) };
        position.advanced(&STEPS, goal, &clock)
    }

    #[test]
    fn the_projection_is_what_then_happens_and_a_pause_shifts_it() {
        let soaking = advance(&Position::start(at(0)), GoalStatus::Met, 0);
        assert_eq!(soaking.projection(&STEPS, at(10)), [60, 60, 120].map(at));

        let paused = soaking.stopped(Phase::Paused, String::new(), at(20));
        assert_eq!(advance(&paused, GoalStatus::Met, 500), paused);
        let projected = paused.projection(&STEPS, at(1000));
        let mut position = paused.resumed(at(1000));
        let mut ends = Vec::new();
        for second in (1000..1200).flat_map(|second| [second; 2]) {
            let next = advance(&position, GoalStatus::Met, second);
            if next.step > position.step {
                ends.push(at(second));
            }
            position = next;
        }
        assert_eq!((&ends, position.phase), (&projected, Phase::Done));
        assert_eq!(ends, [1040, 1040, 1100].map(at));
    }

    #[test]
    fn a_failure_halts_at_once_and_an_unmet_goal_after_the_patience() {
        let soaking = advance(&Position::start(at(0)), GoalStatus::Met, 0);
        let waiting = || GoalStatus::Unmet("a pod is missing".into());
        assert_eq!(advance(&soaking, waiting(), 159), soaking);
        assert_eq!(advance(&soaking, waiting(), 160).reason, "a pod is missing, after 1m 40s");
        let halted = advance(&soaking, GoalStatus::Failed("a pod died".into()), 59);
        assert_eq!((halted.phase, halted.projection(&STEPS, at(300))[0]), (Phase::Halted, at(360)));
    }

    #[test]
    fn waves_grow_from_one() {
        assert_eq!(
            [0, 1, 5, 50].map(|total| waves(total, 1, 3)),
            [vec![], vec![1], vec![1, 3, 1], vec![1, 3, 9, 27, 10]]
        );
    }
}
