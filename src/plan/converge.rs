//! The plan of a lease that is active or suspended:
//!
//! ```text
//! namespace ─▶ isolation ─▶ image proofs, ─▶ policies, secrets, services ─▶ workloads ─▶ ready ─▶ prune ─▶ mark
//!                           upgrade jobs  ├▶ claims ─▶ routes                 ▲ a canary's steps ─┘
//!                                         └▶ provision jobs ──────────────────┘
//! ```

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    adopted, apply,
    canary_steps::CanaryDriver,
    context::PlanContext,
    deadlines::{self, Awaited},
    desired::{self, Desired},
    fault::{FailureReason, RevisionFault},
    foundation,
    jobs::{self, JobRunner, Prerequisites},
    node_ports,
    operation::{self, Action, Graph, OperationId},
    prepull::{self, Prepull},
    prune,
    result::Plan,
    suspension,
};
use crate::{
    base::time::later,
    builder::{
        Builder, Object,
        object::{Kind, ObjectKey},
    },
    manifest::service::Service,
    observed::{
        lease::Observed,
        pod::Pod,
        running::{self, RevisionChoice, Target},
    },
    record::{
        canary::{CanaryStage, CanaryStatuses},
        status::{NodePort, RevisionState},
        template::PinnedTemplate,
        tenancy::{DesiredState, LeaseRecord},
    },
    rollout::canary::Canary,
};

/// A proof that its node turned away is tried again after this long.
const PREPULL_RETRY: Duration = Duration::from_secs(10);

struct Planner<'a> {
    observed: &'a Observed,
    record: &'a LeaseRecord,
    context: &'a PlanContext<'a>,
    node_ports: Vec<NodePort>,
    plan: Plan,
    /// The step after which each object is as wanted, for those that are not yet.
    steps: HashMap<ObjectKey, OperationId>,
    awaited: Vec<Awaited<'a>>,
}

pub(crate) fn plan<'a>(
    observed: &'a Observed,
    record: &'a LeaseRecord,
    target: &Target<'a>,
    fallback: RevisionChoice,
    context: &'a PlanContext<'a>,
) -> Plan {
    let (status, wanted) = (&record.status, record.spec.revision);
    let recorded_ports = if context.node_ports_lost { &[] } else { status.node_ports.as_slice() };
    let mut planner = Planner {
        observed,
        record,
        context,
        node_ports: node_ports::known(observed, recorded_ports),
        plan: Plan { fallback: fallback.clone(), rollouts: Some(CanaryStatuses::new()), ..Plan::default() },
        steps: HashMap::new(),
        awaited: Vec::new(),
    };
    let Err(fault) = planner.converge(target) else { return planner.plan };
    let Plan { ready, progressed, .. } = planner.plan;
    let is_settled = matches!(fault.reason, FailureReason::Job | FailureReason::Analysis);
    let mut graph = Graph::default();
    graph.add(Action::MarkRevision(wanted, RevisionState::Failed), &[]);
    let (fallback, ready) = if is_settled { (fallback, status.is_ready()) } else { (planner.plan.fallback, ready) };
    Plan { graph, fault: Some(fault), fallback, ready, progressed, ..Plan::default() }
}

