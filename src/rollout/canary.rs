//! A lease's canaries: which services have one, and where each stands. A service with a canary has two Deployments,
//! the *stable* one that it always has and the canary's, and two more during an experiment.

use jiff::Timestamp;

use super::{
    fleet_ramp,
    layout::{Layout, ReplicaCounts, Side},
    strategy::Strategy,
};
use crate::{
    base::time::add_duration,
    builder::{
        object::Kind,
        ports::{self, ServicePort},
        role::PodRole,
    },
    manifest::service::{Expose, Service, ServiceName},
    observed::{
        lease::Observed,
        pod::Pod,
        running::{canary_allowance, is_clearing},
    },
    record::{
        canary::{CanaryStage, CanaryStatus},
        status::TenancyStatus,
        template::PinnedTemplate,
        tenancy::{DesiredState, LeaseRecord, RolloutControl, TenancySpec},
    },
    settings::Settings,
    steps::StepKind,
};

/// A service that has two workloads, or is about to.
pub(crate) struct Canary<'a> {
    /// The service as the wanted revision has it, or as the fallback has it once the canary is leaving.
    pub service: &'a Service,
    /// The template that the service ends with, from the same revision as `service`.
    pub new: &'a PinnedTemplate,
    /// The template that the fallback gives the service.
    old: &'a PinnedTemplate,
    pub status: CanaryStatus,
    /// The record has its status. Nothing is made for a canary that a crash could lose.
    pub is_stored: bool,
    pub strategy: Strategy,
    pub counts: ReplicaCounts,
    pub layout: Layout,
    /// The latest time until which it does not start, because the stable pods are starting.
    pub held_until: Option<Timestamp>,
    /// The `pod-template-hash` of the stable pods, and of the ready ones if they differ.
    pub(super) stable_hash: Option<&'a str>,
}

impl<'a> Canary<'a> {
    /// The canaries of an active lease: those that its status has, and then those that the wanted revision may start.
    pub fn all(observed: &'a Observed, record: &LeaseRecord, settings: &Settings, now: Timestamp) -> Vec<Self> {
        if record.spec.state != DesiredState::Active {
            return Vec::new();
        }
        let finder = CanaryFinder { observed, record, settings, now, is_clearing: is_clearing(observed, record) };
        let stored = &record.status.rollouts;
        let mut services: Vec<&ServiceName> = stored.keys().collect();
        if !finder.is_clearing
            && let Some(wanted) = record.spec.revisions.last()
        {
            services.extend(wanted.allowance.canaries.keys().filter(|name| !stored.contains_key(*name)));
        }
        services.into_iter().filter_map(|name| finder.canary_of(name)).collect()
    }

    /// The name of its service.
    pub fn name(&self) -> &'a ServiceName {
        &self.service.name
    }

    /// Its percentage of the traffic now.
    pub fn weight(&self) -> u32 {
        let ReplicaCounts { canary_ready, stable_ready, .. } = self.counts;
        match self.layout.routed {
            Side::Stable => self.layout.share.weight.into(),
            Side::Canary => 100,
            Side::Both => (100 * canary_ready).checked_div(canary_ready + stable_ready).unwrap_or(0),
        }
    }

    /// The template that the stable Deployment should have now.
    pub fn stable_template(&self) -> &'a PinnedTemplate {
        if self.layout.old_pods.is_some() { self.old } else { self.new }
    }

    /// The template of the pods in `role`.
    pub(super) fn template_of(&self, role: PodRole) -> &'a PinnedTemplate {
        if role.runs_new_version() { self.new } else { self.old }
    }

    /// How many pods the Deployment of `role` should have. `None` leaves it as it is, or has it removed.
    pub fn wanted_pods(&self, role: PodRole) -> Option<u32> {
        match role {
            PodRole::Stable => self.layout.old_pods,
            PodRole::Canary => self.layout.canary_pods,
            PodRole::Baseline | PodRole::Candidate => self.layout.experiment_pods,
        }
    }

    /// The service's live pods in `role`.
    pub fn pods(&self, observed: &'a Observed, role: PodRole) -> impl Iterator<Item = &'a Pod> + use<'a> {
        observed.pods_of(self.name()).filter(move |pod| pod.role == role && pod.is_live())
    }

    /// Whether the canary has fewer available pods than its layout wants.
    pub fn lacks_pods(&self) -> bool {
        self.layout.canary_pods.is_some_and(|wanted| wanted > self.counts.canary_available)
    }

    /// Whether the two Deployments have enough ready pods between them for the service to count as ready.
    pub fn is_serving(&self) -> bool {
        let needed = self.service.count.min(self.strategy.max_canary_pods.max(1));
        self.counts.stable_ready + self.counts.canary_ready >= needed
    }

    /// Whether it has reached a pause that only `promote` ends.
    pub fn awaits_promotion(&self, record: &LeaseRecord, settings: &Settings) -> bool {
        let control = rollout_control(record);
        let is_promoted = control.full || control.promoted.get(self.name()) == Some(&self.status.position.step);
        // A fleet's ramp has pauses too, which its driving daemon ends.
        let is_ramped = fleet_ramp::allowed_weight(&record.spec, self.service, settings).is_some();
        self.status.stage == CanaryStage::Stepping
            && self.step_kind() == Some(StepKind::Hold)
            && !is_promoted
            && !is_ramped
    }

    /// How its current step ends. `None` once it is past the last.
    pub fn step_kind(&self) -> Option<StepKind> {
        self.strategy.timing().get(self.status.position.step as usize).copied()
    }
}

