//! How a service's pods and traffic are divided between its stable Deployment and its canary, at each stage and step.

use super::strategy::Strategy;
use crate::{
    builder::canary::TrafficShare,
    record::{
        canary::{CanaryStage, CanaryStatus},
        position::Phase,
    },
};

/// What is seen of the service's two Deployments.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ReplicaCounts {
    pub stable_ready: u32,
    /// The stable Deployment has the template and the count that it should have, and all its pods are available.
    pub is_stable_settled: bool,
    pub canary_ready: u32,
    /// The canary's pods that have its template and have been ready for long enough.
    pub canary_available: u32,
    /// The canary's Deployment or any of its pods exists.
    pub has_canary: bool,
}

/// Which pods a Service selects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Stable,
    Canary,
    Both,
}

/// The pods that each of a service's two Deployments should have, and where its traffic should go.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Layout {
    /// The stable Deployment's pods of the old template. `None` once it has the new template, and the leased count.
    pub old_pods: Option<u32>,
    /// The canary's pods. `None` leaves the canary as it is.
    pub canary_pods: Option<u32>,
    /// The requests that the routes send to the canary's own Service.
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
        Self { old_pods, canary_pods, share: TrafficShare::default(), routed: side, direct: side }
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
        match (counts.stable_ready, counts.canary_ready) {
            (1.., 0) => Layout::all_to(Side::Stable, planned.old_pods, planned.canary_pods),
            (0, 1..) => Layout::all_to(Side::Canary, planned.old_pods, planned.canary_pods),
            _ => planned,
        }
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
        if self.position.phase == Phase::Paused { pods_now } else { pods_now.max(strategy.after(step + 1).canary_pods) }
    }
}
