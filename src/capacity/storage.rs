//! Free bytes in each storage class, and which nodes can reach them.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ceph::{self, SharedDisks},
    ledger::Ledger,
};
use crate::{
    observed::{node::Node, storage::Provisioner},
    resources::{
        amounts::{bounded, round_down, to_float},
        shape::Topology,
    },
    settings::Settings,
};

/// The topology of storage that every node can reach.
static EVERYWHERE: Topology = Topology::new();

/// A topology segment, in CSI's words: the labels of the nodes that can reach some storage.
type Segment<'a> = Vec<(&'a str, &'a str)>;

/// What can still be claimed of one class in one topology segment.
#[derive(Debug, Clone, Default)]
struct SegmentCapacity {
    /// The space from which a volume of any size can be provisioned.
    bytes: i64,
    /// The sizes of the unbound volumes, smallest first. Each can be taken only whole.
    volumes: Vec<i64>,
}

impl SegmentCapacity {
    fn largest_claim(&self) -> i64 {
        self.bytes.max(self.volumes.last().copied().unwrap_or(i64::MIN))
    }

    /// Binds the smallest volume that holds `bytes`, or else provisions one.
    fn claim(&mut self, bytes: i64) {
        let smallest = self.volumes.partition_point(|volume| *volume < bytes);
        if smallest < self.volumes.len() {
            self.volumes.remove(smallest);
        } else {
            self.bytes = self.bytes.saturating_sub(bytes);
        }
    }
}

/// What can still be claimed of one storage class. Any claim binds in a class with no segment: either its size is not
/// known, or its volumes count as their node's ephemeral storage.
#[derive(Debug, Clone, Default)]
pub(super) struct ClassCapacity<'a> {
    /// Each set of label keys that segments are told apart by.
    topology_keys: BTreeSet<Vec<&'a str>>,
    segments: BTreeMap<Segment<'a>, SegmentCapacity>,
    /// Whether its volumes are directories on the disk that also has their node's ephemeral storage.
    pub is_on_node_disks: bool,
    shared_disks: Option<SharedDisks<'a>>,
}

/// The capacity of each storage class, by name. The first of these that knows a class's size gives it: the operator's
/// setting, its CSI driver, Rook or local-path, and Akash's inventory operator. Unbound volumes add to all but the first.
pub(super) fn by_class<'a>(ledger: &'a Ledger, settings: &Settings) -> BTreeMap<&'a str, ClassCapacity<'a>> {
    let configured_size =
        |class: &str| settings.capacity.class_sizes.iter().find(|size| size.class == class).map(|size| size.bytes);

    let mut classes: BTreeMap<&str, ClassCapacity<'_>> = BTreeMap::new();
    for class in ledger.storage_classes() {
        let capacity = classes.entry(&class.name).or_default();
        if let Some(size) = configured_size(&class.name) {
            capacity.add_space(&EVERYWHERE, bounded(size) - ledger.claimed_bytes(&class.name));
        } else if class.provisioner == Provisioner::Static {
            capacity.add_space(&EVERYWHERE, 0);
        }
    }
    for reported in ledger.storage_capacities() {
        if configured_size(&reported.class).is_none() {
            classes.entry(&reported.class).or_default().add_space(&reported.topology, reported.bytes);
        }
    }
    let in_ceph = ceph::free_bytes(ledger);
    for class in ledger.storage_classes() {
        let Some(capacity) = classes.get_mut(class.name.as_str()).filter(|capacity| !capacity.is_limited()) else {
            continue;
        };
        if let Some((free, disks)) = in_ceph.get(class.name.as_str()) {
            capacity.add_space(&EVERYWHERE, *free);
            capacity.shared_disks = Some(*disks);
        } else if class.provisioner == Provisioner::LocalPath {
            capacity.is_on_node_disks = true;
        } else if let Some(allocatable) = ledger.reported_storage().and_then(|report| report.0.get(&class.name)) {
            // For Ceph that is what is left to write, so what tenants have written counts twice, as under the Go provider.
            capacity.add_space(&EVERYWHERE, allocatable - ledger.claimed_bytes(&class.name));
        }
    }
    // Where volumes are made on demand with no known limit, a spare one sets none.
    let unlimited: Vec<&str> =
        classes.iter().filter(|(_, capacity)| !capacity.is_limited()).map(|(class, _)| *class).collect();
    for volume in ledger.unbound_volumes() {
        if configured_size(&volume.class).is_none() && !unlimited.contains(&volume.class.as_str()) {
            classes.entry(&volume.class).or_default().add_volume(&volume.topology, volume.bytes);
        }
    }
    classes
}

