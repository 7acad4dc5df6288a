//! Finds room and cards for a new revision, or refuses it.

use jiff::Timestamp;

use super::change::Change;
use crate::{
    base::rejection::Rejection,
    capacity::{
        allocation::Holding,
        demand::{self, Ask, is_same_size},
        fit::{Asker, Outlook, Shortfall},
        lease_allocation,
        ledger::Ledger,
    },
    manifest::service::Service,
    observed::lease::Observed,
    record::{
        reservation::Cards,
        revision::Revision,
        template::{Pin, Rendering},
        tenancy::Spec,
    },
    resources::amounts::Amounts,
    settings::Settings,
};

const SHOWN_SHORTFALLS: usize = 5;

pub(crate) struct Gate<'a> {
    pub observed: &'a Observed,
    pub ledger: &'a Ledger,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

/// What the lease or its order's reservation has already.
struct Held {
    ask: Ask,
    cards: Cards,
    /// By service, for those that have a pod template.
    requests: std::collections::BTreeMap<String, Amounts>,
}

impl Held {
    /// The one whose place `service` takes: its namesake, or else one of its resource unit, or any of its size.
    fn predecessor(&self, service: &Service) -> Option<&str> {
        let alike = self.ask.services.iter().filter(|held| is_same_size(held, service));
        alike
            .min_by_key(|held| (held.name != service.name, held.resources.id != service.resources.id))
            .map(|held| held.name.as_str())
    }
}

pub(crate) fn no_room(shortfalls: &[Shortfall]) -> Rejection {
    let lines = shortfalls.iter().take(SHOWN_SHORTFALLS).map(|shortfall| format!("no room: {shortfall}"));
    Rejection::NoRoom(lines.collect::<Vec<_>>().join("\n"))
}

impl Gate<'_> {
    /// Completes the templates of `change`'s revision, and gives what the lease will hold.
    pub fn admit(&self, change: &mut Change) -> Result<Option<Holding>, Rejection> {
        let Some(mut revision) = change.revision.as_ref().map(|encoded| encoded.content.clone()) else {
            return Ok(None);
        };
        let ask = Ask::of_group(&revision.lease, revision.group(), self.settings);
        let mut renderings = change.rendered.clone();
        let mut render = |revision: &mut Revision, edit: &dyn Fn(&Service, &mut Rendering)| {
            for service in &ask.services {
                let Some(rendering) = renderings.get_mut(&service.name) else { continue };
                let before = rendering.clone();
                edit(service, rendering);
                if *rendering != before {
                    let pin = Pin::new(&revision.lease, revision.group(), service, self.settings, rendering);
                    revision.pins.insert(service.name.clone(), pin);
                }
            }
        };
        let is_checked = self.settings.capacity.admission;
        match self.held(&change.spec).into_iter().find(|held| ask.is_within(&held.ask)) {
            // Never refused: what the tenant has paid for stays theirs.
            Some(held) => {
                render(&mut revision, &|service, rendering| {
                    rendering.card = held.predecessor(service).and_then(|name| held.cards.get(name)).cloned();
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
                    ask.services.iter().filter(|s| s.resources.gpu.units > 0 && change.rendered.contains_key(&s.name))
                };
                if choosing().next().is_some() {
                    let holding = self.holding(&change.spec, &revision);
                    let cards = self.outlook(&change.spec, &holding).choose_cards(choosing());
                    render(&mut revision, &|service, rendering| rendering.card = cards.get(&service.name).cloned());
                }
                self.require_room(&change.spec, &revision)?;
            }
            None => {}
        }
        self.allow(change, &revision)?;
        let holding = self.holding(&change.spec, &revision);
        if renderings != change.rendered {
            change.replace_revision(revision, self.settings);
        }
        Ok(Some(holding))
    }

    /// For a revision that the operator asks for, which is of no use if its pods find no node.
    pub fn require_room(&self, spec: &Spec, revision: &Revision) -> Result<(), Rejection> {
        let shortfalls = if self.settings.capacity.admission { self.shortfalls(spec, revision) } else { Vec::new() };
        if shortfalls.is_empty() { Ok(()) } else { Err(no_room(&shortfalls)) }
    }

    fn held(&self, spec: &Spec) -> Vec<Held> {
        let own = self.observed.readable_record().map(|record| {
            let services = lease_allocation::services(self.observed);
            let (node_ports, ips) =
                demand::endpoints(&spec.lease, services.iter().map(|(service, _)| *service), self.settings);
            let named = || services.iter().map(|(service, pin)| (service.name.clone(), *service, *pin));
            Held {
                ask: Ask { services: named().map(|(_, service, _)| service.clone()).collect(), node_ports, ips },
                cards: named().filter_map(|(name, _, pin)| Some((name, pin.gpu.clone()?))).collect(),
                requests: named()
                    .map(|(name, service, pin)| (name, lease_allocation::shape(&record.spec, service, pin).requests))
                    .collect(),
            }
        });
        let reserved = self.ledger.reservation(&spec.lease.order().to_string(), self.now);
        let reserved =
            reserved.map(|kept| Held { ask: kept.ask.clone(), cards: kept.spec.cards.clone(), requests: [].into() });
        own.into_iter().chain(reserved).collect()
    }

    pub fn holding(&self, spec: &Spec, revision: &Revision) -> Holding {
        let (services, claims) =
            (revision.services().collect::<Vec<_>>(), self.ledger.claims_of(&spec.lease.namespace()));
        lease_allocation::with(self.observed, Some(spec), &services, claims, self.settings)
    }

    fn outlook(&self, spec: &Spec, holding: &Holding) -> Outlook<'_> {
        let asker =
            Asker { namespace: Some(&spec.lease.namespace()), order: holding.order.as_deref(), holding: Some(holding) };
        Outlook::new(self.ledger, self.settings, self.now, asker)
    }

    pub(crate) fn shortfalls(&self, spec: &Spec, revision: &Revision) -> Vec<Shortfall> {
        let holding = self.holding(spec, revision);
        self.outlook(spec, &holding).shortfalls(&holding)
    }
}
