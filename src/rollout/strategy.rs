//! A policy as the steps of one update. Blue-green is a canary whose Services switch all at once.

use std::fmt;

use crate::{
    builder::{canary::TrafficShare, canary_steps::StepsDone},
    lease::dns::short_digest,
    manifest::policy::{AnalysisKind, BackgroundAnalysis, BlueGreen, CanaryStep, Experiment, Metric, Pause, Policy},
    steps::StepKind,
};

/// How one service goes to its new template.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Strategy {
    pub steps: Vec<CanaryStep>,
    pub background: Option<BackgroundAnalysis>,
    /// The service's leased count.
    pub count: u32,
    /// The most pods that the canary and an experiment may have together.
    pub max_canary_pods: u32,
    /// A router splits its traffic. Otherwise the counts of pods do.
    pub is_routed: bool,
    pub is_blue_green: bool,
    /// A cookie keeps each client on its version.
    pub has_affinity: bool,
}

/// What the steps up to some point add up to.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct StepOutcome {
    /// The requests that go to the canary.
    pub share: TrafficShare,
    /// How many pods the canary has.
    pub canary_pods: u32,
    /// How many pods the stable Deployment has.
    pub stable_pods: u32,
}

impl Strategy {
    /// The strategy that `policy` gives a service. With `skips_steps`, it does only what keeps the service up.
    pub fn new(policy: &Policy, count: u32, max_canary_pods: u32, is_routed: bool, skips_steps: bool) -> Self {
        let steps = if skips_steps {
            Vec::new()
        } else if let Some(blue_green) = &policy.blue_green {
            blue_green_steps(blue_green, count)
        } else {
            policy.steps().to_vec()
        };
        Self {
            steps,
            background: if skips_steps { None } else { policy.background.clone() },
            count,
            max_canary_pods,
            is_routed,
            is_blue_green: policy.blue_green.is_some(),
            has_affinity: policy.affinity,
        }
    }

    /// A digest of the steps and of the background analysis, by which a stored status is known to be about them.
    pub fn digest(&self) -> String {
        let json = match &self.background {
            Some(background) => serde_json::to_vec(&(&self.steps, background)),
            None => serde_json::to_vec(&self.steps),
        };
        short_digest(json.unwrap_or_default(), 12)
    }

    /// How each step ends. There is one more than the policy has, which grows the canary to take all the traffic.
    pub fn timing(&self) -> Vec<StepKind> {
        let kind = |step: &CanaryStep| match step {
            CanaryStep::Pause(Pause(length)) => length.map_or(StepKind::Hold, StepKind::Soak),
            CanaryStep::Experiment(experiment) => StepKind::Soak(experiment.duration.0),
            _ => StepKind::Reach,
        };
        self.steps.iter().map(kind).chain([StepKind::Reach]).collect()
    }

    /// The metrics of the step at this index, which has none unless it is an analysis or an experiment.
    pub fn metrics(&self, step: u32) -> &[Metric] {
        self.steps.get(step as usize).map_or(&[], CanaryStep::metrics)
    }

    /// The kind of analysis that the metrics of the step at this index make up.
    pub fn analysis_kind(&self, step: u32) -> AnalysisKind {
        self.steps.get(step as usize).map_or(AnalysisKind::Step, CanaryStep::analysis_kind)
    }

    /// The step at this index, if it is an experiment.
    pub fn experiment(&self, step: u32) -> Option<&Experiment> {
        self.steps.get(step as usize)?.experiment()
    }

    /// The pods and the traffic once `done` steps are done.
    pub fn after(&self, done: u32) -> StepOutcome {
        let steps = StepsDone::of(self.steps.iter().take(done as usize));
        let weight = u32::from(steps.share.weight);
        let (pods_for_weight, stable_pods) = match weight {
            1..100 if !self.is_routed => split(self.count, weight, self.max_canary_pods),
            _ => (steps.pods_for_routed_weight(self.count), self.count),
        };
        let is_past_last_step = done as usize > self.steps.len();
        let canary_pods = if is_past_last_step { self.count } else { steps.canary_pods(self.count, pods_for_weight) };
        StepOutcome { share: steps.share, canary_pods: canary_pods.min(self.max_canary_pods), stable_pods }
    }
}

