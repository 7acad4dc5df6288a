//! Does it fit, on which cards, and how many times?

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    allocation::{Allocation, Batch},
    contention::{self, Entrant},
    demand::Demand,
    ledger::{Ledger, tally},
    room::{Placer, Room},
    shortfall,
    supply::Supply,
};
use crate::{
    builder::{GpuChoice, placement::alternatives},
    manifest::service::Service,
    record::reservation::GpuChoices,
    resources::{
        amounts::{Amounts, bounded},
        shape::Shape,
    },
    settings::Settings,
};

pub(crate) use crate::capacity::shortfall::Shortfall;

/// Up to this many replicas of other leases are tried as rivals for the same nodes. More are taken to come first.
const MAX_COMPETING_REPLICAS: i64 = 64;
pub(crate) const MAX_COPIES: u32 = 100_000;

/// Whose room does not count as taken, since it is the one that asks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requester<'a> {
    pub namespace: Option<&'a str>,
    pub order: Option<&'a str>,
    /// What the lease would hold. Its pods that are no replicas of that make way.
    pub allocation: Option<&'a Allocation>,
}

/// A countable resource of the whole cluster.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct CountedResource {
    /// `None` if it is not known, and so not checked.
    pub size: Option<i64>,
    pub others: i64,
    pub leased: i64,
    pub reserved: i64,
}

impl CountedResource {
    pub fn free(&self) -> Option<i64> {
        self.size.map(|size| size - self.others - self.leased - self.reserved)
    }
}

/// The cluster once everything that was admitted or reserved has its node.
pub(crate) struct ProjectedCluster<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) settings: &'a Settings,
    /// With only the pods that are on nodes now.
    pub(super) present: Room<'a>,
    pub(super) room: Room<'a>,
    /// Largest first.
    pub(super) coming: Vec<(Shape, i64)>,
    /// How many of them find no room.
    pub unplaced: i64,
    /// The requests of those that no node could hold.
    pub(super) homeless: Amounts,
    pub(super) node_ports: CountedResource,
    pub(super) ips: CountedResource,
    ip_keys: BTreeMap<String, i64>,
}

/// Cards are the scarcest, and a pod with more needs has fewer nodes.
fn difficulty(shape: &Shape) -> impl Ord + use<> {
    use crate::resources::amounts::Resource;
    let gpus: i64 = Resource::ALL.into_iter().filter(|r| r.is_gpu()).map(|r| shape.requests.get(r)).sum();
    std::cmp::Reverse((gpus, shape.needs.terms.first().map(Vec::len), shape.requests))
}

impl<'a> ProjectedCluster<'a> {
    pub fn new(ledger: &'a Ledger, settings: &'a Settings, now: Timestamp, requester: Requester<'_>) -> Self {
        let (mut present, mut coming, mut ip_keys) =
            (Room::new(ledger, settings), ledger.waiting.clone(), ledger.ips.clone());
        let (mut node_ports, mut ips) = pools(ledger, settings);
        let mut count = |allocation: &Allocation, sign: i64| {
            allocation.waiting.iter().for_each(|batch| tally(&mut coming, &batch.shape, i64::from(batch.count) * sign));
            allocation.ips.iter().for_each(|key| tally(&mut ip_keys, key, sign));
            node_ports.leased += allocation.node_ports * sign;
        };
        let mut promised = ledger.assumed();
        promised.retain(|namespace, _| Some(*namespace) != requester.namespace);
        promised
            .keys()
            .copied()
            .chain(requester.namespace)
            .filter_map(|own| ledger.allocation(own))
            .for_each(|held| count(held, -1));
        for allocation in promised.values() {
            count(allocation, 1);
        }
        ips.leased = bounded(ip_keys.len());

        let mut orders: BTreeSet<&str> =
            promised.values().filter_map(|h| h.order.as_deref()).chain(requester.order).collect();
        for kept in
            ledger.reservations().filter(|kept| ledger.is_in_force(kept, now) && orders.insert(&kept.spec.order))
        {
            kept.batches(&settings.commit).for_each(|batch| tally(&mut coming, &batch.shape, batch.count.into()));
            node_ports.reserved += kept.demand.node_ports;
            ips.reserved += bounded(kept.demand.ips.len());
        }
        for pod in
            requester.allocation.iter().flat_map(|allocation| &allocation.pods).filter(|pod| pod.replica_of.is_none())
        {
            present.node_mut(&pod.node).into_iter().for_each(|site| site.free += pod.requests);
        }
        present.even_out_shares();

        let mut coming: Vec<_> = coming.into_iter().collect();
        coming.sort_by_key(|(shape, _)| difficulty(shape));
        let (mut room, mut homeless) = (present.clone(), Amounts::default());
        let left: Vec<i64> = coming.iter().map(|(shape, count)| room.place(shape, *count, false)).collect();
        for ((shape, _), left) in coming.iter().zip(&left).filter(|(_, left)| **left > 0) {
            homeless += shape.requests.times(room.overdraw(shape, *left));
        }
        Self {
            ledger,
            settings,
            present,
            room,
            coming,
            unplaced: left.iter().sum(),
            homeless,
            node_ports,
            ips,
            ip_keys,
        }
    }

