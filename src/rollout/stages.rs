//! One service's way through a canary or a blue-green update.
//!
//! ```text
//! Stepping ─▶ Switching ─▶ Promoting ─▶ Retiring ─▶ Removing
//!    └───────────┴─────────────┴── abort, or a newer version ──▲ (Retiring)
//! ```
//!
//! The objects follow the stored track, and the track moves only on what is seen, so a crash loses nothing. Pods are
//! added before traffic moves, and removed only when it has been gone for the drain time.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{analysis, strategy::Strategy};
use crate::{
    base::time::{later, stored},
    builder::canary::Share,
    record::{
        canary::{CanaryStage, CanaryStatus},
        position::{Phase, Position},
    },
    steps::{Clock, GoalStatus, StepKind},
};

/// What is seen of the service's two Deployments.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ReplicaCounts {
    pub stable_ready: u32,
    /// It has the template and the count that it should have, and all its pods are available.
    pub is_stable_settled: bool,
    pub canary_ready: u32,
    pub canary_available: u32,
    /// Its Deployment or any of its pods exists.
    pub has_canary: bool,
}

/// Which pods a Service selects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Stable,
    Canary,
    Both,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Layout {
    /// `None` once it has the new template, and the leased count.
    pub old_pods: Option<u32>,
    /// `None` leaves the canary as it is.
    pub canary_pods: Option<u32>,
    pub share: Share,
    /// For the Services behind routes, and for the others.
    pub routed: Side,
    pub raw: Side,
}

impl Layout {
    /// The service's own pods get all the traffic, and the canary has not started.
    pub fn without_canary(count: u32) -> Self {
        Self {
            old_pods: Some(count),
            canary_pods: None,
            share: Share::default(),
            routed: Side::Stable,
            raw: Side::Stable,
        }
    }
}

/// What the rest of the lease and its owner say.
#[derive(Debug, Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact")]
pub(crate) struct Signals {
    /// The layout's Services and routes are in place.
    pub is_routed: bool,
    /// Every other service is ready for the promotion.
    pub may_promote: bool,
    pub is_paused: bool,
    pub ends_step: bool,
    pub skips_steps: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Times {
    pub now: Timestamp,
    /// Since when the cluster has been seen without a break.
    pub timeouts_start_at: Timestamp,
    /// For routers to let go of pods.
    pub drain: Duration,
    /// For the service's own pods to come back after an abort.
    pub patience: Duration,
}

impl CanaryStatus {
    pub fn start(template: String, strategy: &Strategy, now: Timestamp) -> Self {
        let (position, started_at) = (Position::start(now), stored(now));
        Self {
            template,
            steps: strategy.digest(),
            stage: CanaryStage::Stepping,
            position,
            started_at,
            was_promoted: false,
            routed_at: None,
            tallies: Vec::new(),
            suspended_at: None,
        }
    }

    #[must_use]
    pub fn suspended(&self, now: Timestamp) -> Self {
        let suspended_at = self.suspended_at.clone().unwrap_or_else(|| stored(now));
        Self { suspended_at: Some(suspended_at), routed_at: None, ..self.clone() }
    }

    /// With each clock moved forward by the length of the suspension, so that none of it counts as a timed pause or
    /// towards the rollout's limit.
    #[must_use]
    pub fn resumed(&self, now: Timestamp) -> Self {
        let Some(suspended_at) = &self.suspended_at else { return self.clone() };
        let length = stored(now).0.duration_since(suspended_at.0).try_into().unwrap_or_default();
        let moved = |time: &Time| Time(later(time.0, length));
        let position = Position {
            since: moved(&self.position.since),
            stopped_at: self.position.stopped_at.as_ref().map(moved),
            ..self.position.clone()
        };
        Self { position, started_at: moved(&self.started_at), suspended_at: None, ..self.clone() }
    }

    #[must_use]
    pub fn at(&self, stage: CanaryStage, now: Timestamp) -> Self {
        let position = Position { step: self.position.step, ..Position::start(now) };
        Self {
            stage,
            position,
            routed_at: None,
            suspended_at: None,
            was_promoted: self.was_promoted || stage == CanaryStage::Promoting,
            ..self.clone()
        }
    }

    pub fn has_stepped(&self, strategy: &Strategy) -> bool {
        self.stage > CanaryStage::Stepping || self.position.step as usize > strategy.steps.len()
    }

    /// The canary's pods that the current step needs, without losing those that carry traffic now.
    fn goal(&self, strategy: &Strategy) -> u32 {
        let step = self.position.step;
        strategy.after(step).canary.max(strategy.after(step + u32::from(self.position.phase != Phase::Paused)).canary)
    }

    /// Whether it still lacks the pods that its step had before a suspension.
    pub fn is_recovering(&self, strategy: &Strategy, counts: ReplicaCounts) -> bool {
        let had = strategy.after(self.position.step).canary;
        self.suspended_at.is_some() && self.stage == CanaryStage::Stepping && counts.canary_available < had
    }

