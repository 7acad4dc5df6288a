//! Finds room and GPUs for a new revision, or refuses it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::change::RecordChange;
use crate::{
    base::{diagnostic::Diagnostic, rejection::Rejection},
    builder::hardware::GroupHardware,
    capacity::{
        allocation::Allocation,
        demand::{self, Demand, is_same_size},
        fit::{Outlook, ProjectedCluster, Requester, Shortfall},
        lease_allocation,
        ledger::Ledger,
        successors::Replacement,
        undeliverable,
    },
    lease::LeaseNamespace,
    manifest::service::{Service, ServiceName},
    observed::lease::Observed,
    record::{
        reservation::GpuChoices,
        revision::Revision,
        template::{PinnedTemplate, Rendering},
        tenancy::TenancySpec,
    },
    resources::amounts::Amounts,
    settings::Settings,
};

/// The most shortfalls that a refusal lists.
const MAX_SHOWN_SHORTFALLS: usize = 5;

/// The refusal of something that does not fit, with a line for each of the first `shortfalls`.
pub(crate) fn no_room(shortfalls: &[Shortfall]) -> Rejection {
    let lines = shortfalls.iter().take(MAX_SHOWN_SHORTFALLS).map(|shortfall| format!("no room: {shortfall}"));
    Rejection::NoRoom(lines.collect::<Vec<_>>().join("\n"))
}

fn refuse_if_short(shortfalls: &[Shortfall]) -> Result<(), Rejection> {
    if shortfalls.is_empty() { Ok(()) } else { Err(no_room(shortfalls)) }
}

/// Judges one lease's new revision against the cluster's capacity.
pub(crate) struct Admission<'a> {
    pub observed: &'a Observed,
    pub ledger: &'a Ledger,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

/// The room that a lease has already, as its own allocation or as its order's reservation.
struct Entitlement {
    demand: Demand,
    gpus: GpuChoices,
    /// The requests of a pod, by service, for the services that have a pod template.
    requests: BTreeMap<ServiceName, Amounts>,
}

impl Entitlement {
    /// The name of the service whose place `service` takes: its namesake, or else one of its resource unit, or any of
    /// its size.
    fn predecessor(&self, service: &Service) -> Option<&ServiceName> {
        let alike = self.demand.services.iter().filter(|old| is_same_size(old, service));
        alike
            .min_by_key(|old| (old.name != service.name, old.resources.id != service.resources.id))
            .map(|old| &old.name)
    }
}

/// A revision under admission, whose new templates may still be rendered again.
pub(super) struct CandidateRevision<'a> {
    pub revision: Revision,
    pub demand: Demand,
    /// How each new template is rendered, by service.
    renderings: BTreeMap<ServiceName, Rendering>,
    settings: &'a Settings,
}

impl CandidateRevision<'_> {
    /// Lets `edit` change how each new template is rendered, and renders those again that it has changed.
    fn render_again(&mut self, edit: impl Fn(&Service, &mut Rendering)) {
        let revision = &mut self.revision;
        for service in &self.demand.services {
            let Some(rendering) = self.renderings.get_mut(&service.name) else { continue };
            let before = rendering.clone();
            edit(service, rendering);
            if *rendering != before {
                let pinned = PinnedTemplate::new(&revision.lease, revision.group(), service, self.settings, rendering);
                revision.templates.insert(service.name.clone(), pinned);
            }
        }
    }

    /// Gives each new template the GPU of its predecessor.
    fn inherit_gpus(&mut self, entitlement: &Entitlement) {
        self.render_again(|service, rendering| {
            rendering.gpu = entitlement.predecessor(service).and_then(|name| entitlement.gpus.get(name)).cloned();
        });
    }

    /// Puts the new templates on `hardware`.
    pub fn move_to(&mut self, hardware: &GroupHardware) {
        self.demand.hardware = hardware.clone();
        self.render_again(|_, rendering| rendering.hardware = hardware.clone());
    }

    /// The services that have GPUs and a new template.
    fn services_needing_gpus(&self) -> impl Iterator<Item = &Service> {
        let services = self.demand.services.iter();
        services.filter(|service| service.resources.gpu.units > 0 && self.renderings.contains_key(&service.name))
    }
}

