//! What a group or an order asks for, before any pod template exists.

use std::collections::BTreeSet;

use super::allocation::{Allocation, Batch};
use crate::{
    builder::{
        GpuChoice,
        hardware::{GroupHardware, OrderedHardware},
        ports,
        service::leased_ips,
    },
    lease::LeaseId,
    manifest::{
        Group,
        group_spec::{GroupSpec, ResourceUnit},
        resources::Endpoint,
        service::{Params, Service, ServiceName, Tee},
    },
    record::reservation::GpuChoices,
    resources::{amounts::bounded, shape::Shape},
    settings::{Settings, value::ServiceType},
};

/// What a lease would need: its services' replicas, node ports and leased IPs.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Demand {
    /// What tells it from all others: its lease's namespace, or its order.
    pub scope: String,
    pub services: Vec<Service>,
    pub node_ports: i64,
    /// A key for each leased IP: its sharing key or, for an order, which has none yet, a stand-in.
    pub ips: BTreeSet<String>,
    /// What its order asks of the hardware, as far as that is known.
    pub ordered: OrderedHardware,
    /// The TEE platform or the fabric that its services are on, once one is chosen.
    pub hardware: GroupHardware,
}

/// The number of node ports that `services` take, and the sharing keys of their leased IPs.
pub(crate) fn endpoints<'a>(
    lease: &LeaseId,
    services: impl Iterator<Item = &'a Service>,
    settings: &Settings,
) -> (i64, BTreeSet<String>) {
    let mut node_ports = 0;
    let mut ips = BTreeSet::new();
    for service in services {
        // TCP and UDP on one port share a number.
        node_ports += ports::forwarded(service).iter().map(|port| port.number).collect::<BTreeSet<_>>().len();
        if settings.routing.service_type != ServiceType::ClusterIp {
            let routed = service.exposes().iter().filter(|expose| expose.is_ingress());
            node_ports += routed.map(|expose| expose.port).collect::<BTreeSet<_>>().len();
        }
        ips.extend(leased_ips(service).map(|(_, expose)| lease.ip_sharing_key(&expose.ip)));
    }
    (bounded(node_ports), ips)
}

/// The name of the service that stands for one resource unit of an order.
pub(crate) fn unit_name(unit: &ResourceUnit) -> ServiceName {
    ServiceName::new(format!("unit-{}", unit.resource.id))
}

impl Demand {
    /// The demand of a lease that runs `group`.
    pub fn of_group(lease: &LeaseId, group: &Group, settings: &Settings) -> Self {
        let (node_ports, ips) = endpoints(lease, group.services.iter(), settings);
        let services = group.with_shared_tee(None).into_owned().services;
        Self { scope: lease.namespace(), services, node_ports, ips, ..Self::default() }
    }

    /// The demand of an order, which has resource units and no manifest yet.
    pub fn of_order(order: &str, spec: &GroupSpec, settings: &Settings) -> Self {
        let ordered = OrderedHardware::of(&spec.requirements.attributes);
        let tee = ordered.tee_type.as_deref().map(Tee::of_type);
        let services = spec.units.iter().map(|unit| Service {
            name: unit_name(unit),
            count: unit.count,
            resources: unit.resource.clone(),
            params: Some(Params { tee: tee.clone(), ..Params::default() }),
            ..Service::default()
        });
        let endpoints = || spec.units.iter().flat_map(|unit| &unit.resource.endpoints);
        let routes_take_ports = settings.routing.service_type != ServiceType::ClusterIp;
        let takes_port = |endpoint: &&Endpoint| {
            endpoint.kind == Endpoint::RANDOM_PORT || (endpoint.kind == Endpoint::SHARED_HTTP && routes_take_ports)
        };
        let leased = endpoints().filter(|endpoint| endpoint.kind == Endpoint::LEASED_IP);
        Self {
            scope: order.into(),
            services: services.collect(),
            node_ports: bounded(endpoints().filter(takes_port).count()),
            ips: leased.map(|endpoint| format!("{order}#{}", endpoint.sequence_number)).collect(),
            ordered,
            hardware: GroupHardware::default(),
        }
    }

    /// What a replica of one of its services needs on `gpu`, or on any of its tenant's alternatives.
    pub fn shape_of(&self, service: &Service, gpu: Option<&GpuChoice>, settings: &Settings) -> Shape {
        Shape::of(service, gpu, &self.hardware, settings)
            .with_interconnect(|needs| needs.group.scope.clone_from(&self.scope))
    }

    /// The allocation that the demand would have on these `gpus`, with every replica pending.
    pub fn allocation(&self, gpus: &GpuChoices, settings: &Settings) -> Allocation {
        let batch = |service: &Service| Batch {
            service: service.name.clone(),
            shape: self.shape_of(service, gpus.get(&service.name), settings),
            count: service.count,
        };
        Allocation {
            pending: self.services.iter().map(batch).collect(),
            node_ports: self.node_ports,
            ips: self.ips.clone(),
            ..Allocation::default()
        }
    }

    /// Whether the demand asks for nothing beyond `limit`, whatever their services are called.
    pub fn is_within(&self, limit: &Self) -> bool {
        let count = |demand: &Self, like: &Service| -> u64 {
            demand.services.iter().filter(|other| is_same_size(other, like)).map(|other| u64::from(other.count)).sum()
        };
        let is_confidential = |demand: &Self| demand.services.iter().any(|service| service.tee().is_some());
        is_confidential(self) == is_confidential(limit)
            && self.node_ports <= limit.node_ports
            && self.ips.len() <= limit.ips.len()
            && self.services.iter().all(|service| count(self, service) <= count(limit, service))
    }
}

/// Whether a replica of `a` leases the same CPU, memory, GPUs and storage as one of `b`.
pub(crate) fn is_same_size(a: &Service, b: &Service) -> bool {
    let a = &a.resources;
    let b = &b.resources;
    a.cpu == b.cpu && a.memory == b.memory && a.gpu == b.gpu && a.storage == b.storage
}
