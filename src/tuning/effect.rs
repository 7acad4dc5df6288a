//! What it takes to bring one lease's pods to new settings: a resize in place, new pods, or nothing.

use std::collections::BTreeSet;

use super::leases::{is_settled, is_updating};
use crate::{
    builder::resources::Footprint,
    capacity::lease_allocation,
    manifest::service::Service,
    observed::lease::Observed,
    record::{
        requests::Requests,
        revision::Revision,
        template::{PinnedTemplate, ShapingSettings},
        tenancy::LeaseRecord,
        tuning::TuningOptions,
    },
    resources::{
        amounts::{Amounts, Resource},
        shape::Shape,
    },
    settings::Settings,
};

/// What a change does to a service's pods, from the mildest on. A lease's outcome is the greatest of its services'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LeaseOutcome {
    Unaffected,
    /// The pods get their new requests in place.
    Resized,
    /// Some of the change needs new pods, which the service gets at its next update.
    Waits,
    /// The pods are replaced, as the operator has allowed.
    Restarted,
}

/// What a change does to the pods of one service.
pub(super) struct ServiceEffect<'a> {
    pub service: &'a Service,
    pub pinned: &'a PinnedTemplate,
    pub outcome: LeaseOutcome,
    /// Why the service needs new pods, if it does.
    pub restart_cause: Option<&'static str>,
    /// A pod's requests before the change.
    pub before: Amounts,
    /// A pod's requests with as much of the change as it gets.
    pub after: Amounts,
}

impl ServiceEffect<'_> {
    /// Whether the service's pods are resized or replaced.
    pub fn changes_pods(&self) -> bool {
        self.outcome == LeaseOutcome::Restarted || self.before != self.after
    }
}

/// The settings to bring leases to, and what may be done to get them there.
pub(crate) struct TuningGoal<'a> {
    pub settings: &'a Settings,
    options: TuningOptions,
    /// The part of `settings` that shapes pod templates, worked out once for all leases.
    shaping: ShapingSettings,
}

impl<'a> TuningGoal<'a> {
    pub fn new(settings: &'a Settings, options: TuningOptions) -> Self {
        Self { settings, options, shaping: ShapingSettings::of(settings) }
    }

    /// Whether the goal changes the lease's pods or its network policies.
    pub(super) fn changes(&self, observed: &Observed) -> bool {
        self.tightens_policies(observed) || self.all_effects(observed).iter().any(ServiceEffect::changes_pods)
    }

    /// Whether the lease is an adopted one that is to get our network policies.
    pub(super) fn tightens_policies(&self, observed: &Observed) -> bool {
        let adopted = observed.readable_record().and_then(|record| record.spec.adopted.as_ref());
        self.options.tighten_policies && adopted.is_some_and(|adopted| !adopted.tightened)
    }

    /// The effects on the services that room is kept for.
    pub(super) fn allocated_effects<'o>(&self, observed: &'o Observed) -> Vec<ServiceEffect<'o>> {
        self.effects_on(observed, lease_allocation::services(observed))
    }

    /// The effects on the services that room is kept for, and on both sides of an update in progress: both have pods.
    pub(super) fn all_effects<'o>(&self, observed: &'o Observed) -> Vec<ServiceEffect<'o>> {
        let mut services = lease_allocation::services(observed);
        if let Some(record) = observed.readable_record()
            && is_updating(record)
        {
            let old =
                record.status.fallback.iter().filter_map(|(name, number)| observed.revision(*number)?.service(name));
            let new = observed.revision(record.spec.revision).into_iter().flat_map(Revision::services);
            let listed: BTreeSet<_> = services.iter().map(|(_, pinned)| &pinned.id).collect();
            services.extend(old.chain(new).filter(|(_, pinned)| !listed.contains(&pinned.id)));
        }
        self.effects_on(observed, services)
    }

    fn effects_on<'o>(
        &self,
        observed: &'o Observed,
        services: Vec<(&'o Service, &'o PinnedTemplate)>,
    ) -> Vec<ServiceEffect<'o>> {
        let Some(record) = observed.readable_record() else { return Vec::new() };
        // A lease that is in the middle of something else is never restarted.
        let may_restart = self.options.allow_restarts && is_settled(record);
        let restartable = if may_restart { observed.revision(record.spec.revision) } else { None };
        services.into_iter().map(|(service, pinned)| self.effect_on(record, restartable, service, pinned)).collect()
    }

    /// The effect on one service. `restartable` is the lease's revision, if its pods may be replaced.
    fn effect_on<'o>(
        &self,
        record: &LeaseRecord,
        restartable: Option<&Revision>,
        service: &'o Service,
        pinned: &'o PinnedTemplate,
    ) -> ServiceEffect<'o> {
        let shape = lease_allocation::shape(&record.spec, service, pinned);
        let before = shape.requests;
        let wanted =
            before.committed(Footprint::of_pod(&service.resources, &self.settings.commit, shape.needs.sidecar));
        let old_requests = Requests::of(before);
        let new_requests = Requests::of(wanted);

        let resize_blocker = self.resize_blocker(old_requests, new_requests, &shape);
        let restart_cause = if resize_blocker.is_some() {
            resize_blocker
        } else if before.get(Resource::EphemeralStorage) != wanted.get(Resource::EphemeralStorage) {
            Some("ephemeral storage cannot be resized")
        } else if restartable.is_some_and(|revision| self.is_outdated(revision, service, pinned)) {
            // This comes last, because it may have to render the template again.
            Some("other settings have changed")
        } else {
            None
        };

        let in_place = if resize_blocker.is_some() { before } else { new_requests.over(before) };
        let (outcome, after) = match restart_cause {
            Some(_) if restartable.is_some() => (LeaseOutcome::Restarted, wanted),
            Some(_) => (LeaseOutcome::Waits, in_place),
            None if old_requests == new_requests => (LeaseOutcome::Unaffected, in_place),
            None => (LeaseOutcome::Resized, in_place),
        };
        ServiceEffect { service, pinned, outcome, restart_cause, before, after }
    }

    /// Why a running pod of this `shape` cannot go from the `old` requests to the `new`, if it cannot.
    fn resize_blocker(&self, old: Requests, new: Requests, shape: &Shape) -> Option<&'static str> {
        if old != new && shape.needs.kata_class().is_some() {
            Some("a confidential VM cannot be resized")
        } else if !old.can_become(new, Requests::of(shape.limits)) {
            Some("its pods would change QoS class")
        } else if old != new && !self.options.can_resize {
            Some("this cluster cannot resize pods")
        } else {
            None
        }
    }

    /// Whether the goal's settings would give the service another pod template than `pinned`.
    fn is_outdated(&self, revision: &Revision, service: &Service, pinned: &PinnedTemplate) -> bool {
        pinned.is_outdated(&revision.lease, revision.group(), service, self.settings, &self.shaping)
    }
}
