//! Finds out which of a lease's services are up, waits for those that an update changes, and replaces pods that are stuck.

use jiff::Timestamp;

use super::{draft::DraftPlan, mode::LeaseMode};
use crate::{
    builder::{names, object::Kind},
    manifest::service::Service,
    observed::{object::Workload, pod::Pod},
    plan::{
        deadlines::{self, Awaited},
        operation::{Action, Existing},
        recreate,
    },
    record::{canary::CanaryStage, template::PinnedTemplate},
    rollout::canary::Canary,
};

/// How far the services that the wanted revision changes have come.
#[derive(Clone, Copy)]
pub(super) struct Readiness {
    /// Every one of them is up.
    pub are_all_up: bool,
    /// Every one of them that has no canary is up.
    pub are_all_without_canary_up: bool,
}

/// Adds the waits for the services that are not up, and sets whether the lease is ready.
pub(super) fn await_services(draft: &mut DraftPlan<'_>, canaries: &[Canary<'_>]) -> Readiness {
    let target = draft.target;
    let mut readiness = Readiness { are_all_up: true, are_all_without_canary_up: true };
    let mut are_all_serving = true;
    for (service, pinned) in &target.services {
        let canary = canaries.iter().find(|canary| canary.name() == &service.name);
        // Until its canary is promoted, a service's stable workload has the old template.
        let is_before_promotion = canary.is_some_and(|canary| canary.status.stage < CanaryStage::Promoting);
        let is_up = if is_before_promotion { false } else { await_service(draft, service, pinned) };
        if is_up {
            continue;
        }
        if is_changed(draft, service, pinned) {
            readiness.are_all_up = false;
            if canary.is_none() {
                readiness.are_all_without_canary_up = false;
            }
        }
        if !canary.is_some_and(Canary::is_serving) {
            are_all_serving = false;
        }
    }
    draft.plan.ready = is_lease_ready(draft, are_all_serving);
    readiness
}

/// Whether the lease counts as ready, given whether all of the target's services are serving.
fn is_lease_ready(draft: &DraftPlan<'_>, are_all_serving: bool) -> bool {
    let DraftPlan { observed, record, context, target, .. } = *draft;
    if record.status.deployed.is_none() {
        // A service whose provision job failed is not in the target, and the lease is not whole without it.
        let wanted = observed.revision(record.spec.revision);
        are_all_serving && wanted.is_some_and(|wanted| wanted.templates.keys().eq(target.choice.keys()))
    } else if !draft.prerequisites.pending_node.is_empty() {
        observed.are_serving(target.choice.keys())
    } else if !draft.prerequisites.has_passed_preflight() || context.is_retry {
        // While a write is held back or refused, the pods that it would replace go on serving.
        are_all_serving || observed.are_serving(record.status.fallback.keys())
    } else {
        are_all_serving
    }
}

/// Whether the revision changes the service's pods. A sibling that was down before does not fail an update.
pub(super) fn is_changed(draft: &DraftPlan<'_>, service: &Service, pinned: &PinnedTemplate) -> bool {
    let Some(deployed) = draft.record.status.deployed else { return true };
    // The pods may be those of any revision since, so going back to the deployed template is a change too. A pod that is
    // stranded with that template shows that those revisions were held back.
    let is_stranded =
        |pod: &Pod| pod.has_stable_name && pod.template == pinned.id && draft.observed.is_on_lost_node(pod);
    let is_untouched = draft.observed.pods_of(&service.name).any(is_stranded);
    let numbers = draft.record.spec.revisions.iter().map(|entry| entry.number);
    let since = numbers.filter(|number| *number > deployed && !is_untouched);
    since.chain([deployed]).any(|number| {
        let old = draft.observed.revision(number).and_then(|revision| revision.service(&service.name));
        old.is_none_or(|(old, old_pinned)| old_pinned.id != pinned.id || old.count != service.count)
    })
}

