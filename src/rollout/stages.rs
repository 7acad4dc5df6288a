//! One service's way through a canary or a blue-green update.
//!
//! ```text
//! Stepping ─▶ Switching ─▶ Promoting ─▶ Retiring ─▶ Removing
//!    └───────────┴─────────────┴── abort, or a newer version ──▲ (Retiring)
//! ```
//!
//! The objects follow the stored status, and the status moves only on what is seen, so a crash loses nothing. Pods are
//! added before traffic moves, and removed only when it has been gone for the drain time.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    analysis::{self, AnalysisError, AnalysisProgress},
    layout::{ReplicaCounts, Side},
    strategy::Strategy,
};
use crate::{
    base::time::{add_duration, ceil_to_stored_time},
    record::{
        canary::{CanaryStage, CanaryStatus},
        position::{Phase, Position},
        template::TemplateId,
    },
    steps::{Clock, GoalStatus, StepKind},
};

/// What the rest of the lease and its owner say to a canary.
#[derive(Debug, Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact")]
pub(crate) struct Signals {
    /// The layout's Services and routes are in place.
    pub is_routed: bool,
    /// Every other service is ready for the promotion.
    pub may_promote: bool,
    /// The canary must stay at its step.
    pub is_paused: bool,
    /// The current pause or analysis may be cut short.
    pub ends_step: bool,
    /// All the steps that are left may be skipped.
    pub skips_steps: bool,
}

/// The time, and how long a canary waits for what.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CanaryClock {
    pub now: Timestamp,
    /// The earliest time that a wait may count from: since when the cluster has been seen without a break.
    pub timeouts_start_at: Timestamp,
    /// How long routers take to let go of pods.
    pub drain: Duration,
    /// How long the stable pods may take to come back after an abort.
    pub patience: Duration,
}

impl CanaryClock {
    /// When the side that lost its traffic at `routed_at` has drained. A daemon that died may have sent traffic back
    /// meanwhile and not stored that, so the time before it started again does not count.
    fn drained_at(self, routed_at: &Time) -> Timestamp {
        add_duration(routed_at.0.max(self.timeouts_start_at), self.drain)
    }

    /// When a canary that began to retire at `since` stops waiting for the stable pods.
    fn gives_up_at(self, since: &Time) -> Timestamp {
        add_duration(since.0.max(self.timeouts_start_at), self.patience)
    }
}

impl CanaryStatus {
    /// The status of a canary that begins its first step now.
    pub fn start(template: TemplateId, strategy: &Strategy, now: Timestamp) -> Self {
        Self {
            template,
            steps: strategy.digest(),
            stage: CanaryStage::Stepping,
            position: Position::start(now),
            started_at: ceil_to_stored_time(now),
            was_promoted: false,
            routed_at: None,
            metric_results: Vec::new(),
            suspended_at: None,
        }
    }

    /// This status at the first step of another strategy. The time that the rollout has taken still counts.
    #[must_use]
    pub fn started_over(&self, strategy: &Strategy, now: Timestamp) -> Self {
        Self {
            steps: strategy.digest(),
            position: Position::start(now),
            metric_results: Vec::new(),
            ..self.resumed(now)
        }
    }

    /// This status with its clocks stopped, as its lease is suspended.
    #[must_use]
    pub fn suspended(&self, now: Timestamp) -> Self {
        let suspended_at = self.suspended_at.clone().unwrap_or_else(|| ceil_to_stored_time(now));
        Self { suspended_at: Some(suspended_at), routed_at: None, ..self.clone() }
    }

    /// This status with each clock moved forward by the length of the suspension, so that none of that counts as a timed
    /// pause or towards the rollout's limit.
    #[must_use]
    pub fn resumed(&self, now: Timestamp) -> Self {
        let Some(suspended_at) = &self.suspended_at else { return self.clone() };
        let length = ceil_to_stored_time(now).0.duration_since(suspended_at.0).try_into().unwrap_or_default();
        let moved = |time: &Time| Time(add_duration(time.0, length));
        let position = Position {
            since: moved(&self.position.since),
            stopped_at: self.position.stopped_at.as_ref().map(moved),
            ..self.position.clone()
        };
        Self { position, started_at: moved(&self.started_at), suspended_at: None, ..self.clone() }
    }

    /// This status at the start of `stage`.
    #[must_use]
    pub fn at(&self, stage: CanaryStage, now: Timestamp) -> Self {
        Self {
            stage,
            position: Position::at_step(self.position.step, now),
            routed_at: None,
            suspended_at: None,
            was_promoted: self.was_promoted || stage == CanaryStage::Promoting,
            ..self.clone()
        }
    }

    /// Whether the canary is past all of its steps, including the one that grows it to take all the traffic.
    pub fn has_stepped(&self, strategy: &Strategy) -> bool {
        self.stage > CanaryStage::Stepping || self.position.step as usize > strategy.steps.len()
    }

    /// Whether the canary still lacks the pods that its step had before a suspension.
    pub fn is_recovering(&self, strategy: &Strategy, counts: ReplicaCounts) -> bool {
        let had = strategy.after(self.position.step).canary_pods;
        self.suspended_at.is_some() && self.stage == CanaryStage::Stepping && counts.canary_available < had
    }

