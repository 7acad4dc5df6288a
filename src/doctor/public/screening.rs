//! Decides whether Console would offer a provider for a group, by the rules of its provider-inventory service.
//!
//! Console puts the replicas on the first nodes that have room for what they lease. It knows neither the commit levels
//! nor the scheduler, so its answer can differ from admission's.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use crate::{
    base::{
        diagnostic::{counted, quote},
        time::show_duration,
    },
    builder::{GpuChoice, GpuVendor},
    chain::wire::akash::{inventory::v1 as inventory, provider::v1::Status},
    manifest::{
        group_spec::{GroupSpec, Requirements, ResourceUnit},
        resources::{Attribute, Endpoint, Resources, Volume},
    },
    market::facts::ProviderProfile,
    resources::amounts::{Unit, bounded, quantity},
};

/// The auditor that Console's web app asks for in every screening, whatever an SDL's `signedBy` says.
const CONSOLE_AUDITOR: &str = "akash1365yvmc4s7awdyj3n2sav7xfx76adc6dnmlx63";
/// The most nodes whose reasons are shown.
const MAX_SHOWN_NODES: usize = 3;

/// Why Console does not offer the provider.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum ScreenedOut {
    #[error("the record on chain lacks the attribute {} with the value {}", quote(&.0.key), quote(&.0.value))]
    Attribute(Attribute),
    #[error("Console offers only providers that the auditor {CONSOLE_AUDITOR} has signed for")]
    NotAudited,
    #[error("it asks for a reclamation window of {}, and the provider gives {}", show_duration(*.asked), show_duration(*.given))]
    ReclamationWindow { asked: Duration, given: Duration },
    #[error("it asks for {}, and the provider has {free} free", counted(.asked, "leased IP"))]
    LeasedIps { asked: i64, free: i64 },
    #[error("it asks for {} of the storage class {}, and {} is free", Unit::Bytes.show(*.asked), quote(.class), Unit::Bytes.show(*.free))]
    Storage { class: String, asked: i64, free: i64 },
    /// `obstacles` say what each node lacks.
    #[error("no node takes replica {replica} of {count}: {}", .obstacles.join("; "))]
    NoNode { replica: u32, count: u32, obstacles: Vec<String> },
}

impl ScreenedOut {
    /// What the operator can do to be offered.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Attribute(_) => "add it to provider-attributes if it is true, and run `leasehold provider publish`",
            Self::NotAudited => "ask that auditor to sign the provider's attributes",
            Self::ReclamationWindow { .. } => "set reclamation-window",
            Self::LeasedIps { .. } => "add addresses to MetalLB's pool, and check leased-ip-count",
            Self::Storage { .. } => {
                "`leasehold capacity` shows each class; one of unknown size needs storage-class-size"
            }
            Self::NoNode { .. } => "`leasehold capacity` shows the nodes' room, and `leasehold doctor` their labels",
        }
    }
}

/// What a status says is free.
#[derive(Default)]
pub(super) struct Offer<'a> {
    nodes: Vec<NodeOffer<'a>>,
    /// The free bytes of each storage class.
    storage: BTreeMap<&'a str, i64>,
    leased_ips: i64,
}

/// What is free on one node.
struct NodeOffer<'a> {
    name: &'a str,
    free: Replica,
    gpus: &'a [inventory::GpuInfo],
    storage_classes: &'a [String],
}

/// The amounts that one replica takes of a node: CPU in millicores, whole GPUs, and the rest in bytes.
#[derive(Clone, Copy, Default)]
struct Replica {
    cpu: i64,
    memory: i64,
    gpus: i64,
    disk: i64,
}

impl Replica {
    fn of(resources: &Resources) -> Self {
        let size_of = |is_counted: fn(&Volume) -> bool| {
            let volumes = resources.storage.iter().filter(|volume| is_counted(volume));
            volumes.map(|volume| bounded(volume.size)).fold(0, i64::saturating_add)
        };
        Self {
            cpu: bounded(resources.cpu.units),
            memory: bounded(resources.memory.size).saturating_add(size_of(Volume::is_ram)),
            gpus: bounded(resources.gpu.units),
            disk: size_of(Volume::is_ephemeral),
        }
    }
}

/// What is left of a resource, times `factor`.
fn free(pair: Option<&inventory::ResourcePair>, factor: u128) -> i64 {
    let read = |amount: &Option<inventory::Quantity>| quantity(&amount.as_ref()?.string, factor);
    pair.map_or(0, |pair| {
        read(&pair.allocatable).unwrap_or(0).saturating_sub(read(&pair.allocated).unwrap_or(0)).max(0)
    })
}