    /// The cards that a new lease would get, and what keeps it out.
    pub fn fit(&self, demand: &Demand) -> (GpuChoices, Vec<Shortfall>) {
        let gpus = self.choose_gpus(demand.services.iter());
        let shortfalls = self.shortfalls(&demand.allocation(&gpus, self.settings));
        (gpus, shortfalls)
    }

    /// A card for each of `services` that asks for GPUs: the kind with the most room, an exact model before `*`.
    pub fn choose_gpus<'s>(&self, services: impl Iterator<Item = &'s Service>) -> GpuChoices {
        let mut wanting: Vec<_> =
            services.filter(|s| s.resources.gpu.units > 0).map(|s| (s, self.candidates(s))).collect();
        // Those with the least choice go first.
        wanting.sort_by_key(|(service, gpus)| (gpus.len(), std::cmp::Reverse(service.resources.gpu.units)));
        let (mut room, mut chosen) = (self.room.clone(), GpuChoices::new());
        for (service, gpus) in wanting {
            let count = service.count.into();
            let judged = gpus.into_iter().rev().map(|(is_exact, gpu)| {
                let shape = Shape::of(service, Some(&gpu), self.settings);
                let (slots, exists) =
                    (room.slots_for(&shape), room.nodes.iter().any(|site| shape.needs.is_met_by(site.node)));
                ((slots >= count, exists, is_exact, gpu.model != "*", slots), gpu, shape)
            });
            if let Some((_, gpu, shape)) = judged.max_by_key(|(merit, ..)| *merit) {
                room.place(&shape, count, true);
                chosen.insert(service.name.clone(), gpu);
            }
        }
        chosen
    }

    /// The tenant's alternatives, and for a `*` each model that the cluster has. True for those it named.
    fn candidates(&self, service: &Service) -> Vec<(bool, GpuChoice)> {
        let named = alternatives(service);
        let takes_any = |gpu: &&GpuChoice| named.iter().any(|any| any.model == "*" && any.vendor == gpu.vendor);
        let there: BTreeSet<&GpuChoice> =
            self.room.nodes.iter().flat_map(|site| &site.node.gpus).filter(takes_any).collect();
        let there: Vec<_> = there.into_iter().map(|gpu| (false, gpu.clone())).collect();
        named.into_iter().map(|gpu| (gpu.model != "*", gpu)).chain(there).collect()
    }

    /// What keeps `wanted` out; empty if it fits.
    pub fn shortfalls(&self, wanted: &Allocation) -> Vec<Shortfall> {
        let pools = self.pool_needs(wanted).into_iter().filter_map(|(name, needed, pool)| {
            pool.free().filter(|free| needed > 0 && needed > *free).map(|free| Shortfall::of_pool(name, needed, free))
        });
        let mut found: Vec<Shortfall> = pools.collect();
        let mut batches: Vec<&Batch> = wanted.waiting.iter().collect();
        batches.sort_by_key(|batch| difficulty(&batch.shape));
        let failed = place_all(self.room.clone(), &batches).err();
        let failed = failed.or_else(|| self.displacement(&batches).map(|shortfall| vec![shortfall]));
        found.extend(failed.unwrap_or_else(|| self.contention(&batches)));
        found
    }

    fn contention(&self, batches: &[&Batch]) -> Vec<Shortfall> {
        if batches.is_empty() {
            return Vec::new();
        }
        let is_few = self.coming.iter().map(|(_, count)| count).sum::<i64>() <= MAX_COMPETING_REPLICAS;
        let rivals = self.coming.iter().filter(|_| is_few);
        let own =
            batches.iter().map(|batch| Entrant { shape: &batch.shape, count: batch.count.into(), own: Some(batch) });
        let mut entrants: Vec<_> =
            own.chain(rivals.map(|(shape, count)| Entrant { shape, count: *count, own: None })).collect();
        entrants.sort_by_key(|entrant| difficulty(entrant.shape));
        contention::shortfalls(if is_few { &self.present } else { &self.room }, &entrants)
    }

    fn pool_needs(&self, wanted: &Allocation) -> [(&'static str, i64, CountedResource); 2] {
        let new_ips = wanted.ips.iter().filter(|key| !self.ip_keys.contains_key(*key)).count();
        [
            (crate::capacity::inventory::NODE_PORTS, wanted.node_ports, self.node_ports),
            (crate::capacity::inventory::LEASED_IPS, bounded(new_ips), self.ips),
        ]
    }

    /// Its pods may reach the scheduler before those that room is kept for, and must leave them enough.
    fn displacement(&self, batches: &[&Batch]) -> Option<Shortfall> {
        if self.coming.is_empty() || batches.is_empty() {
            return None;
        }
        let mut room = place_all(self.present.clone(), batches).ok()?;
        let unplaced: i64 = self.coming.iter().map(|(shape, count)| room.place(shape, *count, false)).sum();
        (unplaced > self.unplaced).then(|| Shortfall::displacing(unplaced - self.unplaced))
    }

    /// How many leases like `demand` could be added, up to [`MAX_COPIES`]. Each may get another of its GPU alternatives.
    pub fn copies(&self, demand: &Demand) -> u32 {
        if !self.fit(demand).1.is_empty() {
            return 0;
        }
        let mut wanted = demand.allocation(&GpuChoices::new(), self.settings);
        wanted.waiting.sort_by_key(|batch| difficulty(&batch.shape));
        let pools = [(wanted.node_ports, self.node_ports), (bounded(wanted.ips.len()), self.ips)];
        let max = pools
            .into_iter()
            .filter_map(|(needed, pool)| pool.free()?.checked_div(needed))
            .fold(MAX_COPIES.into(), i64::min);
        let mut room = self.room.clone();
        let mut placers: Vec<_> =
            wanted.waiting.iter().map(|b| (b.count, Placer::new(&room, &b.shape, false))).collect();
        let mut add_one = || placers.iter_mut().all(|(count, placer)| (0..*count).all(|_| placer.place_one(&mut room)));
        (0..max).take_while(|_| add_one()).count().try_into().unwrap_or(MAX_COPIES)
    }
}

