//! Finds the TEE platforms or the RDMA fabrics that could serve a whole group.
//!
//! This goes by what the nodes are, and not by what is free on them, so it also holds with admission off.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::{demand::Demand, ledger::Ledger, shortfall::Shortfall, supply::Supply};
use crate::{
    base::diagnostic::{counted, quote},
    builder::{
        GpuVendor,
        hardware::{GroupHardware, KataClass, OrderedHardware, TEE_PLATFORMS},
        placement::alternatives,
    },
    manifest::{
        resources::Attribute,
        service::{Service, Tee},
    },
    observed::node::Node,
    resources::amounts::Resource,
    settings::{Settings, hardware::Fabric, value::TeePlatform},
};

/// Why no TEE platform or fabric can serve a group.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HardwareLack {
    #[error("the provider serves no attestation, as attestation-sidecar-image is not set")]
    NoSidecar,
    #[error("the TEE type {} is not known; there are `cpu` and `cpu-gpu`", quote(.0))]
    UnknownTeeType(String),
    #[error("a TEE can hold only NVIDIA GPUs")]
    AmdGpuInTee,
    #[error("it asks for a TEE and for GPU interconnect, and a shared RDMA device cannot enter a confidential VM")]
    InterconnectInTee,
    #[error("it asks for the TEE platform {}, and the provider's tee-platform is another", .0.as_str())]
    OtherPlatform(TeePlatform),
    #[error("no node can run a TEE: none is labelled {}", .0.node_labels().join("=true and ") + "=true")]
    NoTeeNode(KataClass),
    #[error("the cluster has no RuntimeClass {}, which its pods need", .0.name())]
    NoRuntimeClass(KataClass),
    #[error("the RuntimeClass {} does not run its pods in Kata: its handler is {}", .class.name(), quote(.handler))]
    NotKata { class: KataClass, handler: String },
    #[error("the provider's interconnect-fabrics has no fabric of the kind that it asks for")]
    NoSuchFabric,
    #[error("no node has GPU interconnect: none advertises GPUs and {resources}")]
    NoFabricNode { resources: String },
    #[error("its interconnect group needs {} on one fabric, and the largest has {nodes}", counted(*.replicas, "node"))]
    FabricTooSmall { replicas: i64, nodes: i64 },
}

impl From<HardwareLack> for Shortfall {
    fn from(lack: HardwareLack) -> Self {
        let message = lack.to_string();
        let interconnect = Resource::RdmaDevice.as_str();
        match lack {
            HardwareLack::FabricTooSmall { replicas, nodes } => {
                Self { needed: replicas, free: nodes, ..Self::absent(interconnect, message) }
            }
            HardwareLack::NoSuchFabric | HardwareLack::NoFabricNode { .. } => Self::absent(interconnect, message),
            _ => Self::absent("tee", message),
        }
    }
}

impl Demand {
    /// Whether it needs a TEE platform or a fabric.
    pub fn needs_group_hardware(&self) -> bool {
        self.tee_type().is_some() || self.ordered.has_interconnect || self.largest_peer_group() > 0
    }

    fn tee_type(&self) -> Option<&str> {
        self.services.iter().find_map(Service::tee).map(|tee| tee.kind.as_str())
    }

    /// How many replicas its largest interconnect group has.
    fn largest_peer_group(&self) -> i64 {
        let mut replicas = BTreeMap::new();
        for service in &self.services {
            if let Some(group) = service.leased_interconnect_group() {
                *replicas.entry(group).or_insert(0) += i64::from(service.count);
            }
        }
        replicas.into_values().max().unwrap_or(0)
    }
}

/// The [`candidates`] for `demand`, if all else that its order stands for can be delivered too.
pub(super) fn for_sale(ledger: &Ledger, settings: &Settings, demand: &Demand) -> Result<Vec<GroupHardware>, Shortfall> {
    if ledger.unknown.contains(&Supply::Nodes) {
        return Err(Shortfall::unknown(Supply::Nodes));
    }
    if demand.tee_type().is_some() && ledger.unknown.contains(&Supply::RuntimeClasses) {
        return Err(Shortfall::unknown(Supply::RuntimeClasses));
    }
    let found = candidates(ledger, settings, demand)?;
    // A TEE that nobody can verify is worth nothing to its tenant, and Console offers the quote with every one.
    if demand.ordered.tee_type.is_some() && settings.pods.attestation_image.is_empty() {
        return Err(HardwareLack::NoSidecar.into());
    }
    Ok(found)
}

/// Checks that an order for one replica with these placement `attributes` could get a bid, room aside.
pub(crate) fn check_attributes(
    ledger: &Ledger,
    settings: &Settings,
    attributes: &[Attribute],
) -> Result<(), Shortfall> {
    let ordered = OrderedHardware::of(attributes);
    let mut service = Service { count: 1, ..Service::default() };
    if let Some(tee_type) = &ordered.tee_type {
        service = service.in_tee(tee_type);
        service.resources.gpu.units = (tee_type == Tee::CPU_GPU).into();
    }
    for_sale(ledger, settings, &Demand { services: vec![service], ordered, ..Demand::default() }).map(drop)
}