impl<'a> Planner<'a> {
    fn converge(&mut self, target: &Target<'a>) -> Result<(), RevisionFault> {
        let (observed, record, context) = (self.observed, self.record, self.context);
        let (status, wanted, is_active) =
            (&record.status, record.spec.revision, record.spec.state == DesiredState::Active);
        let is_undecided = is_active && status.state_of(wanted) == RevisionState::Pending;
        if target.services.is_empty() {
            foundation::keep(&mut self.plan.graph, observed, record, context);
            prune::delete_lost_routes(&mut self.plan.graph, observed, context, &HashSet::new());
            let kept = observed.objects.keys().cloned().collect();
            prune::prune(&mut self.plan.graph, observed, &kept, &HashSet::new(), &[]);
            return Ok(());
        }
        let is_pending = is_undecided && !running::is_clearing(observed, record);

        let (group, settings) = (target.group(), adopted::settings(record, context.settings));
        let builder = Builder::new(&record.spec.lease, &group, &settings).with_gpus(target.gpus());
        let mut canaries = Canary::all(observed, record, context.settings, context.now);
        let Desired { objects, mut kept, removable, withheld } =
            desired::desired(&builder, target, (observed, record), &canaries, context);
        let prepulls = if is_pending { prepull::needed(&builder, target, observed, record) } else { Vec::new() };
        kept.extend(prepulls.iter().flat_map(|prepull| prepull.secret.iter().chain([&prepull.pod])).map(Object::key));
        kept.extend(jobs::lasting(observed, record));
        kept.extend(prune::delete_lost_routes(&mut self.plan.graph, observed, context, &withheld));

        let (foundation, rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(foundation::has);
        let (for_tls, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|object| object.kind.is_for_tls());
        let isolated = foundation::lay(&mut self.plan.graph, observed, foundation);
        let mut prerequisites = Prerequisites { isolated, ..Prerequisites::default() };
        prerequisites.pending_preflight = self.run_prepulls(prepulls, &prerequisites.isolated);
        if is_pending {
            JobRunner { observed, record, context, builder: &builder, graph: &mut self.plan.graph }
                .run_owed(target, &mut prerequisites)?;
        }
        if is_pending
            && prerequisites.pending_preflight.is_empty()
            && prerequisites.pending_provision.is_empty()
            && status.deployed.is_none()
        {
            // With nothing good to go back to, the newest revision that was applied stays.
            self.plan.fallback.clone_from(&target.choice);
        }
        self.apply_all(rest, &prerequisites);

        let (all_up, are_others_up) = self.await_services(target, &canaries, is_pending, &prerequisites);
        canaries.retain(|canary| canary.is_stored || prerequisites.pending_preflight.is_empty());
        let Self { plan, steps: written, awaited, .. } = self;
        CanaryDriver { observed, record, context, builder: &builder, plan, written, kept: &mut kept, awaited }
            .drive(&canaries, are_others_up)?;

        let done = self.plan.graph.ends();
        prune::prune(&mut self.plan.graph, observed, &kept, &removable, &done);
        // A failed revision that had nothing to go back to is still in place, and may yet come up.
        let in_place = is_active
            && status.state_of(wanted) == RevisionState::Failed
            && observed.revision(wanted).map(running::all_of).as_ref() == Some(&target.choice);
        if is_pending || (in_place && all_up) {
            let done = self.plan.graph.ends();
            self.plan.graph.add(Action::MarkRevision(wanted, RevisionState::Deployed), &done);
        }
        if is_pending && self.plan.graph.is_waiting() {
            // A service that the revision removes serves until the revision is deployed.
            let is_held_back =
                |name: &str| !prerequisites.pending_preflight.is_empty() || !target.choice.contains_key(name);
            suspension::start_stopped(&mut self.plan.graph, observed, record, &prerequisites.isolated, is_held_back);
        }
        // Last, so that no revision waits on cert-manager.
        self.apply_all(for_tls, &prerequisites);
        prune::tidy(&mut self.plan.graph, observed, record);
        self.plan.progressed = self.awaited.iter().filter_map(|awaited| awaited.progressed).max();
        let wake = deadlines::judge(&self.awaited, observed, record, context)?;
        self.plan.requeue_at = self.plan.requeue_at.into_iter().chain(wake).min();
        Ok(())
    }

    /// Whether all that the revision changes is up, and whether that holds for the services with no canary.
    fn await_services(
        &mut self,
        target: &Target<'a>,
        canaries: &[Canary<'a>],
        is_pending: bool,
        prerequisites: &Prerequisites,
    ) -> (bool, bool) {
        let (mut all_up, mut are_others_up) = (true, true);
        self.plan.ready = true;
        for (service, pinned) in &target.services {
            let canary = canaries.iter().find(|canary| canary.name() == service.name);
            let is_up = match canary {
                Some(canary) if canary.canary_status.stage < CanaryStage::Promoting => false,
                _ => self.await_service(
                    service,
                    pinned,
                    is_pending,
                    prerequisites.pending_preflight.is_empty()
                        && !prerequisites.pending_provision.contains_key(&service.name),
                ),
            };
            let is_done = is_up || !self.is_changed(service, pinned);
            (all_up, are_others_up) = (all_up && is_done, are_others_up && (is_done || canary.is_some()));
            self.plan.ready &= is_up
                || canary.is_some_and(|it| {
                    it.counts.stable_ready + it.counts.canary_ready
                        >= it.service.count.min(it.strategy.max_canary_pods.max(1))
                });
        }
        let (observed, status) = (self.observed, &self.record.status);
        if status.deployed.is_none() {
            // A service whose provision job failed is not in the target, and the lease is not whole without it.
            let wanted = observed.revision(self.record.spec.revision);
            self.plan.ready &= wanted.is_some_and(|wanted| wanted.templates.keys().eq(target.choice.keys()));
        } else if !prerequisites.pending_preflight.is_empty() || self.context.is_retry {
            // While a write is held back or refused, the pods that it would replace go on serving.
            self.plan.ready |= observed.are_serving(status.fallback.keys());
        }
        (all_up, are_others_up)
    }

    /// Adds what it takes to make `object` so, if anything.
    fn apply(&mut self, object: Object, after: &[OperationId]) -> Option<OperationId> {
        let key = object.key();
        let step = apply::need(object, self.observed, &self.node_ports).add_to(&mut self.plan.graph, after)?;
        self.steps.insert(key, step);
        Some(step)
    }

    /// The waits for the proofs that have not passed.
    fn run_prepulls(&mut self, prepulls: Vec<Prepull>, isolated: &[OperationId]) -> Vec<OperationId> {
        let mut waits = Vec::new();
        for Prepull { service, pod, secret } in prepulls {
            let live = self.observed.pods.get(&pod.name).map(|pod| &**pod);
            if live.is_some_and(|live| live.pulled) {
                continue;
            }
            let mut after = isolated.to_vec();
            after.extend(secret.and_then(|secret| self.apply(secret, isolated)));
            let wait = Action::AwaitReadiness(Kind::Pod, pod.name.clone());
            match live {
                None => after = vec![self.plan.graph.add(Action::Create(pod), &after)],
                Some(live) if live.has_ended && !live.deleting => {
                    let retry = later(live.created, PREPULL_RETRY);
                    if self.context.now >= retry {
                        self.plan.graph.add(operation::delete_pod(live), &[]);
                    } else {
                        self.plan.requeue_at = Some(retry);
                    }
                }
                Some(_) => {}
            }
            waits.push(self.plan.graph.add(wait, &after));
            let progressed = live.filter(|live| !live.has_ended).map(|live| live.progressed);
            self.awaited.push(Awaited { service, new_pods: live.into_iter().collect(), progressed });
        }
        waits
    }

    /// `objects` are in apply order.
    fn apply_all(
        &mut self,
        objects: Vec<Object>,
        Prerequisites { isolated, pending_preflight: proven, pending_provision: provisioned }: &Prerequisites,
    ) {
        let inside = [isolated.as_slice(), proven].concat();
        let mut before_pods: HashMap<String, Vec<OperationId>> = HashMap::new();
        for object in objects {
            let (service, kind) = (object.owner().unwrap_or_default().to_owned(), object.kind);
            let mut after = match kind {
                _ if kind.is_akash_resource() => proven.clone(),
                // Traffic must be able to leave a canary at any time.
                _ if (kind == Kind::Service || kind.is_route())
                    && self.record.status.rollouts.contains_key(&service) =>
                {
                    isolated.clone()
                }
                _ => inside.clone(),
            };
            after.extend(object.claim.as_ref().and_then(|claim| self.steps.get(claim)));
            if kind.is_workload() {
                after.extend(before_pods.get(&service).into_iter().flatten().chain(provisioned.get(&service)));
            }
            let step = self.apply(object, &after);
            // Pods do not need Services, but if one is refused, the old pods should still be there.
            before_pods.entry(service).or_default().extend(step.filter(|_| kind < Kind::Deployment));
        }
    }

    /// Whether the revision changes the service's pods. A sibling that was down before does not fail an update.
    fn is_changed(&self, service: &Service, pinned: &PinnedTemplate) -> bool {
        let Some(deployed) = self.record.status.deployed else { return true };
        // The pods may be those of any revision since, so going back to the deployed template is a change too.
        let since = self.record.spec.revisions.iter().map(|entry| entry.number).filter(|number| *number > deployed);
        since.chain([deployed]).any(|number| {
            let old = self.observed.revision(number).and_then(|revision| revision.service(&service.name));
            old.is_none_or(|(old, old_pinned)| old_pinned.digest != pinned.digest || old.count != service.count)
        })
    }

    /// Whether the service is up. If it is not, adds the wait for it and whatever gets it moving.
    fn await_service(
        &mut self,
        service: &Service,
        pinned: &PinnedTemplate,
        is_pending: bool,
        has_passed_preflight: bool,
    ) -> bool {
        let observed = self.observed;
        let key = (
            if service.is_stateful() { Kind::StatefulSet } else { Kind::Deployment },
            crate::builder::names::workload(service),
        );
        let applied = self.steps.get(&key).copied();
        let workload = observed.objects.get(&key).and_then(|live| live.workload.as_ref()).filter(|_| applied.is_none());
        let pods: Vec<&'a Pod> = observed
            .pods
            .values()
            .map(|pod| &**pod)
            .filter(|pod| pod.service.as_ref() == Some(&service.name) && !pod.is_canary)
            .collect();
        if workload.is_some_and(crate::observed::object::Workload::is_ready) {
            return true;
        }
        let is_awaited = is_pending && self.is_changed(service, pinned);
        let sent = observed.stored(self.record.spec.revision).map(|stored| stored.created).unwrap_or_default();
        let is_new = |pod: &Pod| pod.template == pinned.digest;
        let failed_before = |pod: &Pod| is_new(pod) && pod.created < sent && (pod.cannot_pull() || pod.is_crashing());
        if workload.is_some_and(|workload| workload.current) {
            // A StatefulSet can wait for ever on a broken pod, and a manifest sent again should not wait out a back-off.
            // An old pod goes only if it is broken and its replacement would not be.
            let new_is_sound =
                !pods.iter().any(|pod| pod.is_live() && is_new(pod) && (!pod.ready || pod.has_crashed_often()));
            let blocks = |pod: &Pod| {
                service.is_stateful() && new_is_sound && (!pod.started || pod.cannot_pull() || pod.is_crashing())
            };
            let stuck = |pod: &&&Pod| {
                pod.is_live() && !pod.ready && if is_new(pod) { is_awaited && failed_before(pod) } else { blocks(pod) }
            };
            for pod in pods.iter().filter(stuck) {
                self.plan.graph.add(operation::delete_pod(pod), &[]);
            }
        }
        if is_awaited {
            self.plan.graph.add(Action::AwaitReadiness(key.0, key.1), applied.as_slice());
        }
        if is_awaited && has_passed_preflight {
            let writes_now = (applied.is_some() && !self.context.is_retry).then_some(self.context.now);
            let progressed = pods.iter().filter(|pod| !pod.has_ended).map(|pod| pod.progressed).chain(writes_now).max();
            let new_pods = pods.into_iter().filter(|pod| pod.is_live() && is_new(pod) && !failed_before(pod)).collect();
            self.awaited.push(Awaited { service: service.name.clone(), new_pods, progressed });
        }
        false
    }
}