fn place_all<'a>(mut room: Room<'a>, order: &[&Batch]) -> Result<Room<'a>, Vec<Shortfall>> {
    for batch in order {
        let unplaced = room.place(&batch.shape, batch.count.into(), true);
        if unplaced > 0 {
            return Err(shortfall::explain(&room, batch, unplaced));
        }
    }
    Ok(room)
}

/// The node ports and the leased IPs.
fn pools(ledger: &Ledger, settings: &Settings) -> (CountedResource, CountedResource) {
    let named = crate::builder::service::address_pool(settings);
    let pools =
        ledger.listed.values().filter_map(|supply| if let Supply::Pool(pool) = &**supply { Some(pool) } else { None });
    let (ours, theirs): (Vec<_>, Vec<_>) =
        pools.partition(|pool| named.map_or(pool.is_automatic, |name| pool.name == name));
    let services =
        || ledger.listed.values().filter_map(|supply| if let Supply::Service(s) = &**supply { Some(s) } else { None });
    let taken =
        services().flat_map(|service| &service.addresses).filter(|ip| ours.iter().any(|pool| pool.contains(**ip)));
    let range = settings.network.node_ports;
    let node_ports = CountedResource {
        size: Some(i64::from(range.last) - i64::from(range.first) + 1),
        others: services().map(|service| service.node_ports).sum(),
        leased: ledger.node_ports,
        reserved: 0,
    };
    let seen = (!ours.is_empty() || !theirs.is_empty()).then(|| ours.iter().map(|pool| pool.size).sum());
    let size = settings.capacity.leased_ips.map(bounded).or(seen);
    (
        node_ports,
        CountedResource { size, others: bounded(taken.collect::<BTreeSet<_>>().len()), ..CountedResource::default() },
    )
}