impl<'a> Offer<'a> {
    /// Reads a status. Gives `None` if it has no inventory.
    pub fn of(status: &'a Status) -> Option<Self> {
        let inventory = status.cluster.as_ref()?.inventory.as_ref()?;
        let cluster = inventory.cluster.as_ref()?;
        let pool =
            |pool: &'a inventory::Storage| Some((pool.info.as_ref()?.class.as_str(), free(pool.quantity.as_ref(), 1)));
        Some(Self {
            nodes: cluster.nodes.iter().filter_map(NodeOffer::of).collect(),
            storage: cluster.storage.iter().filter_map(pool).collect(),
            leased_ips: free(inventory.leased_ip.as_ref(), 1),
        })
    }

    pub fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// Puts each replica of `unit` on the first node that takes it, and stops at one that none takes.
    fn place(&mut self, unit: &ResourceUnit) -> Result<(), ScreenedOut> {
        let replica = Replica::of(&unit.resource);
        let classes: Vec<&str> = persistent(&unit.resource).map(|(class, _)| class).collect();
        let attributes = unit.resource.gpu.attributes.iter().filter(|attribute| attribute.value == "true");
        let mut kinds: Vec<GpuChoice> =
            attributes.filter_map(|attribute| GpuChoice::from_attribute(&attribute.key)).collect();
        for number in 1..=unit.count {
            let mut obstacles = Vec::new();
            let taken = self.nodes.iter_mut().find_map(|node| match node.take(replica, &classes, &kinds) {
                Ok(gpu) => Some(gpu),
                Err(lack) => {
                    obstacles.push(format!("{} {lack}", quote(node.name)));
                    None
                }
            });
            let Some(gpu) = taken else {
                let others = obstacles.split_off(obstacles.len().min(MAX_SHOWN_NODES)).len();
                obstacles.extend((others > 0).then(|| format!("nor do {others} more")));
                return Err(ScreenedOut::NoNode { replica: number, count: unit.count, obstacles });
            };
            // The later replicas must get the very kind of GPU that the first has.
            kinds = gpu.into_iter().collect();
        }
        Ok(())
    }
}

impl fmt::Display for Offer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total =
            |amount: fn(&Replica) -> i64| self.nodes.iter().map(|node| amount(&node.free)).fold(0, i64::saturating_add);
        let cpus = Unit::Millicores.show(total(|free| free.cpu));
        let memory = Unit::Bytes.show(total(|free| free.memory));
        let nodes = counted(self.nodes.len(), "node");
        let gpus = counted(total(|free| free.gpus), "GPU");
        write!(f, "free on {nodes}: {cpus} CPUs, {memory} of memory, {gpus}")?;
        for (class, bytes) in &self.storage {
            write!(f, ", {} of {}", Unit::Bytes.show(*bytes), quote(class))?;
        }
        write!(f, ", {}", counted(self.leased_ips, "leased IP"))
    }
}

impl<'a> NodeOffer<'a> {
    fn of(node: &'a inventory::Node) -> Option<Self> {
        let resources = node.resources.as_ref()?;
        let gpu = resources.gpu.as_ref();
        let free = Replica {
            cpu: free(resources.cpu.as_ref().and_then(|cpu| cpu.quantity.as_ref()), 1000),
            memory: free(resources.memory.as_ref().and_then(|memory| memory.quantity.as_ref()), 1),
            gpus: free(gpu.and_then(|gpu| gpu.quantity.as_ref()), 1),
            disk: free(resources.ephemeral_storage.as_ref(), 1),
        };
        let storage_classes = node.capabilities.as_ref().map_or(&[][..], |capabilities| &capabilities.storage_classes);
        Some(Self { name: &node.name, free, gpus: gpu.map_or(&[], |gpu| &gpu.info), storage_classes })
    }

    /// Takes a replica, and gives the kind of its GPUs.
    fn take(&mut self, replica: Replica, classes: &[&str], kinds: &[GpuChoice]) -> Result<Option<GpuChoice>, NodeLack> {
        let amounts = [
            ("CPU", Unit::Millicores, replica.cpu, self.free.cpu),
            ("memory", Unit::Bytes, replica.memory, self.free.memory),
            ("GPUs", Unit::Count, replica.gpus, self.free.gpus),
            ("ephemeral storage", Unit::Bytes, replica.disk, self.free.disk),
        ];
        if let Some((resource, unit, asked, free)) = amounts.into_iter().find(|(_, _, asked, free)| asked > free) {
            return Err(NodeLack::Room { resource, asked: unit.show(asked), free: unit.show(free) });
        }
        if let Some(class) = classes.iter().find(|class| !self.storage_classes.iter().any(|own| own == *class)) {
            return Err(NodeLack::StorageClass(quote(class)));
        }
        let gpu = if replica.gpus > 0 { Some(self.choose_gpus(replica.gpus, kinds)?) } else { None };
        self.free.cpu -= replica.cpu;
        self.free.memory -= replica.memory;
        self.free.gpus -= replica.gpus;
        self.free.disk -= replica.disk;
        Ok(gpu)
    }

