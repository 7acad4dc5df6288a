//! What a pod may know of each of its lease's services.

use crate::{
    base::number::saturating_u32,
    builder::{GpuChoice, placement},
    domains::report::{DnsRecord, Domain},
    manifest::service::Service,
    metadata::wire,
    observed::lease::Observed,
    settings::Settings,
    status::summary,
};

/// Describes a service: its replicas, what each has leased, and how the public reaches it.
pub(super) fn describe(observed: &Observed, service: &Service, revision: u32, settings: &Settings) -> wire::Service {
    let addresses = summary::addresses(observed, service, settings);
    let leased = &service.resources;
    let storage = leased.storage.iter().map(|volume| wire::Volume {
        name: volume.name.clone(),
        bytes: volume.size,
        persistent: volume.is_persistent(),
        class: volume.class().map(Into::into),
    });
    let forwarded_ports = addresses.forwarded_ports.into_iter().map(|port| wire::ForwardedPort {
        host: port.host,
        port: port.port,
        external_port: port.external_port,
        protocol: port.protocol.as_str().into(),
    });
    let ips = addresses.ips.into_iter().map(|port| wire::LeasedIp {
        pending: port.host.is_none(),
        ip: port.host,
        dns_name: port.dns_name,
        port: port.port,
        external_port: port.external_port,
        protocol: port.protocol.as_str().into(),
    });
    let ready = observed.pods_of(&service.name).filter(|pod| pod.is_live() && pod.ready).count();
    wire::Service {
        count: service.count,
        ready: saturating_u32(ready),
        resources: Some(wire::Resources {
            cpu_millis: leased.cpu.units,
            memory_bytes: leased.memory.size,
            gpus: leased.gpu.units,
            storage: storage.collect(),
            gpu: gpu(observed, service, revision),
        }),
        uris: addresses.uris,
        forwarded_ports: forwarded_ports.collect(),
        ips: ips.collect(),
        domains: addresses.domains.into_iter().map(domain).collect(),
    }
}

fn domain(Domain { host, dns, ownership, certificate, records, message }: Domain) -> wire::Domain {
    let record = |DnsRecord { name, record_type, value }| wire::DnsRecord { name, r#type: record_type.into(), value };
    wire::Domain {
        host,
        dns: dns.as_str().into(),
        ownership: ownership.map(|ownership| ownership.as_str().into()),
        certificate: certificate.as_str().into(),
        records: records.into_iter().map(record).collect(),
        message,
    }
}

/// The GPU of a service that has one. A tenant may have listed several, so the node of its pods has the last word.
fn gpu(observed: &Observed, service: &Service, revision: u32) -> Option<wire::Gpu> {
    if service.resources.gpu.units == 0 {
        return None;
    }
    let admitted = observed.revision(revision).and_then(|revision| revision.templates.get(&service.name)?.gpu.clone());
    let allowed = admitted.map_or_else(|| placement::alternatives(service), |choice| vec![choice]);
    let nodes = observed.pods_of(&service.name).filter_map(|pod| observed.traits_of_node(pod));
    let found = nodes.flat_map(|node| &node.gpus).find(|gpu| allowed.iter().any(|choice| choice.allows(gpu)));
    let known: &GpuChoice = found.or(allowed.first())?;
    let is_certain = found.is_some() || allowed.len() == 1;
    Some(wire::Gpu {
        vendor: known.vendor.as_str().into(),
        model: (is_certain && !known.is_any_model()).then(|| known.model.clone()),
        ram: if is_certain { known.ram.clone() } else { None },
    })
}
