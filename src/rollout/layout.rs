//! How a service's pods and traffic are divided between its stable Deployment and its canary, at each stage and step.

use super::strategy::Strategy;
use crate::{
    builder::canary::TrafficShare,
    manifest::policy::Experiment,
    record::{
        canary::{CanaryStage, CanaryStatus, ExperimentStage},
        position::Phase,
    },
};

/// What is seen of the service's Deployments.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ReplicaCounts {
    pub stable_ready: u32,
    /// The stable Deployment has the template and the count that it should have, and all its pods are available.
    pub is_stable_settled: bool,
    pub canary_ready: u32,
    /// The canary's pods that have its template and have been ready for long enough.
    pub canary_available: u32,
    /// A Deployment or a pod of the canary or of an experiment exists.
    pub has_canary: bool,
    /// The ready pods of the experiment's side that has fewer.
    pub experiment_ready: u32,
    /// The available pods of the experiment's side that has fewer.
    pub experiment_available: u32,
    /// A Deployment or a pod of an experiment exists.
    pub has_experiment: bool,
}

/// Which pods a Service selects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Stable,
    Canary,
    Both,
}

/// The pods that each of a service's Deployments should have, and where its traffic should go.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Layout {
    /// The stable Deployment's pods of the old template. `None` once it has the new template, and the leased count.
    pub old_pods: Option<u32>,
    /// The canary's pods. `None` leaves the canary as it is.
    pub canary_pods: Option<u32>,
    /// The pods of each side of an experiment that starts or runs.
    pub experiment_pods: Option<u32>,
    /// The requests that the routes send to the own Services of the canary and of an experiment.
    pub share: TrafficShare,
    /// The pods that the Service behind the routes selects.
    pub routed: Side,
    /// The pods that the other Services select, whose traffic passes no route.
    pub direct: Side,
}

impl Layout {
    /// The layout before the canary has started, in which the stable pods get all the traffic.
    pub fn without_canary(count: u32) -> Self {
        Self::all_to(Side::Stable, Some(count), None)
    }

    /// A layout in which every Service selects `side`, and the routes split nothing off.
    fn all_to(side: Side, old_pods: Option<u32>, canary_pods: Option<u32>) -> Self {
        Self {
            old_pods,
            canary_pods,
            experiment_pods: None,
            share: TrafficShare::default(),
            routed: side,
            direct: side,
        }
    }
}

impl CanaryStatus {
    /// The layout that the canary's stage and step call for, given the pods that are ready.
    pub fn layout(&self, strategy: &Strategy, counts: ReplicaCounts) -> Layout {
        let leased = Some(strategy.count);
        let full_canary = Some(strategy.count.min(strategy.max_canary_pods));
        let planned = match self.stage {
            CanaryStage::Stepping => self.step_layout(strategy),
            CanaryStage::Switching => Layout::all_to(Side::Canary, leased, full_canary),
            CanaryStage::Promoting => Layout::all_to(Side::Canary, None, full_canary),
            CanaryStage::Retiring if self.was_promoted && !counts.is_stable_settled => {
                Layout::all_to(Side::Canary, leased, None)
            }
            CanaryStage::Retiring => Layout::all_to(Side::Stable, leased, None),
            CanaryStage::Removing => {
                let side = if counts.stable_ready > 0 { Side::Stable } else { Side::Both };
                return Layout::all_to(side, leased, None);
            }
        };
        // No traffic goes to a side with no ready pod while the other has one.
        let layout = match (counts.stable_ready, counts.canary_ready) {
            (1.., 0) => Layout::all_to(Side::Stable, planned.old_pods, planned.canary_pods),
            (0, 1..) => Layout::all_to(Side::Canary, planned.old_pods, planned.canary_pods),
            _ => planned,
        };
        if self.experiment.is_some() { self.with_experiment(layout, strategy, counts) } else { layout }
    }

    /// The current step's experiment, from when its pods are up until the step ends.
    pub fn running_experiment<'a>(&self, strategy: &'a Strategy) -> Option<&'a Experiment> {
        if self.experiment == Some(ExperimentStage::Running) { strategy.experiment(self.position.step) } else { None }
    }

    /// Adds an experiment's pods and traffic to `layout`.
    fn with_experiment(&self, mut layout: Layout, strategy: &Strategy, counts: ReplicaCounts) -> Layout {
        // A Service that selects both sides would select the experiment's pods too.
        for side in [&mut layout.routed, &mut layout.direct] {
            if *side == Side::Both {
                *side = Side::Stable;
                layout.old_pods = Some(strategy.count);
            }
        }
        let experiment = if self.is_experiment_leaving() { None } else { strategy.experiment(self.position.step) };
        let Some(experiment) = experiment else { return layout };
        layout.experiment_pods = Some(experiment.replicas());
        if self.experiment == Some(ExperimentStage::Running) && strategy.is_routed && counts.experiment_ready > 0 {
            layout.share.experiment_weight = experiment.weight;
        }
        layout
    }

    /// The layout that the steps so far add up to.
    fn step_layout(&self, strategy: &Strategy) -> Layout {
        let reached = strategy.after(self.position.step);
        let side = match reached.share.weight {
            0 => Side::Stable,
            100 => Side::Canary,
            _ => Side::Both,
        };
        let layout = Layout::all_to(side, Some(reached.stable_pods), Some(self.pods_for_step(strategy)));
        if strategy.is_routed && !strategy.is_blue_green {
            Layout { share: reached.share, routed: Side::Stable, ..layout }
        } else {
            layout
        }
    }

    /// The canary's pods that the current step needs, without losing those that carry traffic now.
    pub(super) fn pods_for_step(&self, strategy: &Strategy) -> u32 {
        let step = self.position.step;
        let pods_now = strategy.after(step).canary_pods;
        let waits = self.position.phase == Phase::Paused || self.is_experiment_leaving();
        if waits { pods_now } else { pods_now.max(strategy.after(step + 1).canary_pods) }
    }
}
