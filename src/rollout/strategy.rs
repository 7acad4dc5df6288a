//! A policy as the steps of one update. Blue-green is a canary whose Services switch all at once.

use std::fmt;

use crate::{
    builder::canary::Share,
    lease::dns::short_digest,
    manifest::policy::{CanaryStep, Metric, Pause, Policy},
    steps::StepKind,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Strategy {
    pub steps: Vec<CanaryStep>,
    /// The leased count, and the most pods that the canary may have.
    pub count: u32,
    pub max_canary_pods: u32,
    /// A router splits its traffic. Otherwise the counts of pods do.
    pub is_routed: bool,
    pub is_blue_green: bool,
    pub has_affinity: bool,
}

/// What the steps up to some point add up to.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct StepOutcome {
    pub share: Share,
    pub canary: u32,
    pub stable: u32,
}

/// The canary's and the service's own pods whose ratio is nearest to `weight`, with `count` in all or one more.
fn split(count: u32, weight: u32, max: u32) -> (u32, u32) {
    let pairs = [count, count + 1]
        .into_iter()
        .flat_map(|total| (1..total.min(max + 1)).map(move |canary| (canary, total - canary)));
    let miss = |(canary, stable): (u32, u32)| {
        (u64::from((canary * 100).abs_diff(weight * (canary + stable))) << 20) / u64::from(canary + stable)
    };
    pairs.min_by_key(|pair| (miss(*pair), pair.0 + pair.1, pair.1)).unwrap_or((1, count))
}

impl Strategy {
    /// With `skips_steps`, only what keeps the service up.
    pub fn new(policy: &Policy, (count, max): (u32, u32), is_routed: bool, skips_steps: bool) -> Self {
        let mut steps = policy.steps().to_vec();
        if let Some(plan) = &policy.blue_green {
            let analysis = |metrics: &Vec<Metric>| (!metrics.is_empty()).then(|| CanaryStep::Analysis(metrics.clone()));
            let all = [
                Some(CanaryStep::Scale(plan.preview_replicas.unwrap_or(count).max(1))),
                analysis(&plan.before),
                plan.promote.map(CanaryStep::Pause),
                plan.preview_replicas.map(|_| CanaryStep::Scale(count)),
                Some(CanaryStep::Weight(100)),
                analysis(&plan.after),
                plan.scale_down_delay.map(|span| CanaryStep::Pause(Pause(Some(span.0)))),
            ];
            steps = all.into_iter().flatten().collect();
        }
        steps.retain(|_| !skips_steps);
        Self {
            steps,
            count,
            max_canary_pods: max,
            is_routed,
            is_blue_green: policy.blue_green.is_some(),
            has_affinity: policy.affinity,
        }
    }

    pub fn digest(&self) -> String {
        short_digest(serde_json::to_vec(&self.steps).unwrap_or_default(), 12)
    }

    /// The last grows the canary to take all the traffic.
    pub fn timing(&self) -> Vec<StepKind> {
        let timed = |step: &CanaryStep| match step {
            CanaryStep::Pause(Pause(length)) => length.map_or(StepKind::Hold, StepKind::Soak),
            _ => StepKind::Reach,
        };
        self.steps.iter().map(timed).chain([StepKind::Reach]).collect()
    }

    pub fn metrics(&self, step: u32) -> &[Metric] {
        if let Some(CanaryStep::Analysis(metrics)) = self.steps.get(step as usize) { metrics } else { &[] }
    }

    /// After this many steps.
    pub fn after(&self, done: u32) -> StepOutcome {
        let (mut share, mut scale, mut is_needed) = (Share::default(), None, false);
        for step in self.steps.iter().take(done as usize) {
            match step {
                CanaryStep::Weight(weight) => share.weight = *weight,
                CanaryStep::Scale(pods) => scale = Some(*pods),
                CanaryStep::Header { name, value } => share.header = Some((name.clone(), value.clone())),
                CanaryStep::Mirror(is_on) => share.mirror = *is_on,
                CanaryStep::Analysis(_) => is_needed = true,
                CanaryStep::Pause(_) => {}
            }
        }
        let weight = u32::from(share.weight);
        let (canary, stable) = match weight {
            1..100 if !self.is_routed => split(self.count, weight, self.max_canary_pods),
            _ => ((self.count * weight).div_ceil(100), self.count),
        };
        let canary = if done as usize > self.steps.len() { self.count } else { scale.unwrap_or(canary) };
        let least = u32::from(is_needed || share != Share::default());
        StepOutcome { canary: canary.max(least).min(self.max_canary_pods), stable, share }
    }
}

impl fmt::Display for CanaryStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Weight(weight) => write!(f, "weight {weight}%"),
            Self::Scale(pods) => write!(f, "scale to {pods}"),
            Self::Pause(pause) => write!(f, "pause {}", String::from(*pause)),
            Self::Header { name, .. } => write!(f, "route by the header {name}"),
            Self::Mirror(is_on) => write!(f, "mirror {}", if *is_on { "on" } else { "off" }),
            Self::Analysis(_) => write!(f, "analysis"),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn pod_counts_come_nearest_to_the_weight() {
        let cases = [(10, 15, 10), (3, 50, 3), (1, 5, 1), (2, 75, 2), (10, 90, 2)];
        assert_eq!(
            cases.map(|(count, weight, max)| crate::rollout::strategy::split(count, weight, max)),
            [(2, 9), (2, 2), (1, 1), (2, 1), (2, 8)]
        );
    }
}