impl Admission<'_> {
    /// Completes the templates of `change`'s revision, and gives the lease's allocation with it. `None` if `change` has
    /// no revision.
    pub fn admit(&self, change: &mut RecordChange) -> Result<Option<Allocation>, Rejection> {
        let Some(encoded) = &change.revision else { return Ok(None) };
        let revision = encoded.content.clone();
        let mut candidate = CandidateRevision {
            demand: Demand {
                ordered: change.ordered.clone(),
                ..Demand::of_group(&revision.lease, revision.group(), self.settings)
            },
            revision,
            renderings: change.rendered.clone(),
            settings: self.settings,
        };
        let entitlements = self.entitlements(&change.spec);
        let entitlement = entitlements.iter().find(|has| candidate.demand.is_within(&has.demand));
        if let Some(entitlement) = entitlement {
            candidate.inherit_gpus(entitlement);
        }
        if candidate.demand.needs_group_hardware() {
            self.choose_hardware(&mut candidate, change);
            self.check_kata_classes(&candidate.revision)?;
        }
        if let Some(entitlement) = entitlement {
            // Never refused: what the tenant has paid for stays theirs.
            self.inherit_requests(&mut candidate, entitlement, &change.spec);
        } else if self.settings.capacity.admission {
            self.choose_gpus(&mut candidate, &change.spec);
            refuse_if_short(&self.shortfalls_for(Outlook::Sale, &change.spec, &candidate.revision))?;
        }

        let CandidateRevision { revision, renderings, .. } = candidate;
        self.allow(change, &revision)?;
        let allocation = self.allocation(&change.spec, &revision);
        change.warnings.extend(self.warnings(&change.spec, &revision, &allocation));
        if renderings != change.rendered {
            change.replace_revision(revision, self.settings);
        }
        Ok(Some(allocation))
    }

    /// What may keep an admitted `revision` from running: a supply that is not known, or a node that its pods have lost.
    fn warnings(&self, spec: &TenancySpec, revision: &Revision, allocation: &Allocation) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        for shortfall in undeliverable::shortfalls(self.ledger, self.settings, allocation) {
            warnings.push(Diagnostic::warning(
                shortfall.to_string(),
                "ask the provider, whose `leasehold doctor` has the fix",
            ));
        }
        let all_services: Vec<_> = revision.services().collect();
        let services: Vec<_> = revision
            .services()
            .filter(|(service, pinned)| self.observed.has_other_template(&service.name, pinned))
            .collect();
        let replacement =
            Replacement { observed: self.observed, spec, services: &services, all_services: &all_services };
        if let Some(shortfall) = replacement.shortfall(self.ledger, self.settings, self.now) {
            warnings.push(Diagnostic::warning(
                format!("the update will wait, and stop no pod, as a new one would have no node: {shortfall}"),
                "it goes on by itself once the provider has room",
            ));
        }
        warnings
    }

    /// Gives each new template the requests of its predecessor, if today's do not fit.
    fn inherit_requests(&self, candidate: &mut CandidateRevision<'_>, entitlement: &Entitlement, spec: &TenancySpec) {
        // The levels may have been lowered since, and the new pods must not be left with no node.
        if !self.shortfalls(spec, &candidate.revision).is_empty() {
            candidate.render_again(|service, rendering| {
                rendering.requests =
                    entitlement.predecessor(service).and_then(|name| entitlement.requests.get(name)).copied();
            });
        }
    }

    /// Gives each new template that needs one a GPU model that the cluster has free.
    fn choose_gpus(&self, candidate: &mut CandidateRevision<'_>, spec: &TenancySpec) {
        if candidate.services_needing_gpus().next().is_none() {
            return;
        }
        let allocation = self.allocation(spec, &candidate.revision);
        let gpus = self
            .projected(Outlook::Sale, spec, &allocation)
            .choose_gpus(&candidate.demand, candidate.services_needing_gpus());
        candidate.render_again(|service, rendering| rendering.gpu = gpus.get(&service.name).cloned());
    }

    /// Refuses a revision that does not fit. One that the operator asks for is of no use if its pods find no node.
    pub fn require_room(&self, spec: &TenancySpec, revision: &Revision) -> Result<(), Rejection> {
        self.check_kata_classes(revision)?;
        refuse_if_short(&self.shortfalls(spec, revision))
    }

    /// The room that the lease has already: first its own allocation, and then its order's reservation.
    fn entitlements(&self, spec: &TenancySpec) -> Vec<Entitlement> {
        let mut entitlements = Vec::new();
        if let Some(record) = self.observed.readable_record() {
            entitlements.push(self.own_entitlement(&record.spec));
        }
        if let Some(reservation) = self.ledger.reservation(&spec.lease.order().to_string(), self.now) {
            entitlements.push(Entitlement {
                demand: reservation.demand.clone(),
                gpus: reservation.spec.gpus.clone(),
                requests: BTreeMap::new(),
            });
        }
        entitlements
    }

    /// The room that the lease has under its `recorded` spec.
    fn own_entitlement(&self, recorded: &TenancySpec) -> Entitlement {
        let mut services = Vec::new();
        let mut gpus = GpuChoices::new();
        let mut requests = BTreeMap::new();
        for (service, pinned) in lease_allocation::services(self.observed) {
            services.push(service.clone());
            if let Some(gpu) = &pinned.gpu {
                gpus.insert(service.name.clone(), gpu.clone());
            }
            requests.insert(service.name.clone(), lease_allocation::shape(recorded, service, pinned).requests);
        }
        let (node_ports, ips) = demand::endpoints(&recorded.lease, services.iter(), self.settings);
        Entitlement { demand: Demand { services, node_ports, ips, ..Demand::default() }, gpus, requests }
    }

    /// The room that the lease takes once it has `spec`, which wants `revision`.
    pub fn allocation(&self, spec: &TenancySpec, revision: &Revision) -> Allocation {
        let services: Vec<_> = revision.services().collect();
        let claims = self.ledger.claims_of(&LeaseNamespace::of(&spec.lease));
        lease_allocation::with_spec(self.observed, Some(spec), &services, claims, self.settings)
    }

    /// The cluster as this lease finds it, if it asks for `allocation`.
    fn projected(&self, outlook: Outlook<'_>, spec: &TenancySpec, allocation: &Allocation) -> ProjectedCluster<'_> {
        let requester = Requester {
            namespace: Some(&LeaseNamespace::of(&spec.lease)),
            order: allocation.order.as_deref(),
            allocation: Some(allocation),
        };
        ProjectedCluster::with_outlook(self.ledger, self.settings, self.now, requester, outlook)
    }

    /// What the cluster lacks for a `revision` of a lease that is sold already. A busy node does not stand in its way.
    pub(super) fn shortfalls(&self, spec: &TenancySpec, revision: &Revision) -> Vec<Shortfall> {
        self.shortfalls_for(Outlook::Sold, spec, revision)
    }

    /// What [`Self::shortfalls`] gives with admission on. No autoscaler adds a node to a fabric or one with a TEE.
    pub(super) fn shortfalls_on_todays_nodes(&self, spec: &TenancySpec, revision: &Revision) -> Vec<Shortfall> {
        self.fit(Outlook::Sold, spec, revision)
    }

    /// What the cluster lacks for `revision`. With admission turned off, it lacks nothing.
    fn shortfalls_for(&self, outlook: Outlook<'_>, spec: &TenancySpec, revision: &Revision) -> Vec<Shortfall> {
        if self.settings.capacity.admission { self.fit(outlook, spec, revision) } else { Vec::new() }
    }

    /// Fits `revision` into the cluster as it is, and gives what that lacks.
    fn fit(&self, outlook: Outlook<'_>, spec: &TenancySpec, revision: &Revision) -> Vec<Shortfall> {
        let allocation = self.allocation(spec, revision);
        self.projected(outlook, spec, &allocation).shortfalls(&allocation)
    }
}