/// What the tenant or the operator has told the update to the wanted revision.
pub(crate) fn rollout_control(record: &LeaseRecord) -> RolloutControl {
    record.spec.rollout_control.clone().filter(|control| control.revision == record.spec.revision).unwrap_or_default()
}

/// Whether the lease's canaries stay at their steps, as the rollout is paused or its fleet holds it.
pub(crate) fn is_paused(record: &LeaseRecord) -> bool {
    let control = rollout_control(record);
    control.paused || (fleet_ramp::is_held(&record.spec) && !control.full)
}

/// Whether the update that `spec` wants for a service is a restart, or a way back to one of the last `window` deployed
/// revisions. Such an update skips its steps.
pub(crate) fn needs_no_trial(
    observed: &Observed,
    spec: &TenancySpec,
    status: &TenancyStatus,
    new @ (service, _): (&Service, &PinnedTemplate),
    window: u32,
) -> bool {
    let deployed = status.revisions.iter().rev().filter(|revision| revision.deployed_at.is_some());
    let recent = deployed.skip(1).take(window as usize).map(|revision| revision.number);
    let known = status.fallback.get(&service.name).copied().into_iter().chain(recent);
    fleet_ramp::is_going_back(spec)
        || known.filter_map(|number| observed.revision(number)).any(|old| old.has_same_pods(new))
}

/// Whether one Service can stand before both versions.
pub(crate) fn has_same_ports(old: &Service, new: &Service) -> bool {
    let ports_of = |service| ports::internal(service).into_iter().map(ServicePort::to_json).collect::<Vec<_>>();
    ports_of(old) == ports_of(new)
}

/// Works out a lease's canaries from its record and from what is observed.
struct CanaryFinder<'a, 'r> {
    observed: &'a Observed,
    record: &'r LeaseRecord,
    settings: &'r Settings,
    now: Timestamp,
    /// The lease's canaries must go before the wanted revision may begin.
    is_clearing: bool,
}

