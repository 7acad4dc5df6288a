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
    canary_steps::Driver,
    context::Context,
    deadlines::{self, Awaited},
    desired::{self, Desired},
    fault::{Fault, Reason},
    foundation,
    jobs::{self, Gates, Runner},
    node_ports,
    operation::{self, Action, Graph, Step},
    prepull::{self, Proof},
    prune,
    result::Plan,
    suspension,
};
use crate::{
    base::time::later,
    builder::{
        Builder, Object,
        object::{Key, Kind},
    },
    manifest::service::Service,
    observed::{
        lease::Observed,
        pod::Pod,
        running::{self, Choice, Target},
    },
    record::{
        canary::{Stage, Tracks},
        status::{NodePort, RevisionState},
        template::Pin,
        tenancy::{Record, Wanted},
    },
    rollout::canary::Canary,
};

/// A proof that its node turned away is tried again after this long.
const PROOF_RETRY: Duration = Duration::from_secs(10);

struct Planner<'a> {
    observed: &'a Observed,
    record: &'a Record,
    context: &'a Context<'a>,
    node_ports: Vec<NodePort>,
    plan: Plan,
    /// The step after which each object is as wanted, for those that are not yet.
    steps: HashMap<Key, Step>,
    awaited: Vec<Awaited<'a>>,
}

pub(crate) fn plan<'a>(
    observed: &'a Observed,
    record: &'a Record,
    target: &Target<'a>,
    fallback: Choice,
    context: &'a Context<'a>,
) -> Plan {
    let (status, wanted) = (&record.status, record.spec.revision);
    let recorded_ports = if context.node_ports_lost { &[] } else { status.node_ports.as_slice() };
    let mut planner = Planner {
        observed,
        record,
        context,
        node_ports: node_ports::known(observed, recorded_ports),
        plan: Plan { fallback: fallback.clone(), rollouts: Some(Tracks::new()), ..Plan::default() },
        steps: HashMap::new(),
        awaited: Vec::new(),
    };
    let Err(fault) = planner.converge(target) else { return planner.plan };
    let Plan { ready, progressed, .. } = planner.plan;
    let is_settled = matches!(fault.reason, Reason::Job | Reason::Analysis);
    let mut graph = Graph::default();
    graph.add(Action::MarkRevision(wanted, RevisionState::Failed), &[]);
    let (fallback, ready) = if is_settled { (fallback, status.is_ready()) } else { (planner.plan.fallback, ready) };
    Plan { graph, fault: Some(fault), fallback, ready, progressed, ..Plan::default() }
}

impl<'a> Planner<'a> {
    fn converge(&mut self, target: &Target<'a>) -> Result<(), Fault> {
        let (observed, record, context) = (self.observed, self.record, self.context);
        let (status, wanted, is_active) = (&record.status, record.spec.revision, record.spec.state == Wanted::Active);
        let is_undecided = is_active && status.state_of(wanted) == RevisionState::Pending;
        if target.services.is_empty() {
            foundation::keep(&mut self.plan.graph, observed, record, context);
            prune::surrender(&mut self.plan.graph, observed, context, &HashSet::new());
            let kept = observed.objects.keys().cloned().collect();
            prune::prune(&mut self.plan.graph, observed, &kept, &HashSet::new(), &[]);
            return Ok(());
        }
        let is_pending = is_undecided && !running::is_clearing(observed, record);

        let (group, settings) = (target.group(), adopted::settings(record, context.settings));
        let builder = Builder::new(&record.spec.lease, &group, &settings).with_gpus(target.cards());
        let mut canaries = Canary::all(observed, record, context.settings, context.now);
        let Desired { objects, mut kept, removable, withheld } =
            desired::desired(&builder, target, (observed, record), &canaries, context);
        let proofs = if is_pending { prepull::needed(&builder, target, observed, record) } else { Vec::new() };
        kept.extend(proofs.iter().flat_map(|proof| proof.secret.iter().chain([&proof.pod])).map(Object::key));
        kept.extend(jobs::lasting(observed, record));
        kept.extend(prune::surrender(&mut self.plan.graph, observed, context, &withheld));

        let (foundation, rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(foundation::has);
        let (for_tls, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|object| object.kind.is_for_tls());
        let isolated = foundation::lay(&mut self.plan.graph, observed, foundation);
        let mut gates = Gates { isolated, ..Gates::default() };
        gates.proven = self.prove(proofs, &gates.isolated);
        if is_pending {
            Runner { observed, record, context, builder: &builder, graph: &mut self.plan.graph }
                .run_owed(target, &mut gates)?;
        }
        if is_pending && gates.proven.is_empty() && gates.provisioned.is_empty() && status.deployed.is_none() {
            // With nothing good to go back to, the newest revision that was applied stays.
            self.plan.fallback.clone_from(&target.choice);
        }
        self.apply_all(rest, &gates);

        let (all_up, are_others_up) = self.track_all(target, &canaries, is_pending, &gates);
        canaries.retain(|canary| canary.is_stored || gates.proven.is_empty());
        let Self { plan, steps: written, awaited, .. } = self;
        Driver { observed, record, context, builder: &builder, plan, written, kept: &mut kept, awaited }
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
            let is_held_back = |name: &str| !gates.proven.is_empty() || !target.choice.contains_key(name);
            suspension::start_stopped(&mut self.plan.graph, observed, record, &gates.isolated, is_held_back);
        }
        // Last, so that no revision waits on cert-manager.
        self.apply_all(for_tls, &gates);
        prune::tidy(&mut self.plan.graph, observed, record);
        self.plan.progressed = self.awaited.iter().filter_map(|awaited| awaited.progressed).max();
        let wake = deadlines::judge(&self.awaited, observed, record, context)?;
        self.plan.wake = self.plan.wake.into_iter().chain(wake).min();
        Ok(())
    }