/// Each choice of hardware that could serve `demand`, the preferred one first. There is at least one. What `demand` has
/// been given already is not chosen anew.
pub(crate) fn candidates(
    ledger: &Ledger,
    settings: &Settings,
    demand: &Demand,
) -> Result<Vec<GroupHardware>, HardwareLack> {
    let nodes: Vec<&Node> = ledger.nodes().filter(|node| node.obstacle_to_sale().is_none()).collect();
    match demand.tee_type() {
        Some(_) if demand.largest_peer_group() > 0 => Err(HardwareLack::InterconnectInTee),
        Some(tee_type) => {
            let platforms = tee_platforms(ledger, &nodes, settings, demand, tee_type)?;
            Ok(platforms
                .into_iter()
                .map(|platform| GroupHardware { tee_platform: Some(platform), fabric: None })
                .collect())
        }
        None => {
            let fabrics = fabrics(&nodes, settings, demand)?;
            Ok(fabrics
                .into_iter()
                .map(|fabric| GroupHardware { tee_platform: None, fabric: Some(fabric.clone()) })
                .collect())
        }
    }
}

/// The platforms on which each service of `demand` has a node and a RuntimeClass.
fn tee_platforms(
    ledger: &Ledger,
    nodes: &[&Node],
    settings: &Settings,
    demand: &Demand,
    tee_type: &str,
) -> Result<Vec<TeePlatform>, HardwareLack> {
    if !Tee::TYPES.contains(&tee_type) {
        return Err(HardwareLack::UnknownTeeType(tee_type.into()));
    }
    let has_gpus = |service: &&Service| service.resources.gpu.units > 0;
    if demand.services.iter().filter(has_gpus).flat_map(alternatives).any(|gpu| gpu.vendor == GpuVendor::Amd) {
        return Err(HardwareLack::AmdGpuInTee);
    }
    let operators = settings.pods.tee_platform.0;
    if let Some(ordered) = demand.ordered.tee_platform
        && operators.is_some_and(|operators| operators != ordered)
    {
        return Err(HardwareLack::OtherPlatform(ordered));
    }
    let fixed = operators.or(demand.hardware.tee_platform).or(demand.ordered.tee_platform);
    let mut platforms = fixed.map_or(TEE_PLATFORMS.to_vec(), |platform| vec![platform]);
    // So the lack that is reported is that of a platform which the cluster has.
    platforms.sort_by_key(|&platform| !has_node_for(nodes, KataClass { platform, has_gpus: false }));

    let mut serving = Vec::new();
    let mut first_lack = None;
    for platform in platforms {
        let mut classes = demand.services.iter().map(|service| KataClass { platform, has_gpus: has_gpus(&service) });
        match classes.try_for_each(|class| check_class(ledger, nodes, class)) {
            Ok(()) => serving.push(platform),
            Err(lack) => first_lack = first_lack.or(Some(lack)),
        }
    }
    match first_lack {
        Some(lack) if serving.is_empty() => Err(lack),
        _ => Ok(serving),
    }
}

fn has_node_for(nodes: &[&Node], class: KataClass) -> bool {
    nodes.iter().any(|node| node.can_run(class))
}

/// Checks that the cluster can run pods of `class`.
fn check_class(ledger: &Ledger, nodes: &[&Node], class: KataClass) -> Result<(), HardwareLack> {
    if !has_node_for(nodes, class) {
        return Err(HardwareLack::NoTeeNode(class));
    }
    if ledger.runtime_classes().all(|found| found.name != class.name()) {
        return Err(HardwareLack::NoRuntimeClass(class));
    }
    check_handler(ledger, class)
}

/// Refuses `class` if its RuntimeClass has another runtime than Kata. Its pods would be in no VM, and their sidecar
/// privileged on the node itself. The class without GPUs counts too, as the service's jobs run in that.
pub(crate) fn check_handler(ledger: &Ledger, class: KataClass) -> Result<(), HardwareLack> {
    for class in [class, KataClass { has_gpus: false, ..class }] {
        if let Some(found) =
            ledger.runtime_classes().find(|found| found.name == class.name() && !found.has_kata_handler())
        {
            return Err(HardwareLack::NotKata { class, handler: found.handler.clone() });
        }
    }
    Ok(())
}

/// The fabrics that have a node for each replica of the largest interconnect group of `demand`.
fn fabrics<'a>(nodes: &[&Node], settings: &'a Settings, demand: &'a Demand) -> Result<Vec<&'a Fabric>, HardwareLack> {
    let mut allowed: Vec<&Fabric> = match &demand.hardware.fabric {
        Some(fabric) => vec![fabric],
        None => settings.pods.fabrics.iter().filter(|fabric| demand.ordered.allows(fabric)).collect(),
    };
    let size = |fabric: &Fabric| -> i64 {
        nodes.iter().map(|node| i64::from(node.has_gpus() && node.rdma_resources.contains(&fabric.resource))).sum()
    };
    let largest = allowed.iter().map(|fabric| size(fabric)).max().ok_or(HardwareLack::NoSuchFabric)?;
    let replicas = demand.largest_peer_group().max(1);
    if largest == 0 {
        let resources: Vec<&str> = allowed.iter().map(|fabric| fabric.resource.as_str()).collect();
        return Err(HardwareLack::NoFabricNode { resources: resources.join(" or ") });
    }
    if largest < replicas {
        return Err(HardwareLack::FabricTooSmall { replicas, nodes: largest });
    }
    allowed.retain(|fabric| size(fabric) >= replicas);
    Ok(allowed)
}