    pub fn layout(&self, strategy: &Strategy, counts: ReplicaCounts) -> Layout {
        let all = |side, old_pods, canary_pods| Layout {
            old_pods,
            canary_pods,
            share: Share::default(),
            routed: side,
            raw: side,
        };
        let (count, max) = (Some(strategy.count), Some(strategy.count.min(strategy.max_canary_pods)));
        let planned = match self.stage {
            CanaryStage::Stepping => {
                let setting = strategy.after(self.position.step);
                let raw = match setting.share.weight {
                    0 => Side::Stable,
                    100 => Side::Canary,
                    _ => Side::Both,
                };
                let layout = all(raw, Some(setting.stable), Some(self.goal(strategy)));
                if strategy.is_routed && !strategy.is_blue_green {
                    Layout { share: setting.share, routed: Side::Stable, ..layout }
                } else {
                    layout
                }
            }
            CanaryStage::Switching => all(Side::Canary, count, max),
            CanaryStage::Promoting => all(Side::Canary, None, max),
            CanaryStage::Retiring if self.was_promoted && !counts.is_stable_settled => all(Side::Canary, count, None),
            CanaryStage::Retiring => all(Side::Stable, count, None),
            CanaryStage::Removing => {
                return all(if counts.stable_ready > 0 { Side::Stable } else { Side::Both }, count, None);
            }
        };
        // No traffic goes to a side with no ready pod while the other has one.
        match (counts.stable_ready, counts.canary_ready) {
            (1.., 0) => all(Side::Stable, planned.old_pods, planned.canary_pods),
            (0, 1..) => all(Side::Canary, planned.old_pods, planned.canary_pods),
            _ => planned,
        }
    }

    /// The next track, or `None` when the canary is gone. The error is why the update must be aborted.
    pub fn advanced(
        &self,
        strategy: &Strategy,
        counts: ReplicaCounts,
        signals: Signals,
        times: Times,
    ) -> Result<Option<Self>, String> {
        let (layout, now) = (self.layout(strategy, counts), times.now);
        let drained = |side: Side, next: CanaryStage| {
            let since = (signals.is_routed && layout.raw == side)
                .then(|| self.routed_at.clone().unwrap_or_else(|| stored(now)));
            // A daemon that died may have sent traffic back meanwhile, and not stored that.
            if since.as_ref().is_some_and(|since| later(since.0.max(times.timeouts_start_at), times.drain) <= now) {
                self.at(next, now)
            } else {
                Self { routed_at: since, ..self.clone() }
            }
        };
        let is_late = later(self.position.since.0.max(times.timeouts_start_at), times.patience) <= now;
        Ok(Some(match self.stage {
            CanaryStage::Stepping if self.has_stepped(strategy) && signals.may_promote && !signals.is_paused => {
                self.at(CanaryStage::Switching, now)
            }
            CanaryStage::Stepping => self.stepped(strategy, counts, signals, times)?,
            CanaryStage::Switching => drained(Side::Canary, CanaryStage::Promoting),
            // Its revision's verdict ends it.
            CanaryStage::Promoting => self.clone(),
            CanaryStage::Retiring if (is_late && layout.raw != Side::Stable) || !counts.has_canary => {
                self.at(CanaryStage::Removing, now)
            }
            CanaryStage::Retiring => drained(Side::Stable, CanaryStage::Removing),
            CanaryStage::Removing if counts.has_canary => self.clone(),
            CanaryStage::Removing => return Ok(None),
        }))
    }

    fn stepped(
        &self,
        strategy: &Strategy,
        counts: ReplicaCounts,
        signals: Signals,
        times: Times,
    ) -> Result<Self, String> {
        let (timing, step, now) = (strategy.timing(), self.position.step, times.now);
        let last = u32::try_from(strategy.steps.len()).unwrap_or(u32::MAX);
        let is_up = signals.is_routed && counts.canary_available >= self.goal(strategy);
        let position = match self.position.phase {
            Phase::Running if signals.is_paused => self.position.stopped(Phase::Paused, String::new(), now),
            Phase::Paused if !signals.is_paused => self.position.resumed(now),
            _ if self.has_stepped(strategy) || signals.is_paused => self.position.clone(),
            _ if signals.skips_steps && step < last && counts.canary_available >= strategy.after(last).canary => {
                Position { step: last, ..Position::start(now) }
            }
            // Only a wait or an analysis is cut short, and never the wait for pods.
            _ if (signals.ends_step || signals.skips_steps) && is_up => {
                Position { step: step + 1, ..Position::start(now) }
            }
            _ => {
                let finding = match analysis::verdict(strategy.metrics(step), &self.tallies) {
                    GoalStatus::Failed(cause) => return Err(cause),
                    GoalStatus::Met if !is_up => GoalStatus::Unmet(String::new()),
                    finding => finding,
                };
                // The revision's own timeouts judge pods that do not come.
                self.position.advanced(
                    &timing,
                    finding,
                    &Clock { now, timeouts_start_at: times.timeouts_start_at, patience: Duration::MAX },
                )
            }
        };
        let begins_analysis = position.step != step && !strategy.metrics(position.step).is_empty();
        Ok(Self { position, tallies: if begins_analysis { Vec::new() } else { self.tallies.clone() }, ..self.clone() })
    }

    /// When it may move although nothing else changes.
    pub fn wake(&self, strategy: &Strategy, times: Times) -> Option<Timestamp> {
        let soaked = match strategy.timing().get(self.position.step as usize) {
            Some(StepKind::Soak(length)) if self.stage == CanaryStage::Stepping => {
                Some(later(self.position.since.0, *length))
            }
            _ => None,
        };
        let given_up = (self.stage == CanaryStage::Retiring)
            .then(|| later(self.position.since.0.max(times.timeouts_start_at), times.patience));
        let drained = self.routed_at.as_ref().map(|since| later(since.0.max(times.timeouts_start_at), times.drain));
        [soaked, given_up, drained].into_iter().flatten().filter(|time| *time > times.now).min()
    }
}