    /// Whether all that the revision changes is up, and whether that holds for the services with no canary.
    fn track_all(
        &mut self,
        target: &Target<'a>,
        canaries: &[Canary<'a>],
        is_pending: bool,
        gates: &Gates,
    ) -> (bool, bool) {
        let (mut all_up, mut are_others_up) = (true, true);
        self.plan.ready = true;
        for (service, pin) in &target.services {
            let canary = canaries.iter().find(|canary| canary.name() == service.name);
            let is_up = match canary {
                Some(canary) if canary.track.stage < Stage::Promoting => false,
                _ => self.track(
                    service,
                    pin,
                    is_pending,
                    gates.proven.is_empty() && !gates.provisioned.contains_key(&service.name),
                ),
            };
            let is_done = is_up || !self.is_changed(service, pin);
            (all_up, are_others_up) = (all_up && is_done, are_others_up && (is_done || canary.is_some()));
            self.plan.ready &= is_up
                || canary.is_some_and(|it| {
                    it.sight.own_ready + it.sight.canary_ready >= it.service.count.min(it.script.most.max(1))
                });
        }
        let (observed, status) = (self.observed, &self.record.status);
        if status.deployed.is_none() {
            // A service whose provision job failed is not in the target, and the lease is not whole without it.
            let wanted = observed.revision(self.record.spec.revision);
            self.plan.ready &= wanted.is_some_and(|wanted| wanted.pins.keys().eq(target.choice.keys()));
        } else if !gates.proven.is_empty() || self.context.is_retry {
            // While a write is held back or refused, the pods that it would replace go on serving.
            self.plan.ready |= observed.are_serving(status.fallback.keys());
        }
        (all_up, are_others_up)
    }

    /// Adds what it takes to make `object` so, if anything.
    fn apply(&mut self, object: Object, after: &[Step]) -> Option<Step> {
        let key = object.key();
        let step = apply::need(object, self.observed, &self.node_ports).add_to(&mut self.plan.graph, after)?;
        self.steps.insert(key, step);
        Some(step)
    }

    /// The waits for the proofs that have not passed.
    fn prove(&mut self, proofs: Vec<Proof>, isolated: &[Step]) -> Vec<Step> {
        let mut waits = Vec::new();
        for Proof { service, pod, secret } in proofs {
            let live = self.observed.pods.get(&pod.name).map(|pod| &**pod);
            if live.is_some_and(|live| live.pulled) {
                continue;
            }
            let mut after = isolated.to_vec();
            after.extend(secret.and_then(|secret| self.apply(secret, isolated)));
            let wait = Action::AwaitReadiness(Kind::Pod, pod.name.clone());
            match live {
                None => after = vec![self.plan.graph.add(Action::Create(pod), &after)],
                Some(live) if live.dead && !live.deleting => {
                    let retry = later(live.created, PROOF_RETRY);
                    if self.context.now >= retry {
                        self.plan.graph.add(operation::delete_pod(live), &[]);
                    } else {
                        self.plan.wake = Some(retry);
                    }
                }
                Some(_) => {}
            }
            waits.push(self.plan.graph.add(wait, &after));
            let progressed = live.filter(|live| !live.dead).map(|live| live.progressed);
            self.awaited.push(Awaited { service, new_pods: live.into_iter().collect(), progressed });
        }
        waits
    }

    /// `objects` are in apply order.
    fn apply_all(&mut self, objects: Vec<Object>, Gates { isolated, proven, provisioned }: &Gates) {
        let inside = [isolated.as_slice(), proven].concat();
        let mut before_pods: HashMap<String, Vec<Step>> = HashMap::new();
        for object in objects {
            let (service, kind) = (object.owner().unwrap_or_default().to_owned(), object.kind);
            let mut after = match kind {
                _ if kind.is_record() => proven.clone(),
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
    fn is_changed(&self, service: &Service, pin: &Pin) -> bool {
        let Some(deployed) = self.record.status.deployed else { return true };
        // The pods may be those of any revision since, so going back to the deployed template is a change too.
        let since = self.record.spec.revisions.iter().map(|entry| entry.number).filter(|number| *number > deployed);
        since.chain([deployed]).any(|number| {
            let old = self.observed.revision(number).and_then(|revision| revision.service(&service.name));
            old.is_none_or(|(old, old_pin)| old_pin.digest != pin.digest || old.count != service.count)
        })
    }

    /// Whether the service is up. If it is not, adds the wait for it and whatever gets it moving.
    fn track(&mut self, service: &Service, pin: &Pin, is_pending: bool, is_proven: bool) -> bool {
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
        let is_awaited = is_pending && self.is_changed(service, pin);
        let sent = observed.stored(self.record.spec.revision).map(|stored| stored.created).unwrap_or_default();
        let is_new = |pod: &Pod| pod.template == pin.digest;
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
        if is_awaited && is_proven {
            let writes_now = (applied.is_some() && !self.context.is_retry).then_some(self.context.now);
            let progressed = pods.iter().filter(|pod| !pod.dead).map(|pod| pod.progressed).chain(writes_now).max();
            let new_pods = pods.into_iter().filter(|pod| pod.is_live() && is_new(pod) && !failed_before(pod)).collect();
            self.awaited.push(Awaited { service: service.name.clone(), new_pods, progressed });
        }
        false
    }
}
