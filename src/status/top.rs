//! What leases have leased, what they really use and what they pay, summed by lease, by owner or by node.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    base::{diagnostic::quote, rejection::Rejection},
    capacity::lease_allocation,
    lease::{LeaseId, LeaseNamespace},
    manifest::{
        money::{Coin, Coins, Decimal},
        resources::Resources,
    },
    observed::{lease::Observed, pod::Pod},
    resources::amounts::{Amounts, Resource, bounded},
    usage::sample::Sample,
};

/// What tenants may use.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Leased {
    pub millicores: i64,
    pub memory_bytes: i64,
    /// The ephemeral and the persistent storage.
    pub storage_bytes: i64,
    pub gpus: i64,
    pub gpu_models: BTreeSet<String>,
}

impl Leased {
    /// What all replicas of the lease may use, whether or not they run.
    pub fn of_lease(observed: &Observed) -> Self {
        let mut leased = Self::default();
        for (service, _) in lease_allocation::services(observed) {
            leased.add_replicas(&service.resources, service.count);
        }
        for pod in observed.pods.values() {
            leased.add_gpu_models(pod, observed);
        }
        leased
    }

    fn add_replicas(&mut self, resources: &Resources, count: u32) {
        let add = |sum: &mut i64, each: u64| *sum = sum.saturating_add(bounded(each.saturating_mul(count.into())));
        add(&mut self.millicores, resources.cpu.units);
        add(&mut self.memory_bytes, resources.memory.size);
        add(&mut self.gpus, resources.gpu.units);
        for volume in &resources.storage {
            add(if volume.is_ram() { &mut self.memory_bytes } else { &mut self.storage_bytes }, volume.size);
        }
    }

    /// Adds the models on the node of `pod`, if the pod has GPUs.
    fn add_gpu_models(&mut self, pod: &Pod, observed: &Observed) {
        let has_gpus =
            Resource::ALL.into_iter().any(|resource| resource.is_gpu() && pod.usage.limits.get(resource) > 0);
        if has_gpus && let Some(node) = observed.traits_of_node(pod) {
            self.gpu_models.extend(node.gpus.iter().map(|gpu| gpu.model.clone()));
        }
    }

    fn add(&mut self, other: &Self) {
        self.millicores = self.millicores.saturating_add(other.millicores);
        self.memory_bytes = self.memory_bytes.saturating_add(other.memory_bytes);
        self.storage_bytes = self.storage_bytes.saturating_add(other.storage_bytes);
        self.gpus = self.gpus.saturating_add(other.gpus);
        self.gpu_models.extend(other.gpu_models.iter().cloned());
    }
}

/// The figures of one lease, one owner or one node.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Tally {
    pub leases: u32,
    pub pods: u32,
    pub leased: Leased,
    /// What is in use, or `None` if no pod was measured.
    pub used: Option<Amounts>,
    /// The price per block.
    pub price: Coins,
}

impl Tally {
    fn add_pod(&mut self, used: Option<Amounts>) {
        self.pods += 1;
        self.add_use(used);
    }

    fn add_use(&mut self, used: Option<Amounts>) {
        if let Some(used) = used {
            *self.used.get_or_insert_default() += used;
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.leases += other.leases;
        self.pods += other.pods;
        self.leased.add(&other.leased);
        self.add_use(other.used);
        other.price.each().for_each(|coin| self.price.add(&coin));
    }
}

/// One open lease, with all that is known of it.
pub(crate) struct TalliedLease<'a> {
    pub id: &'a LeaseId,
    pub namespace: &'a LeaseNamespace,
    pub observed: &'a Observed,
    pub price: Option<&'a Coin>,
    pub sample: &'a Sample,
}

