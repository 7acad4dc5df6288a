//! The traffic and the pods that a canary's steps ask for. The review of a policy, admission and the rollout all count
//! them here.

use super::kinds::canary::TrafficShare;
use crate::manifest::policy::CanaryStep;

/// What the first steps of a canary have set.
#[derive(Default)]
pub(crate) struct StepsDone {
    /// The requests that go to the canary.
    pub share: TrafficShare,
    /// The pods of the latest `scale` step.
    scaled_to: Option<u32>,
    is_analysed: bool,
}

impl StepsDone {
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a CanaryStep>) -> Self {
        let mut done = Self::default();
        for step in steps {
            done.add(step);
        }
        done
    }

    fn add(&mut self, step: &CanaryStep) {
        match step {
            CanaryStep::Weight(weight) => self.share.weight = *weight,
            CanaryStep::Scale(pods) => self.scaled_to = Some(*pods),
            CanaryStep::Header { name, value } => self.share.header = Some((name.clone(), value.clone())),
            CanaryStep::Mirror(is_on) => self.share.mirror = *is_on,
            CanaryStep::Analysis(_) => self.is_analysed = true,
            CanaryStep::Pause(_) | CanaryStep::Experiment(_) => {}
        }
    }

    /// The pods that the weight takes behind a router, in a service of `count` replicas.
    pub fn pods_for_routed_weight(&self, count: u32) -> u32 {
        count.saturating_mul(self.share.weight.into()).div_ceil(100)
    }

    /// The canary's pods in a service of `count` replicas, if the weight takes `pods_for_weight`.
    pub fn canary_pods(&self, count: u32, pods_for_weight: u32) -> u32 {
        let needs_a_pod = self.is_analysed || self.share != TrafficShare::default();
        self.scaled_to.unwrap_or(pods_for_weight).max(needs_a_pod.into()).min(count)
    }
}

/// The most extra pods at any experiment among `steps`, in a service of `count` replicas: those of its two sides, and
/// those that the canary has by then.
pub(crate) fn pods_for_experiments(steps: &[CanaryStep], count: u32) -> u32 {
    let mut done = StepsDone::default();
    let mut most = 0;
    for step in steps {
        if let Some(experiment) = step.experiment() {
            // With no router, a weight never takes more canary pods than with one.
            let canary_pods = done.canary_pods(count, done.pods_for_routed_weight(count));
            most = most.max(experiment.replicas().saturating_mul(2).saturating_add(canary_pods));
        }
        done.add(step);
    }
    most
}
