//! A revision gets no more traffic than its steps and its tenant's promotions allow.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Invariant, InvariantResult, Scene, require, tenancy, version_of};
use crate::{
    builder::object::Kind,
    intake::{change::RecordChange, request::LeaseCommand, rollout_control::RolloutCommand},
    lease::{LeaseId, LeaseNamespace},
    manifest::{
        policy::{CanaryStep, Metric, Pause, Policy},
        service::ServiceName,
    },
    simulator::model::{
        Cluster,
        pod::{self, PodState},
    },
};

/// How far two timings of a pause may differ: the daemon's from its own reconciles, and the checker's from the pods.
const CLOCK_TOLERANCE: Duration = Duration::from_mins(2);

/// One service's update in steps.
struct SteppedUpdate {
    /// The route to measure.
    host: String,
    version: String,
    steps: Vec<CanaryStep>,
    /// The promotions since its canary began, or `u32::MAX` after a full one.
    promotions: u32,
    has_begun: bool,
    /// Whether an earlier revision was pending when it was sent, so that a plan for that one may still act.
    follows_pending_revision: bool,
    /// For how long a pod of the new version has been ready.
    soaked: Duration,
}

impl SteppedUpdate {
    /// The percentage at the first step that nothing has ended.
    fn allowed(&self) -> usize {
        let mut promotions = self.promotions;
        let mut weight = 0;
        for step in &self.steps {
            let experiment_weight = step.experiment().map_or(0, |experiment| experiment.weight);
            let needs_promotion = match step {
                CanaryStep::Weight(new) => {
                    weight = *new;
                    false
                }
                CanaryStep::Pause(Pause(length)) => length.is_none_or(|length| self.soaked + CLOCK_TOLERANCE < length),
                CanaryStep::Analysis(metrics) => will_fail(metrics),
                CanaryStep::Experiment(experiment) => {
                    will_fail(&experiment.analysis) || self.soaked + CLOCK_TOLERANCE < experiment.duration.0
                }
                _ => false,
            };
            match promotions.checked_sub(needs_promotion.into()) {
                Some(left) => promotions = left,
                None => return (weight + experiment_weight).into(),
            }
        }
        100
    }
}

/// What the checker remembers of the main lease's updates in steps.
pub(super) struct Traffic {
    lease: LeaseId,
    namespace: LeaseNamespace,
    /// The updates under way, by service.
    updates: BTreeMap<ServiceName, SteppedUpdate>,
    /// By service, the last update that had begun when another version was sent.
    overtaken: BTreeMap<ServiceName, SteppedUpdate>,
    /// Whether the traffic may be wrong, until everything settles, for a reason that the daemon has not yet seen.
    is_disturbed: bool,
    /// The time up to which the soaks have been counted.
    timed_until: Timestamp,
}

impl Traffic {
    pub fn new(lease: &LeaseId, now: Timestamp) -> Self {
        Self {
            lease: lease.clone(),
            namespace: LeaseNamespace::of(lease),
            updates: BTreeMap::new(),
            overtaken: BTreeMap::new(),
            is_disturbed: false,
            timed_until: now,
        }
    }

    /// Notes a command that has acted. `was_paused` is whether `rollout pause` was in force.
    pub fn note_command(&mut self, scene: &Scene<'_>, command: &LeaseCommand, change: &RecordChange, was_paused: bool) {
        match command {
            LeaseCommand::ControlRollout(RolloutCommand::PromoteFully) => {
                for update in self.updates.values_mut() {
                    update.promotions = u32::MAX;
                }
            }
            // The first promotion after `rollout pause` only ends that.
            LeaseCommand::ControlRollout(RolloutCommand::Promote) if !was_paused => {
                for update in self.updates.values_mut().filter(|update| update.has_begun) {
                    update.promotions = update.promotions.saturating_add(1);
                }
            }
            LeaseCommand::Suspend { .. } => self.is_disturbed = true,
            LeaseCommand::Close { .. } => self.updates.clear(),
            _ => self.note_revision(scene, change),
        }
    }

    /// Starts to follow each service that the new revision of `change` updates in steps.
    fn note_revision(&mut self, scene: &Scene<'_>, change: &RecordChange) {
        let Some(revision) = &change.revision else { return };
        let mut earlier = std::mem::take(&mut self.updates);
        let observed = scene.index.lease(&self.namespace);
        let Some(status) = observed.readable_record().map(|record| &record.status) else { return };
        let Some(deployed) = status.deployed.and_then(|number| observed.revision(number)) else { return };
        let has_just_failed =
            status.revision(change.spec.revision - 1).is_some_and(|previous| previous.failure.is_some());
        for (service, _) in revision.content.services() {
            let name = &service.name;
            let version = version_of(service);
            let Some(steps) = Policy::of(service).and_then(|(_, policy)| steps_of(policy.unwrap())) else { continue };
            let is_in_place = change
                .warnings
                .iter()
                .any(|warning| warning.message().contains(&format!("`{name}` is updated in place")));
            let is_new = deployed.service(name).is_some_and(|(old, _)| version_of(old) != version);
            let stable_version = scene
                .cluster
                .workload(&self.namespace, name)
                .map(|(_, workload)| pod::version_of(&workload["spec"]["template"]));
            if is_in_place || service.is_stateful() || !is_new || stable_version == Some(version) {
                continue;
            }
            let host = self.lease.generated_host(name, "ingress.test");
            let fresh = SteppedUpdate {
                host,
                version: version.into(),
                steps,
                promotions: 0,
                has_begun: false,
                follows_pending_revision: change.spec.revision > deployed.number + 1,
                soaked: Duration::ZERO,
            };
            // A revision that leaves the service as it was goes on from where that had got to.
            let update = match self.update_to_continue(scene, name, version, earlier.remove(name)) {
                // New steps do not apply to a canary that has passed all of its old ones.
                Some(same) if !has_just_failed && same.allowed() == 100 => same,
                Some(same) if !has_just_failed => SteppedUpdate { steps: fresh.steps, ..same },
                _ => fresh,
            };
            // A plan or a canary from before this revision may still give the version traffic for a moment.
            self.is_disturbed |= change.spec.revision > deployed.number + 1;
            self.updates.insert(name.clone(), update);
        }
    }