    /// The next status, or `None` when the canary is gone. The error is why the update must be aborted.
    pub fn advanced(
        &self,
        strategy: &Strategy,
        counts: ReplicaCounts,
        signals: Signals,
        clock: CanaryClock,
    ) -> Result<Option<Self>, AnalysisError> {
        let layout = self.layout(strategy, counts);
        let has_all_traffic = |side| signals.is_routed && layout.direct == side;
        let gives_up = clock.gives_up_at(&self.position.since) <= clock.now && layout.direct != Side::Stable;
        let next = match self.stage {
            CanaryStage::Stepping if self.has_stepped(strategy) && signals.may_promote && !signals.is_paused => {
                self.at(CanaryStage::Switching, clock.now)
            }
            CanaryStage::Stepping => self.stepped(strategy, counts, signals, clock)?,
            CanaryStage::Switching => self.drained(has_all_traffic(Side::Canary), CanaryStage::Promoting, clock),
            // Its revision's verdict ends it.
            CanaryStage::Promoting => self.clone(),
            CanaryStage::Retiring if gives_up || !counts.has_canary => self.at(CanaryStage::Removing, clock.now),
            CanaryStage::Retiring => self.drained(has_all_traffic(Side::Stable), CanaryStage::Removing, clock),
            CanaryStage::Removing if counts.has_canary => self.clone(),
            CanaryStage::Removing => return Ok(None),
        };
        Ok(Some(next))
    }

    /// The next status in a stage that moves the traffic to one side. It enters `next_stage` once the traffic has been
    /// there for the drain time without a break.
    fn drained(&self, has_traffic_moved: bool, next_stage: CanaryStage, clock: CanaryClock) -> Self {
        if !has_traffic_moved {
            return Self { routed_at: None, ..self.clone() };
        }
        let routed_at = self.routed_at.clone().unwrap_or_else(|| ceil_to_stored_time(clock.now));
        if clock.drained_at(&routed_at) <= clock.now {
            self.at(next_stage, clock.now)
        } else {
            Self { routed_at: Some(routed_at), ..self.clone() }
        }
    }

    /// The next status of a canary that stays in [`CanaryStage::Stepping`].
    fn stepped(
        &self,
        strategy: &Strategy,
        counts: ReplicaCounts,
        signals: Signals,
        clock: CanaryClock,
    ) -> Result<Self, AnalysisError> {
        let position = match self.position.phase {
            Phase::Running if signals.is_paused => self.position.stopped(Phase::Paused, String::new(), clock.now),
            Phase::Paused if !signals.is_paused => self.position.resumed(clock.now),
            _ if self.has_stepped(strategy) || signals.is_paused => self.position.clone(),
            _ => self.next_position(strategy, counts, signals, clock)?,
        };
        let begins_analysis = position.step != self.position.step && !strategy.metrics(position.step).is_empty();
        let tallies = if begins_analysis { Vec::new() } else { self.metric_results.clone() };
        Ok(Self { position, metric_results: tallies, ..self.clone() })
    }

    /// The next position of a canary that has steps left and is not paused.
    fn next_position(
        &self,
        strategy: &Strategy,
        counts: ReplicaCounts,
        signals: Signals,
        clock: CanaryClock,
    ) -> Result<Position, AnalysisError> {
        let step = self.position.step;
        let last_step = u32::try_from(strategy.steps.len()).unwrap_or(u32::MAX);
        if signals.skips_steps && step < last_step && counts.canary_available >= strategy.after(last_step).canary_pods {
            return Ok(Position::at_step(last_step, clock.now));
        }
        let is_up = signals.is_routed && counts.canary_available >= self.pods_for_step(strategy);
        // Only a pause or an analysis is cut short, and never the wait for pods.
        if (signals.ends_step || signals.skips_steps) && is_up {
            return Ok(Position::at_step(step + 1, clock.now));
        }
        let goal = match analysis::verdict(strategy.metrics(step), &self.metric_results)? {
            AnalysisProgress::Running => GoalStatus::Unmet("its analysis runs".into()),
            AnalysisProgress::Passed if is_up => GoalStatus::Met,
            AnalysisProgress::Passed => GoalStatus::Unmet(String::new()),
        };
        // The revision's own timeouts judge pods that do not come.
        let endless = Clock { now: clock.now, timeouts_start_at: clock.timeouts_start_at, patience: Duration::MAX };
        Ok(self.position.advanced(&strategy.timing(), goal, &endless))
    }

    /// The next time at which the canary may move although nothing else changes.
    pub fn next_timer(&self, strategy: &Strategy, clock: CanaryClock) -> Option<Timestamp> {
        let mut timers = Vec::new();
        if self.stage == CanaryStage::Stepping
            && let Some(StepKind::Soak(length)) = strategy.timing().get(self.position.step as usize)
        {
            timers.push(add_duration(self.position.since.0, *length));
        }
        if self.stage == CanaryStage::Retiring {
            timers.push(clock.gives_up_at(&self.position.since));
        }
        if let Some(routed_at) = &self.routed_at {
            timers.push(clock.drained_at(routed_at));
        }
        timers.into_iter().filter(|time| *time > clock.now).min()
    }
}