/// A blue-green update of `count` replicas, as a canary's steps.
fn blue_green_steps(blue_green: &BlueGreen, count: u32) -> Vec<CanaryStep> {
    let mut steps = vec![CanaryStep::Scale(blue_green.preview_replicas.unwrap_or(count).max(1))];
    if !blue_green.before.is_empty() {
        steps.push(CanaryStep::Analysis(blue_green.before.clone()));
    }
    if let Some(pause) = blue_green.promote {
        steps.push(CanaryStep::Pause(pause));
    }
    if blue_green.preview_replicas.is_some() {
        steps.push(CanaryStep::Scale(count));
    }
    steps.push(CanaryStep::Weight(100));
    if !blue_green.after.is_empty() {
        steps.push(CanaryStep::Analysis(blue_green.after.clone()));
    }
    if let Some(delay) = blue_green.scale_down_delay {
        steps.push(CanaryStep::Pause(Pause(Some(delay.0))));
    }
    steps
}

/// The numbers of canary pods and of stable pods whose ratio is nearest to `weight`, with `count` in all or one more.
fn split(count: u32, weight: u32, max_canary_pods: u32) -> (u32, u32) {
    let splits_of = |total: u32| (1..total.min(max_canary_pods + 1)).map(move |canary| (canary, total - canary));
    // How far the canary's percentage is from the weight, in fixed point.
    let miss = |canary: u32, total: u32| (u64::from((canary * 100).abs_diff(weight * total)) << 20) / u64::from(total);
    splits_of(count)
        .chain(splits_of(count + 1))
        .min_by_key(|&(canary, stable)| (miss(canary, canary + stable), canary + stable, stable))
        .unwrap_or((1, count))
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
            Self::Experiment(experiment) => {
                let pods = experiment.replicas();
                write!(f, "experiment {}, {pods}+{pods} pods", String::from(experiment.duration))?;
                if experiment.weight > 0 { write!(f, ", {}% each", experiment.weight) } else { Ok(()) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_are_written_as_they_were_when_a_running_canary_stored_their_digest() {
        let policy = Policy::parse("canary: [{weight: 20}, {analysis: [{http: /}]}]").unwrap();
        let released = r#"[{"weight":20},{"analysis":[{"http":"/","port":null,"job":null,"prometheus":null,"min":null,"max":null,"count":null,"interval":null,"failureLimit":0,"dryRun":false}]}]"#;
        assert_eq!(Strategy::new(&policy, 1, 1, true, false).digest(), short_digest(released, 12));
    }

    #[test]
    fn room_that_was_granted_for_an_experiment_is_not_the_canarys() {
        let policy = Policy::parse("canary: [{scale: 4}, {experiment: {duration: 1m}}]").unwrap();
        assert_eq!(Strategy::new(&policy, 2, 4, true, false).after(1).canary_pods, 2);
    }

    #[test]
    fn a_weight_takes_no_more_canary_pods_without_a_router_than_with_one() {
        for (count, weight) in (1..=50).flat_map(|count| (1..100).map(move |weight| (count, weight))) {
            assert!(split(count, weight, count).0 <= (count * weight).div_ceil(100), "{weight}% of {count}");
        }
    }

    #[test]
    fn pod_counts_come_nearest_to_the_weight() {
        let cases = [(10, 15, 10), (3, 50, 3), (1, 5, 1), (2, 75, 2), (10, 90, 2)];
        assert_eq!(
            cases.map(|(count, weight, max)| split(count, weight, max)),
            [(2, 9), (2, 2), (1, 1), (2, 1), (2, 8)]
        );
    }
}
