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
    analysis::{Analysis, AnalysisError, AnalysisProgress},
    layout::{ReplicaCounts, Side},
    signals::{CanaryClock, Signals},
    strategy::Strategy,
};
use crate::{
    base::time::{add_duration, ceil_to_stored_time},
    manifest::policy::{AnalysisKind, Experiment},
    record::{
        canary::{CanaryStage, CanaryStatus, ExperimentStage},
        position::{Phase, Position},
        template::TemplateId,
    },
    steps::{Clock, GoalStatus, StepKind},
};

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
            background_results: Vec::new(),
            experiment: None,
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
            background_results: Vec::new(),
            experiment: self.experiment.map(|_| ExperimentStage::Draining),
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
            experiment: None,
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
        let experiment_had = self.running_experiment(strategy).map_or(0, Experiment::replicas);
        let lacks_pods = counts.canary_available < had || counts.experiment_available < experiment_had;
        self.suspended_at.is_some() && self.stage == CanaryStage::Stepping && lacks_pods
    }

    /// The analysis of the current step, as it stands at `now`. Most steps have one with no metrics.
    pub fn step_analysis<'a>(&'a self, strategy: &'a Strategy, now: Timestamp) -> Analysis<'a> {
        let experiment = strategy.experiment(self.position.step);
        Analysis {
            kind: strategy.analysis_kind(self.position.step),
            metrics: strategy.metrics(self.position.step),
            tallies: &self.metric_results,
            is_open: experiment
                .is_some_and(|experiment| now < add_duration(self.position.since.0, experiment.duration.0)),
        }
    }

    /// The background analysis, which has no metrics before its first step.
    pub fn background_analysis<'a>(&'a self, strategy: &'a Strategy) -> Analysis<'a> {
        let begun = strategy.background.as_ref().filter(|background| background.first_step() <= self.position.step);
        Analysis {
            kind: AnalysisKind::Background,
            metrics: begun.map_or(&[], |background| &background.analysis),
            tallies: &self.background_results,
            is_open: true,
        }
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
        if self.stage == CanaryStage::Stepping && !signals.skips_steps {
            self.background_analysis(strategy).verdict()?;
        }
        let drained_into =
            |side, stage| self.draining(has_all_traffic(side), clock).unwrap_or_else(|| self.at(stage, clock.now));
        let next = match self.stage {
            CanaryStage::Stepping if self.is_experiment_leaving() => {
                self.with_experiment_cleared(counts, signals, clock)
            }
            CanaryStage::Stepping if self.has_stepped(strategy) && signals.may_promote && !signals.is_paused => {
                self.at(CanaryStage::Switching, clock.now)
            }
            CanaryStage::Stepping => self.stepped(strategy, counts, signals, clock)?,
            CanaryStage::Switching => drained_into(Side::Canary, CanaryStage::Promoting),
            // Its revision's verdict ends it.
            CanaryStage::Promoting => self.clone(),
            CanaryStage::Retiring if gives_up || !counts.has_canary => self.at(CanaryStage::Removing, clock.now),
            CanaryStage::Retiring => drained_into(Side::Stable, CanaryStage::Removing),
            CanaryStage::Removing if counts.has_canary => self.clone(),
            CanaryStage::Removing => return Ok(None),
        };
        Ok(Some(next))
    }

    /// The next status while traffic is moved away from some pods. `None` once it has been gone for the drain time
    /// without a break.
    pub(super) fn draining(&self, has_traffic_moved: bool, clock: CanaryClock) -> Option<Self> {
        if !has_traffic_moved {
            return Some(Self { routed_at: None, ..self.clone() });
        }
        let routed_at = self.routed_at.clone().unwrap_or_else(|| ceil_to_stored_time(clock.now));
        (clock.drained_at(&routed_at) > clock.now).then(|| Self { routed_at: Some(routed_at), ..self.clone() })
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
        let mut next = Self { position, ..self.clone() };
        if next.position.step == self.position.step {
            return Ok(if signals.is_paused {
                next
            } else {
                next.with_experiment_begun(strategy, counts, signals, clock)
            });
        }
        next.experiment = self.experiment.map(|_| ExperimentStage::Draining);
        if !strategy.metrics(next.position.step).is_empty() {
            next.metric_results.clear();
        }
        Ok(next)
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
        // Only a pause, an analysis or an experiment is cut short, and never the wait for the canary's pods.
        let is_cut_short = signals.skips_steps || (signals.ends_step && step < last_step);
        if is_cut_short && is_up {
            return Ok(Position::at_step(step + 1, clock.now));
        }
        let is_analysed = self.step_analysis(strategy, clock.now).verdict()? == AnalysisProgress::Passed;
        let awaits_experiment = strategy.experiment(step).is_some() && self.running_experiment(strategy).is_none();
        // Quick steps must not outrun the background analysis, which would then have passed with no data.
        let awaits_background =
            step == last_step && self.background_analysis(strategy).verdict()? == AnalysisProgress::Running;
        let is_met = is_up && is_analysed && !awaits_experiment && !awaits_background && !signals.has_running_job;
        let goal = if is_met { GoalStatus::Met } else { GoalStatus::Unmet(String::new()) };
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{manifest::policy::Policy, record::canary::MetricResults};

    /// The step that a canary with all its pods goes to, an hour after its first began. `edit` sets its status.
    fn next_step(policy: &str, edit: impl FnOnce(&mut CanaryStatus), signals: Signals) -> u32 {
        let strategy = Strategy::new(&Policy::parse(policy).unwrap(), 2, 2, true, false);
        let start = Timestamp::UNIX_EPOCH;
        let mut status = CanaryStatus::start("new".into(), &strategy, start);
        edit(&mut status);
        let counts =
            ReplicaCounts { stable_ready: 2, canary_ready: 2, canary_available: 2, ..ReplicaCounts::default() };
        let now = add_duration(start, Duration::from_hours(1));
        let clock = CanaryClock { now, timeouts_start_at: start, drain: Duration::ZERO, patience: Duration::ZERO };
        status
            .advanced(&strategy, counts, Signals { is_routed: true, ..signals }, clock)
            .unwrap()
            .unwrap()
            .position
            .step
    }

    #[test]
    fn only_a_full_promotion_ends_the_last_step_before_the_background_analysis_has_data() {
        let policy = "{canary: [], background: {analysis: [{http: /}]}}";
        assert_eq!(next_step(policy, |_| {}, Signals { ends_step: true, ..Signals::default() }), 0);
        assert_eq!(next_step(policy, |_| {}, Signals { skips_steps: true, ..Signals::default() }), 1);
        let measured = |status: &mut CanaryStatus| {
            status.background_results.push(MetricResults { passed: 1, ..MetricResults::default() });
        };
        assert_eq!(next_step(policy, measured, Signals::default()), 1);
    }

    #[test]
    fn an_experiment_whose_time_is_up_waits_for_its_running_job() {
        let policy = "canary: [{experiment: {duration: 1m}}]";
        let running = |status: &mut CanaryStatus| status.experiment = Some(ExperimentStage::Running);
        assert_eq!(next_step(policy, running, Signals { has_running_job: true, ..Signals::default() }), 0);
        assert_eq!(next_step(policy, running, Signals::default()), 1);
    }
}