/// Takes a claim in the class called `name` for a pod on `node`, and its raw space from the classes on the same disks.
pub(super) fn claim<'a>(classes: &mut BTreeMap<&'a str, ClassCapacity<'a>>, name: &str, node: &'a Node, bytes: i64) {
    let disks = classes.get(name).and_then(|capacity| capacity.shared_disks);
    for (class, capacity) in classes {
        if *class == name {
            capacity.claim(node, bytes);
        } else if let Some((taken, own)) = disks.zip(capacity.shared_disks)
            && taken.cluster == own.cluster
        {
            capacity.add_space(&EVERYWHERE, -round_down(to_float(bytes) * taken.overhead / own.overhead));
        }
    }
}

impl<'a> ClassCapacity<'a> {
    /// Whether anything tells how much fits in the class.
    pub fn is_size_known(&self) -> bool {
        self.is_limited() || self.is_on_node_disks
    }

    /// Adds space to provision from. This makes the class limited, even if `bytes` is 0.
    fn add_space(&mut self, topology: &'a Topology, bytes: i64) {
        let segment = self.segment_mut(topology);
        segment.bytes = segment.bytes.saturating_add(bytes);
    }

    fn add_volume(&mut self, topology: &'a Topology, bytes: i64) {
        let volumes = &mut self.segment_mut(topology).volumes;
        volumes.insert(volumes.partition_point(|volume| *volume <= bytes), bytes);
    }

    fn segment_mut(&mut self, topology: &'a Topology) -> &mut SegmentCapacity {
        self.topology_keys.insert(topology.keys().map(String::as_str).collect());
        self.segments.entry(topology.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()).or_default()
    }

    /// Whether the class has a known limit.
    pub fn is_limited(&self) -> bool {
        !self.segments.is_empty()
    }

    /// The free bytes of all segments together.
    pub fn free(&self) -> i64 {
        let sizes = self.segments.values().flat_map(|segment| segment.volumes.iter().chain([&segment.bytes]));
        sizes.copied().fold(0, i64::saturating_add)
    }

    /// The largest claim that any segment within `node`'s reach can give, and that segment.
    fn best_segment(&self, node: &'a Node) -> Option<(i64, Segment<'a>)> {
        let segment_of_node = |keys: &Vec<&'a str>| -> Option<Segment<'a>> {
            keys.iter().map(|key| Some((*key, node.labels.get(*key)?.as_str()))).collect()
        };
        let reachable = self.topology_keys.iter().filter_map(segment_of_node);
        reachable.filter_map(|segment| Some((self.segments.get(&segment)?.largest_claim(), segment))).max()
    }

    /// The largest claim that a pod on `node` could get.
    pub fn largest_claim(&self, node: &'a Node) -> i64 {
        if self.is_limited() { self.best_segment(node).map_or(0, |(largest, _)| largest) } else { i64::MAX }
    }

    /// Whether a pod on `node` could get claims of all these sizes.
    pub fn can_bind(&self, node: &'a Node, claims: &[i64]) -> bool {
        let Some((largest, segment)) = self.best_segment(node) else { return !self.is_limited() };
        if let [only] = claims {
            return largest >= *only;
        }
        let mut remaining = self.segments.get(&segment).cloned().unwrap_or_default();
        for bytes in claims {
            if remaining.largest_claim() < *bytes {
                return false;
            }
            remaining.claim(*bytes);
        }
        true
    }

    /// Takes a claim for a pod on `node`, into deficit if need be.
    fn claim(&mut self, node: &'a Node, bytes: i64) {
        if let Some(capacity) = self.best_segment(node).and_then(|(_, segment)| self.segments.get_mut(&segment)) {
            capacity.claim(bytes);
        }
    }
}
