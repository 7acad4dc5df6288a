//! What it takes to bring one lease's pods to the settings.

use std::collections::BTreeSet;

use crate::{
    builder::resources::Footprint,
    capacity::lease_allocation,
    manifest::service::Service,
    observed::lease::Observed,
    record::{
        requests::Requests,
        revision::Revision,
        status::RevisionState,
        template::{PinnedTemplate, ShapingSettings},
        tenancy::DesiredState,
        tuning::TuningOptions,
    },
    resources::amounts::{Amounts, Resource},
    settings::Settings,
};

/// From the mildest. A lease's outcome is the last of its services'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LeaseOutcome {
    Unaffected,
    Resized,
    /// Some of the change needs new pods, which it gets at its next update.
    Waits,
    Restarted,
}

pub(crate) struct Effect<'a> {
    pub service: &'a Service,
    pub pinned: &'a PinnedTemplate,
    pub outcome: LeaseOutcome,
    /// Why it needs new pods.
    pub cause: Option<&'static str>,
    pub before: Amounts,
    /// With as much of the change as it gets.
    pub after: Amounts,
}

impl Effect<'_> {
    pub fn moves(&self) -> bool {
        self.outcome == LeaseOutcome::Restarted || self.before != self.after
    }
}

/// The settings to bring leases to, and by what means.
pub(crate) struct TuningGoal<'a> {
    pub settings: &'a Settings,
    pub means: TuningOptions,
    shaping: ShapingSettings,
}

impl<'a> TuningGoal<'a> {
    pub fn new(settings: &'a Settings, means: TuningOptions) -> Self {
        Self { settings, means, shaping: ShapingSettings::of(settings) }
    }

    /// On the services that room is kept for.
    pub fn effects<'o>(&self, observed: &'o Observed) -> Vec<Effect<'o>> {
        self.effects_on(observed, lease_allocation::services(observed))
    }

    /// Those, and on the other side of an update in progress, whose pods run too.
    pub fn all_effects<'o>(&self, observed: &'o Observed) -> Vec<Effect<'o>> {
        let mut services = lease_allocation::services(observed);
        let updating = observed.readable_record().filter(|record| {
            record.spec.state == DesiredState::Active
                && record.status.state_of(record.spec.revision) == RevisionState::Pending
        });
        if let Some(record) = updating {
            let old = record.status.fallback.iter();
            let old = old.filter_map(|(name, number)| observed.revision(*number)?.service(name));
            let new = observed.revision(record.spec.revision).into_iter().flat_map(Revision::services);
            let listed: BTreeSet<_> = services.iter().map(|(_, pinned)| &pinned.digest).collect();
            services.extend(old.chain(new).filter(|(_, pinned)| !listed.contains(&pinned.digest)));
        }
        self.effects_on(observed, services)
    }

    fn effects_on<'o>(
        &self,
        observed: &'o Observed,
        services: Vec<(&'o Service, &'o PinnedTemplate)>,
    ) -> Vec<Effect<'o>> {
        let Some(record) = observed.readable_record() else { return Vec::new() };
        // A lease that is in the middle of something else is never restarted.
        let is_settled = record.spec.state == DesiredState::Active
            && record.status.state_of(record.spec.revision) == RevisionState::Deployed;
        let settled = observed.revision(record.spec.revision).filter(|_| is_settled);
        let effect = |(service, pinned): (&'o Service, &'o PinnedTemplate)| {
            let shape = lease_allocation::shape(&record.spec, service, pinned);
            let (before, wanted) =
                (shape.requests, shape.requests.committed(Footprint::of(&service.resources, &self.settings.commit)));
            let (now, then) = (Requests::of(before), Requests::of(wanted));
            let blockers = [
                (!now.can_become(then, Requests::of(shape.limits)), "its pods would change QoS class"),
                (now != then && !self.means.can_resize, "this cluster cannot resize pods"),
            ];
            let blocker = blockers.into_iter().find(|(holds, _)| *holds).map(|(_, cause)| cause);
            let storage = (before.get(Resource::Storage) != wanted.get(Resource::Storage))
                .then_some("ephemeral storage cannot be resized");
            let restartable = settled.filter(|_| self.means.allow_restarts);
            let outdated = || {
                restartable.filter(|revision| {
                    pinned.is_outdated(&revision.lease, revision.group(), service, self.settings, &self.shaping)
                })
            };
            let cause = blocker.or(storage).or_else(|| outdated().map(|_| "other settings have changed"));
            let in_place = if blocker.is_some() { before } else { then.over(before) };
            let (outcome, after) = match cause {
                Some(_) if restartable.is_some() => (LeaseOutcome::Restarted, wanted),
                Some(_) => (LeaseOutcome::Waits, in_place),
                None => (if now == then { LeaseOutcome::Unaffected } else { LeaseOutcome::Resized }, in_place),
            };
            Effect { service, pinned, outcome, cause, before, after }
        };
        services.into_iter().map(effect).collect()
    }

    pub fn moves(&self, observed: &Observed) -> bool {
        self.tightens(observed) || self.all_effects(observed).iter().any(Effect::moves)
    }

    pub fn tightens(&self, observed: &Observed) -> bool {
        let adopted = observed.readable_record().and_then(|record| record.spec.adopted.as_ref());
        self.means.tighten_policies && adopted.is_some_and(|adopted| !adopted.tightened)
    }
}