    /// The update that has already been taking the service to `version`, if any. `last` is that of the last revision.
    ///
    /// A version that is sent again before the daemon has acted on the one in between still has its canary.
    fn update_to_continue(
        &mut self,
        scene: &Scene<'_>,
        name: &ServiceName,
        version: &str,
        last: Option<SteppedUpdate>,
    ) -> Option<SteppedUpdate> {
        match last {
            Some(same) if same.version == version => return Some(same),
            Some(other) if other.has_begun => drop(self.overtaken.insert(name.clone(), other)),
            _ => {}
        }
        let canary = scene.cluster.get(Kind::Deployment, &self.namespace, &format!("{name}-canary"))?;
        if pod::version_of(&canary["spec"]["template"]) != version {
            return None;
        }
        self.overtaken.remove(name).filter(|overtaken| overtaken.version == version)
    }

    pub fn note_disturbance(&mut self) {
        self.is_disturbed = true;
    }

    pub fn note_time(&mut self, cluster: &Cluster) {
        let passed: Duration = cluster.now.duration_since(self.timed_until).try_into().unwrap();
        self.timed_until = cluster.now;
        for update in self.updates.values_mut() {
            if cluster.pods_in(&self.namespace).any(|pod| pod.is_serving() && pod.template.version == update.version) {
                update.soaked += passed;
            }
        }
    }

    /// Checks the traffic once everything has settled. `could_act` is whether the daemon has been free to put it right.
    pub fn check_at_rest(&mut self, scene: &Scene<'_>, could_act: bool) -> InvariantResult {
        if could_act {
            self.is_disturbed = false;
        }
        self.check(scene)
    }

    pub fn check(&mut self, scene: &Scene<'_>) -> InvariantResult {
        let cluster = scene.cluster;
        let namespace = &self.namespace;
        // The new version gets all the traffic when the old one cannot serve, and so it should.
        self.updates.retain(|name, update| {
            let mut old = cluster.pods_in(namespace).filter(|pod| pod.service() == Some(name) && !pod.is_temporary());
            !old.any(|pod| {
                let is_broken = cluster.crashing.contains(&pod.template.version)
                    || matches!(pod.state, PodState::Pulling | PodState::PullingAgain)
                    || (pod.state == PodState::Unschedulable && cluster.has_several_nodes());
                pod.template.version != update.version && is_broken
            })
        });
        // A plan that was made before the steps were asked for may have updated the service in place.
        self.updates.retain(|name, update| {
            let stable = cluster.workload(namespace, name).map(|(_, workload)| &workload["spec"]["template"]);
            let may_be_overtaken = self.is_disturbed && update.follows_pending_revision && !update.has_begun;
            !(may_be_overtaken && stable.map(pod::version_of) == Some(&update.version))
        });
        for (name, update) in &mut self.updates {
            let canary = cluster.get(Kind::Deployment, namespace, &format!("{name}-canary"));
            let has_canary_status = !tenancy(cluster, namespace)["status"]["rollouts"][name.as_str()].is_null();
            let is_for_another =
                canary.is_some_and(|canary| pod::version_of(&canary["spec"]["template"]) != update.version);
            update.has_begun |= has_canary_status && !is_for_another;
            if self.is_disturbed {
                continue;
            }
            let share = cluster.share_of(namespace, &update.host, &update.version);
            require(share <= update.allowed(), Invariant::TrafficFollowsSteps, || {
                format!("the new version of {name} has {share}% of the traffic, and is allowed {}%", update.allowed())
            })?;
        }
        Ok(())
    }
}

/// The steps of a policy that has some.
fn steps_of(policy: Policy) -> Option<Vec<CanaryStep>> {
    let switch = policy.blue_green.and_then(|plan| plan.promote).map(|pause| vec![CanaryStep::Pause(pause)]);
    let mut steps = policy.canary.or(switch)?;
    // The last step does not end by itself while a background analysis has not passed.
    steps.extend(
        policy
            .background
            .map(|background| CanaryStep::Analysis(background.analysis))
            .filter(|last| will_fail(last.metrics())),
    );
    Some(steps)
}

fn will_fail(metrics: &[Metric]) -> bool {
    metrics.iter().any(|metric| metric.http.as_deref() == Some("/fail"))
}