    /// The kind of the node's first GPU that is of one of `kinds`, if it has `count` like that.
    fn choose_gpus(&self, count: i64, kinds: &[GpuChoice]) -> Result<GpuChoice, NodeLack> {
        let own: Vec<GpuChoice> = self.gpus.iter().filter_map(kind_of).collect();
        let first = own.iter().find(|gpu| kinds.is_empty() || kinds.iter().any(|kind| kind.allows(gpu)));
        let chosen = first.filter(|first| bounded(own.iter().filter(|gpu| first.allows(gpu)).count()) >= count);
        chosen.cloned().ok_or_else(|| {
            let distinct: BTreeSet<String> = own.iter().map(|gpu| quote(&gpu.to_string())).collect();
            NodeLack::GpuKind { count, own: distinct.into_iter().collect() }
        })
    }
}

/// What keeps a replica off a node.
#[derive(Debug, thiserror::Error)]
enum NodeLack {
    #[error("is short of {resource}, with {free} free of the {asked} asked for")]
    Room { resource: &'static str, asked: String, free: String },
    #[error("is not labelled with the storage class {0}")]
    StorageClass(String),
    #[error("lacks {} of a kind that is asked for, as it has [{}]", counted(.count, "GPU"), .own.join(", "))]
    GpuKind { count: i64, own: Vec<String> },
}

fn kind_of(gpu: &inventory::GpuInfo) -> Option<GpuChoice> {
    let mut kind = GpuChoice::new(GpuVendor::named(&gpu.vendor)?, &gpu.name);
    if !gpu.memory_size.is_empty() {
        kind = kind.with_ram(&gpu.memory_size);
    }
    if !gpu.interface.is_empty() {
        kind = kind.with_interface(&gpu.interface);
    }
    Some(kind)
}

/// The class and the size of each persistent volume of a replica.
fn persistent(resources: &Resources) -> impl Iterator<Item = (&str, i64)> {
    let volumes = resources.storage.iter().filter(|volume| volume.is_persistent());
    volumes.map(|volume| (volume.class().unwrap_or_default(), bounded(volume.size)))
}

/// Every reason for which Console would not offer the provider for `group`. It does if there is none.
pub(super) fn screen(
    group: &GroupSpec,
    min_window: Option<Duration>,
    status: &Status,
    profile: &ProviderProfile,
) -> Vec<ScreenedOut> {
    let mut reasons = unmet_requirements(&group.requirements, profile);
    let given = status.reclamation_window.and_then(|window| Duration::try_from(window).ok()).unwrap_or_default();
    if let Some(asked) = min_window.filter(|asked| asked.as_secs() > given.as_secs()) {
        reasons.push(ScreenedOut::ReclamationWindow { asked, given });
    }
    let mut offer = Offer::of(status).unwrap_or_default();

    let endpoints = group.units.iter().flat_map(|unit| &unit.resource.endpoints);
    let leased: BTreeSet<u32> = endpoints
        .filter(|endpoint| endpoint.kind == Endpoint::LEASED_IP)
        .map(|endpoint| endpoint.sequence_number)
        .collect();
    if bounded(leased.len()) > offer.leased_ips {
        reasons.push(ScreenedOut::LeasedIps { asked: bounded(leased.len()), free: offer.leased_ips });
    }
    let mut by_class: BTreeMap<&str, i64> = BTreeMap::new();
    for unit in &group.units {
        for (class, size) in persistent(&unit.resource) {
            let total = by_class.entry(class).or_default();
            *total = total.saturating_add(size.saturating_mul(unit.count.into()));
        }
    }
    for (class, asked) in by_class {
        let free = offer.storage.get(class).copied().unwrap_or(0);
        if asked > free {
            reasons.push(ScreenedOut::Storage { class: class.into(), asked, free });
        }
    }
    // Console places the last unit first.
    reasons.extend(group.units.iter().rev().try_for_each(|unit| offer.place(unit)).err());
    reasons
}

fn unmet_requirements(requirements: &Requirements, profile: &ProviderProfile) -> Vec<ScreenedOut> {
    let is_met = |asked: &&Attribute| {
        profile.attributes.iter().any(|own| own.value == asked.value && key_matches(&asked.key, &own.key))
    };
    let unmet = requirements.attributes.iter().filter(|asked| !is_met(asked));
    let mut reasons: Vec<_> = unmet.cloned().map(ScreenedOut::Attribute).collect();
    if !profile.audited.contains_key(CONSOLE_AUDITOR) {
        reasons.push(ScreenedOut::NotAudited);
    }
    reasons
}

/// Whether a provider's key is one that is `asked` for. A `*` at the end stands for the rest of one segment, in any case.
fn key_matches(asked: &str, own: &str) -> bool {
    match asked.strip_suffix('*') {
        Some(prefix) => own.to_lowercase().strip_prefix(&prefix.to_lowercase()).is_some_and(|rest| !rest.contains('/')),
        None => asked == own,
    }
}

#[cfg(test)]
mod tests;
