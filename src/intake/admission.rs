//! Finds room and cards for a new revision, or refuses it.

use jiff::Timestamp;

use super::change::RecordChange;
use crate::{
    base::rejection::Rejection,
    capacity::{
        allocation::Allocation,
        demand::{self, Demand, is_same_size},
        fit::{ProjectedCluster, Requester, Shortfall},
        lease_allocation,
        ledger::Ledger,
    },
    manifest::service::Service,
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

const SHOWN_SHORTFALLS: usize = 5;

pub(crate) struct Admission<'a> {
    pub observed: &'a Observed,
    pub ledger: &'a Ledger,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

/// What the lease or its order's reservation has already.
struct Held {
    demand: Demand,
    gpus: GpuChoices,
    /// By service, for those that have a pod template.
    requests: std::collections::BTreeMap<String, Amounts>,
}

impl Held {
    /// The one whose place `service` takes: its namesake, or else one of its resource unit, or any of its size.
    fn predecessor(&self, service: &Service) -> Option<&str> {
        let alike = self.demand.services.iter().filter(|held| is_same_size(held, service));
        alike
            .min_by_key(|held| (held.name != service.name, held.resources.id != service.resources.id))
            .map(|held| held.name.as_str())
    }
}

pub(crate) fn no_room(shortfalls: &[Shortfall]) -> Rejection {
    let lines = shortfalls.iter().take(SHOWN_SHORTFALLS).map(|shortfall| format!("no room: {shortfall}"));
    Rejection::NoRoom(lines.collect::<Vec<_>>().join("\n"))
}

impl Admission<'_> {
    /// Completes the templates of `change`'s revision, and gives what the lease will hold.
    pub fn admit(&self, change: &mut RecordChange) -> Result<Option<Allocation>, Rejection> {
        let Some(mut revision) = change.revision.as_ref().map(|encoded| encoded.content.clone()) else {
            return Ok(None);
        };
        let demand = Demand::of_group(&revision.lease, revision.group(), self.settings);
        let mut renderings = change.rendered.clone();
        let mut render = |revision: &mut Revision, edit: &dyn Fn(&Service, &mut Rendering)| {
            for service in &demand.services {
                let Some(rendering) = renderings.get_mut(&service.name) else { continue };
                let before = rendering.clone();
                edit(service, rendering);
                if *rendering != before {
                    let pinned =
                        PinnedTemplate::new(&revision.lease, revision.group(), service, self.settings, rendering);
                    revision.templates.insert(service.name.clone(), pinned);
                }
            }
        };
        let is_checked = self.settings.capacity.admission;
        match self.held(&change.spec).into_iter().find(|held| demand.is_within(&held.demand)) {
            // Never refused: what the tenant has paid for stays theirs.
            Some(held) => {
                render(&mut revision, &|service, rendering| {
                    rendering.gpu = held.predecessor(service).and_then(|name| held.gpus.get(name)).cloned();
                });
                // The levels may have been lowered since, and the new pods must not be left with no node.
                if is_checked && !self.shortfalls(&change.spec, &revision).is_empty() {
                    render(&mut revision, &|service, rendering| {
                        rendering.requests =
                            held.predecessor(service).and_then(|name| held.requests.get(name)).copied();
                    });
                }
            }
            None if is_checked => {
                let choosing = || {
                    demand
                        .services
                        .iter()
                        .filter(|s| s.resources.gpu.units > 0 && change.rendered.contains_key(&s.name))
                };
                if choosing().next().is_some() {
                    let allocation = self.allocation(&change.spec, &revision);
                    let gpus = self.projected(&change.spec, &allocation).choose_gpus(choosing());
                    render(&mut revision, &|service, rendering| rendering.gpu = gpus.get(&service.name).cloned());
                }
                self.require_room(&change.spec, &revision)?;
            }
            None => {}
        }
        self.allow(change, &revision)?;
        let allocation = self.allocation(&change.spec, &revision);
        if renderings != change.rendered {
            change.replace_revision(revision, self.settings);
        }
        Ok(Some(allocation))
    }

    /// For a revision that the operator asks for, which is of no use if its pods find no node.
    pub fn require_room(&self, spec: &TenancySpec, revision: &Revision) -> Result<(), Rejection> {
        let shortfalls = if self.settings.capacity.admission { self.shortfalls(spec, revision) } else { Vec::new() };
        if shortfalls.is_empty() { Ok(()) } else { Err(no_room(&shortfalls)) }
    }

    fn held(&self, spec: &TenancySpec) -> Vec<Held> {
        let own = self.observed.readable_record().map(|record| {
            let services = lease_allocation::services(self.observed);
            let (node_ports, ips) =
                demand::endpoints(&spec.lease, services.iter().map(|(service, _)| *service), self.settings);
            let named = || services.iter().map(|(service, pinned)| (service.name.clone(), *service, *pinned));
            Held {
                demand: Demand { services: named().map(|(_, service, _)| service.clone()).collect(), node_ports, ips },
                gpus: named().filter_map(|(name, _, pinned)| Some((name, pinned.gpu.clone()?))).collect(),
                requests: named()
                    .map(|(name, service, pinned)| {
                        (name, lease_allocation::shape(&record.spec, service, pinned).requests)
                    })
                    .collect(),
            }
        });
        let reserved = self.ledger.reservation(&spec.lease.order().to_string(), self.now);
        let reserved = reserved.map(|kept| Held {
            demand: kept.demand.clone(),
            gpus: kept.spec.cards.clone(),
            requests: [].into(),
        });
        own.into_iter().chain(reserved).collect()
    }

    pub fn allocation(&self, spec: &TenancySpec, revision: &Revision) -> Allocation {
        let (services, claims) =
            (revision.services().collect::<Vec<_>>(), self.ledger.claims_of(&spec.lease.namespace()));
        lease_allocation::with(self.observed, Some(spec), &services, claims, self.settings)
    }

    fn projected(&self, spec: &TenancySpec, allocation: &Allocation) -> ProjectedCluster<'_> {
        let requester = Requester {
            namespace: Some(&spec.lease.namespace()),
            order: allocation.order.as_deref(),
            allocation: Some(allocation),
        };
        ProjectedCluster::new(self.ledger, self.settings, self.now, requester)
    }

    pub(crate) fn shortfalls(&self, spec: &TenancySpec, revision: &Revision) -> Vec<Shortfall> {
        let allocation = self.allocation(spec, revision);
        self.projected(spec, &allocation).shortfalls(&allocation)
    }
}
