//! The attributes that advertise a cluster's GPUs and storage. The chain takes a bid only if the record has them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    builder::{GpuChoice, labels},
    manifest::resources::Attribute,
    observed::node::{Node, STORAGE_CLASS_PREFIX},
};

pub(crate) const GPU_ATTRIBUTE: &str = "capabilities/gpu/";
const STORAGE_ATTRIBUTE: &str = "capabilities/storage/";
/// The class of a volume in memory, which every node has.
pub(crate) const RAM_CLASS: &str = "ram";
/// The class of a volume that names none, which needs no label.
pub(crate) const DEFAULT_CLASS: &str = "default";

/// What the labels of the nodes for tenants offer.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Hardware {
    /// Each kind of GPU, in as much detail as its labels give.
    pub gpus: BTreeSet<GpuChoice>,
    /// The storage classes of persistent volumes.
    pub classes: BTreeSet<String>,
    /// Whether a node is cordoned or not ready. Akash's inventory operator takes such a node's labels away for that time,
    /// so what no label shows may still be there.
    pub may_be_partial: bool,
}

impl Hardware {
    /// Sums up the nodes that are meant for tenants. With no such node nothing is known.
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Option<Self> {
        let is_for_tenants = |node: &&Node| node.labels.get(labels::MANAGED).is_some_and(|value| value == "true");
        let mut nodes: Vec<&Node> = nodes.into_iter().collect();
        let may_be_partial = nodes.iter().any(|node| node.is_cordoned || node.lost_since.is_some());
        nodes.retain(is_for_tenants);
        let labels = nodes.iter().flat_map(|node| &node.labels).filter(|(_, count)| *count != "0");
        let classes = labels.filter_map(|(key, _)| key.strip_prefix(STORAGE_CLASS_PREFIX));
        (!nodes.is_empty()).then(|| Self {
            gpus: nodes.iter().flat_map(|node| node.gpus_in_detail()).collect(),
            classes: classes.filter(|class| *class != RAM_CLASS).map(Into::into).collect(),
            may_be_partial,
        })
    }

    /// The attributes for a record that has `published` so far, and gets the operator's `given` ones too. A storage class
    /// keeps the number that it has there, and takes none that the operator has given to another.
    pub fn attributes(&self, published: &[Attribute], given: &[Attribute]) -> Vec<Attribute> {
        let mut attributes = self.gpu_attributes();
        if self.may_be_partial {
            attributes.extend(published.iter().filter(|attribute| attribute.key.starts_with(GPU_ATTRIBUTE)).cloned());
        }
        attributes.extend(self.storage_attributes(published, given));
        attributes
    }

    /// One attribute for each way in which an order can name one of the GPUs, since the chain compares whole keys.
    fn gpu_attributes(&self) -> Vec<Attribute> {
        let mut keys = BTreeSet::new();
        for gpu in &self.gpus {
            for ram in [None, gpu.ram.clone()] {
                for interface in [None, gpu.interface.clone()] {
                    keys.insert(format!("{GPU_ATTRIBUTE}{}", GpuChoice { ram: ram.clone(), interface, ..gpu.clone() }));
                }
            }
        }
        keys.into_iter().map(|key| Attribute::new(key, "true")).collect()
    }

    fn storage_attributes(&self, published: &[Attribute], given: &[Attribute]) -> Vec<Attribute> {
        let mut numbered = classes_by_number(published);
        // No label says whether the cluster has a default class, so one that is on chain stays.
        numbered.retain(|_, class| {
            self.may_be_partial || self.classes.contains(*class) || [RAM_CLASS, DEFAULT_CLASS].contains(class)
        });
        numbered.extend(classes_by_number(given));
        for class in self.classes.iter().map(String::as_str).chain([RAM_CLASS]) {
            if numbered.values().all(|known| *known != class) {
                let mut numbers = (1..=numbered.len() + 1).map(|number| number.to_string());
                let free = numbers.find(|number| !numbered.contains_key(number));
                numbered.extend(free.map(|number| (number, class)));
            }
        }

        let mut attributes = Vec::new();
        for (number, class) in numbered {
            attributes.push(Attribute::new(format!("{STORAGE_ATTRIBUTE}{number}/class"), class));
            attributes.push(Attribute::new(
                format!("{STORAGE_ATTRIBUTE}{number}/persistent"),
                (class != RAM_CLASS).to_string(),
            ));
        }
        attributes
    }
}

/// The class of each kind of storage that `attributes` have, by the kind's number.
pub(crate) fn classes_by_number(attributes: &[Attribute]) -> BTreeMap<String, &str> {
    let mut classes = BTreeMap::new();
    for Attribute { key, value } in attributes {
        if let Some(number) = key.strip_prefix(STORAGE_ATTRIBUTE).and_then(|rest| rest.strip_suffix("/class")) {
            classes.insert(number.into(), value.as_str());
        }
    }
    classes
}

/// Whether an attribute is one of those that [`Hardware::attributes`] replaces.
pub(super) fn is_about_hardware(attribute: &Attribute) -> bool {
    [GPU_ATTRIBUTE, STORAGE_ATTRIBUTE].iter().any(|prefix| attribute.key.starts_with(prefix))
}