impl TalliedLease<'_> {
    /// The lease's pods that have a node, each with that node's name.
    fn placed_pods(&self) -> impl Iterator<Item = (&str, &Pod)> {
        self.observed.pods.values().filter_map(|pod| Some((pod.usage.node.as_deref()?, &**pod)))
    }

    pub fn whole(&self) -> Tally {
        let price = self.price.cloned().into_iter().collect();
        let mut tally = Tally { leases: 1, leased: Leased::of_lease(self.observed), price, ..Tally::default() };
        for (_, pod) in self.placed_pods() {
            tally.add_pod(self.sample.used_by(self.namespace, pod));
        }
        tally
    }

    /// The lease's part on each node. The price is shared evenly among its pods.
    fn by_node(&self) -> BTreeMap<&str, Tally> {
        let mut nodes = BTreeMap::<&str, Tally>::new();
        for (node, pod) in self.placed_pods() {
            let tally = nodes.entry(node).or_insert_with(|| Tally { leases: 1, ..Tally::default() });
            tally.add_pod(self.sample.used_by(self.namespace, pod));
            tally.leased.add_gpu_models(pod, self.observed);
            if let Some((service, _)) = self.observed.origin_of(pod) {
                tally.leased.add_replicas(&service.resources, 1);
            }
        }
        if let Some(price) = self.price {
            let pods = self.placed_pods().count() as u128;
            for tally in nodes.values_mut() {
                let share = price.amount.times(tally.pods).0.checked_div(pods).unwrap_or(0);
                tally.price.add(&Coin::new(Decimal(share), &price.denom));
            }
        }
        nodes
    }
}

/// What one row of `top` stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grouping {
    Lease,
    Owner,
    Node,
}

impl Grouping {
    /// Reads its name. An empty one stands for leases.
    pub fn parse(text: &str) -> Result<Self, Rejection> {
        match text {
            "" | "lease" => Ok(Self::Lease),
            "owner" => Ok(Self::Owner),
            "node" => Ok(Self::Node),
            _ => Err(Rejection::Invalid(format!("the rows are by lease, owner or node, not by {}", quote(text)))),
        }
    }
}

/// The figure that the rows are sorted by, the largest first.
#[derive(Clone, Copy)]
pub(crate) struct SortKey(fn(&Tally) -> i128);

impl SortKey {
    /// Reads its name. An empty one stands for the CPU in use.
    pub fn parse(text: &str) -> Result<Self, Rejection> {
        Ok(match text {
            "" | "cpu" => Self(|tally| tally.used.map_or(-1, |used| used.get(Resource::Cpu)).into()),
            "memory" => Self(|tally| tally.used.map_or(-1, |used| used.get(Resource::Memory)).into()),
            "leased-cpu" => Self(|tally| tally.leased.millicores.into()),
            "leased-memory" => Self(|tally| tally.leased.memory_bytes.into()),
            "storage" => Self(|tally| tally.leased.storage_bytes.into()),
            "gpu" => Self(|tally| tally.leased.gpus.into()),
            "income" => Self(|tally| tally.price.rank().0.try_into().unwrap_or(i128::MAX)),
            "name" => Self(|_| 0),
            _ => {
                return Err(Rejection::Invalid(format!(
                    "sort by cpu, memory, leased-cpu, leased-memory, storage, gpu, income or name, not by {}",
                    quote(text)
                )));
            }
        })
    }
}

/// Rows that leases are added to one by one.
pub(crate) struct Top {
    grouping: Grouping,
    rows: BTreeMap<String, Tally>,
    /// The sum of all leases that were added.
    pub total: Tally,
}

impl Top {
    pub fn new(grouping: Grouping) -> Self {
        Self { grouping, rows: BTreeMap::new(), total: Tally::default() }
    }

    /// Adds a lease. With `only_node`, only its part on that node counts.
    pub fn add(&mut self, lease: &TalliedLease<'_>, only_node: Option<&str>) {
        let tally = match only_node {
            Some(node) => lease.by_node().remove(node).unwrap_or_default(),
            None => lease.whole(),
        };
        self.total.add(&tally);
        let mut add_to = |name: String, tally: &Tally| self.rows.entry(name).or_default().add(tally);
        match (self.grouping, only_node) {
            (Grouping::Lease, _) => add_to(lease.id.to_string(), &tally),
            (Grouping::Owner, _) => add_to(lease.id.owner().to_string(), &tally),
            (Grouping::Node, Some(node)) => add_to(node.into(), &tally),
            (Grouping::Node, None) => {
                let nodes = lease.by_node();
                // A lease with no pod, such as a suspended one, still pays.
                if nodes.is_empty() {
                    add_to(String::new(), &tally);
                }
                for (node, part) in nodes {
                    add_to(node.into(), &part);
                }
            }
        }
    }

    /// The rows with their names, the largest first, and equal ones by name.
    pub fn into_sorted(self, key: SortKey) -> Vec<(String, Tally)> {
        let mut rows: Vec<_> = self.rows.into_iter().collect();
        rows.sort_by_cached_key(|(_, tally)| Reverse(key.0(tally)));
        rows
    }
}