impl<'a> CanaryFinder<'a, '_> {
    /// The canary of the service called `name`, if it has one or should start one.
    fn canary_of(&self, name: &ServiceName) -> Option<Canary<'a>> {
        let Self { observed, record, .. } = *self;
        let (old_service, old) = observed.revision(*record.status.fallback.get(name)?)?.service(name)?;
        let (service, new) = if self.is_clearing {
            (old_service, old)
        } else {
            observed.revision(record.spec.revision)?.service(name)?
        };
        let strategy = self.strategy(service, new)?;

        let old_pods: Vec<&Pod> =
            observed.pods_of(name).filter(|pod| pod.is_stable() && pod.is_live() && pod.template == old.id).collect();
        let stored = record.status.rollouts.get(name);
        let status = match stored {
            Some(stored) => self.up_to_date(stored, &strategy),
            None if self.needs_canary(name, old, new, &old_pods) => {
                CanaryStatus::start(new.id.clone()?, &strategy, self.now)
            }
            None => return None,
        };

        let stable_template = if status.stage == CanaryStage::Promoting { new } else { old };
        let counts = self.replica_counts(service, stable_template, old, &status);
        // A pod that is only starting counts too: a Service with no hash would select the canary as soon as that is ready.
        let stable_pods = observed.pods_of(name).filter(|pod| pod.is_stable() && pod.is_live());
        let stable_pod = stable_pods.max_by_key(|pod| (pod.ready, pod.template == stable_template.id));

        // A canary that is ready before the stable pods would get all the traffic.
        let may_be_held = status.stage == CanaryStage::Stepping && !self.has_started(name);
        let held_until = if may_be_held { self.expected_by(&old_pods) } else { None };
        let layout = match held_until {
            Some(_) => Layout::without_canary(strategy.count),
            None => status.layout(&strategy, counts),
        };
        Some(Canary {
            service,
            new,
            old,
            status,
            is_stored: stored.is_some(),
            strategy,
            counts,
            layout,
            held_until,
            stable_hash: stable_pod.and_then(|pod| pod.template_hash.as_deref()),
        })
    }

    /// The steps by which `service` goes to the `new` template. `None` if it has been granted no canary.
    fn strategy(&self, service: &Service, new: &PinnedTemplate) -> Option<Strategy> {
        let Self { observed, record, settings, .. } = *self;
        let max_canary_pods = match canary_allowance(observed, record, &service.name, new.id.as_ref()) {
            Some(pods) => pods,
            None if self.is_clearing => 0,
            None => return None,
        };
        let policy = fleet_ramp::policy_of(&record.spec, service, settings);
        let skips_steps =
            needs_no_trial(observed, &record.spec, &record.status, (service, new), policy.rollback_window);
        let is_routed = observed.of_service(&service.name, Kind::is_route).next().is_some()
            && service.exposes().iter().any(Expose::is_ingress);
        Some(Strategy::new(&policy, service.count, max_canary_pods, is_routed, skips_steps))
    }

    /// Whether a service that has no canary yet should get one.
    fn needs_canary(&self, name: &ServiceName, old: &PinnedTemplate, new: &PinnedTemplate, old_pods: &[&Pod]) -> bool {
        let has_new_template =
            old.id == new.id || self.observed.workload(name).is_some_and(|stable| stable.template == new.id);
        // Broken pods leave nothing to protect. A pod that is only missing or starting, as after a resume, is not broken.
        !has_new_template && !are_broken(old_pods)
    }

    /// The `stored` status, unless the canary has to leave, or to start over because its steps have changed.
    fn up_to_date(&self, stored: &CanaryStatus, strategy: &Strategy) -> CanaryStatus {
        if self.is_clearing && !stored.is_leaving() {
            stored.at(CanaryStage::Retiring, self.now)
        } else if stored.stage == CanaryStage::Stepping && stored.steps != strategy.digest() {
            stored.started_over(strategy, self.now)
        } else {
            stored.clone()
        }
    }

    /// Counts the pods of each Deployment. `stable_template` is the one that the stable Deployment should have, and `old`
    /// that of a baseline.
    fn replica_counts(
        &self,
        service: &Service,
        stable_template: &PinnedTemplate,
        old: &PinnedTemplate,
        status: &CanaryStatus,
    ) -> ReplicaCounts {
        let observed = self.observed;
        let name = &service.name;
        let ready = |role| self.ready_pods(name, role).count().try_into().unwrap_or(u32::MAX);
        let available = |role: PodRole| {
            let template = if role.runs_new_version() { Some(&status.template) } else { old.id.as_ref() };
            let workload = observed.deployment_in_role(name, role).and_then(|live| live.workload.as_ref());
            let workload = workload.filter(|workload| workload.template.as_ref() == template);
            workload.map_or(0, |workload| workload.available.min(workload.updated)).min(ready(role))
        };
        let exists = |role| {
            observed.deployment_in_role(name, role).is_some()
                || observed.pods_of(name).any(|pod| pod.role == role && !pod.has_ended)
        };
        ReplicaCounts {
            stable_ready: ready(PodRole::Stable),
            is_stable_settled: observed.workload(name).is_some_and(|stable| {
                stable.is_ready() && stable.template == stable_template.id && stable.wanted == service.count
            }),
            canary_ready: ready(PodRole::Canary),
            canary_available: available(PodRole::Canary),
            has_canary: PodRole::TEMPORARY.into_iter().any(exists),
            experiment_ready: ready(PodRole::Baseline).min(ready(PodRole::Candidate)),
            experiment_available: available(PodRole::Baseline).min(available(PodRole::Candidate)),
            has_experiment: PodRole::EXPERIMENT.into_iter().any(exists),
        }
    }

    /// The service's ready pods in `role`.
    fn ready_pods(&self, name: &ServiceName, role: PodRole) -> impl Iterator<Item = &'a Pod> {
        self.observed.pods_of(name).filter(move |pod| pod.role == role && pod.is_live() && pod.ready)
    }

    /// Whether the service's canary or its experiment has a Deployment that wants pods.
    fn has_started(&self, name: &ServiceName) -> bool {
        let deployments =
            PodRole::TEMPORARY.into_iter().filter_map(|role| self.observed.deployment_in_role(name, role));
        deployments
            .filter(|live| !live.deleting)
            .filter_map(|live| live.workload.as_ref())
            .any(|workload| workload.wanted > 0)
    }

    /// Until when a service that has no ready pod may be expected to get one. `None` if it has one, or has had its time.
    fn expected_by(&self, pods: &[&Pod]) -> Option<Timestamp> {
        if are_broken(pods) || pods.iter().any(|pod| pod.ready) {
            return None;
        }
        let update_began = self.record.timeouts_began().map_or(self.now, |since| since.0);
        let since = pods.iter().map(|pod| pod.progressed).fold(update_began, Timestamp::min);
        let deadline = add_duration(since, self.settings.rollouts.idle_timeout);
        (deadline > self.now).then_some(deadline)
    }
}

/// Whether none of a service's pods serves, and one has shown that it will not.
fn are_broken(pods: &[&Pod]) -> bool {
    !pods.iter().any(|pod| pod.ready) && pods.iter().any(|pod| pod.has_crashed_often() || pod.cannot_pull())
}