/// Says whether the service is up. If it is not, adds the wait for it and whatever gets it moving.
fn await_service(draft: &mut DraftPlan<'_>, service: &Service, pinned: &PinnedTemplate) -> bool {
    let DraftPlan { observed, record, context, .. } = *draft;
    let kind = if service.is_stateful() { Kind::StatefulSet } else { Kind::Deployment };
    let name = names::workload(service);
    let key = (kind, name.clone());
    let write = draft.writes.get(&key).copied();
    // The status of a workload says nothing about the spec that this plan is about to give it.
    let workload = match write {
        Some(_) => None,
        None => observed.objects.get(&key).and_then(|live| live.workload.as_ref()),
    };
    if workload.is_some_and(Workload::is_ready) && !recreate::is_stopping(service, pinned, observed, context.settings) {
        return true;
    }

    let pods = StablePods {
        all: observed.pods_of(&service.name).filter(|pod| pod.is_stable()).collect(),
        pinned,
        sent_at: deadlines::revision_sent_at(observed, record),
    };
    let is_awaited = draft.mode == LeaseMode::Updating && is_changed(draft, service, pinned);
    if workload.is_some_and(|workload| workload.is_current) {
        for pod in pods.stuck(service, is_awaited) {
            draft.plan.graph.add(Action::delete(Existing::pod(pod)), &[]);
        }
    }
    if !is_awaited {
        return false;
    }

    draft.plan.graph.add(Action::AwaitReadiness { kind, name }, write.as_slice());
    if !draft.prerequisites.holds_back(&service.name) {
        let mut progressed = pods.last_progress();
        if write.is_some() && !context.is_retry {
            progressed = progressed.max(Some(context.now));
        }
        draft.awaited.push(Awaited { service: service.name.clone(), new_pods: pods.to_judge(), progressed });
    }
    false
}

/// The pods of a service's stable workload.
struct StablePods<'a, 'p> {
    all: Vec<&'a Pod>,
    /// The template that they should have.
    pinned: &'p PinnedTemplate,
    /// When the wanted revision was sent.
    sent_at: Timestamp,
}

impl<'a> StablePods<'a, '_> {
    /// Whether `pod` has the template that it should have.
    fn has_wanted_template(&self, pod: &Pod) -> bool {
        pod.template == self.pinned.id
    }

    /// Whether `pod` is a broken one that an earlier revision with the same template left behind.
    fn failed_before(&self, pod: &Pod) -> bool {
        self.has_wanted_template(pod) && pod.created < self.sent_at && (pod.cannot_pull() || pod.is_crashing())
    }

    /// The pods that must be deleted for the workload to get further. `is_awaited` is whether an update waits for it.
    fn stuck(&self, service: &Service, is_awaited: bool) -> Vec<&'a Pod> {
        let live_pods = || self.all.iter().copied().filter(|pod| pod.is_live());
        let is_new_template_sound =
            !live_pods().any(|pod| self.has_wanted_template(pod) && (!pod.ready || pod.has_crashed_often()));
        let is_stuck = |pod: &Pod| {
            if self.has_wanted_template(pod) {
                // A manifest that is sent again should not wait out a back-off.
                is_awaited && self.failed_before(pod)
            } else {
                // A StatefulSet can wait for ever on a broken old pod. That goes only if its replacement would be sound.
                let is_broken = !pod.started || pod.cannot_pull() || pod.is_crashing();
                service.is_stateful() && is_broken && is_new_template_sound
            }
        };
        live_pods().filter(|pod| !pod.ready && is_stuck(pod)).collect()
    }

    /// The pods whose failure is the wanted revision's.
    fn to_judge(&self) -> Vec<&'a Pod> {
        self.all
            .iter()
            .copied()
            .filter(|pod| pod.is_live() && self.has_wanted_template(pod) && !self.failed_before(pod))
            .collect()
    }

    /// The last time that any of the pods got further.
    fn last_progress(&self) -> Option<Timestamp> {
        self.all.iter().filter(|pod| !pod.has_ended).map(|pod| pod.progressed).max()
    }
}
