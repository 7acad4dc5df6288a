//! What a pod may know of its lease. Nothing here reads an env value, a credential or a node's name.

use std::collections::BTreeSet;

use super::wire;
use crate::{
    builder::{names, object::Kind},
    lease::LeaseId,
    manifest::service::{Service, ServiceName},
    observed::{lease::Observed, pod::Pod},
    settings::Settings,
    status::summary::{self, LeaseState},
};

/// The documents that are the same for every pod of a lease.
pub(super) struct LeaseDocuments {
    pub lease: wire::Lease,
    pub peers: wire::Peers,
}

/// Which peers a call asks for.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct PeerFilter {
    /// The one service that is asked for. Without it, all are.
    pub service: Option<String>,
    pub only_ready: bool,
}

impl PeerFilter {
    fn has_service(&self, name: &str) -> bool {
        self.service.as_deref().is_none_or(|asked| asked == name)
    }

    fn has_peer(&self, peer: &wire::Peer) -> bool {
        self.has_service(&peer.service) && (peer.ready || !self.only_ready)
    }
}

impl LeaseDocuments {
    /// Makes a lease's documents. Returns `None` if it has no record that can be read.
    pub fn of(observed: &Observed, settings: &Settings) -> Option<Self> {
        let spec = &observed.readable_record()?.spec;
        let services: Vec<&Service> = summary::services(observed).into_iter().map(|(service, _)| service).collect();
        let namespace = spec.lease.namespace();
        let domain = format!("{namespace}.svc.{}", settings.metadata.cluster_domain);
        let peers = wire::Peers {
            peers: services.iter().flat_map(|service| peers_of(observed, service, &domain)).collect(),
            expected: services.iter().map(|service| (service.name.to_string(), service.count)).collect(),
        };
        let described =
            services.iter().map(|service| (service.name.to_string(), describe(observed, service, settings)));
        let lease = wire::Lease {
            id: Some(lease_id(&spec.lease)),
            namespace,
            version: spec.revisions.last().map(|entry| entry.version.clone()).unwrap_or_default(),
            revision: spec.revision,
            state: LeaseState::observed(observed)?.as_str().into(),
            services: described.collect(),
        };
        Some(Self { lease, peers })
    }

    /// Makes the document about the calling pod itself.
    pub fn caller(&self, observed: &Observed, pod: &Pod) -> wire::Caller {
        let name = pod.service.clone().unwrap_or_default();
        let service = self.lease.services.get(name.as_str()).cloned().unwrap_or_default();
        wire::Caller {
            revision: revision_of(observed, pod, &name).unwrap_or(0),
            service: name.into(),
            pod: pod.name.clone(),
            ip: pod.ip.map(|ip| ip.to_string()),
            rank: pod.rank(),
            uris: service.uris,
            forwarded_ports: service.forwarded_ports,
            ips: service.ips,
        }
    }

    /// The peers that `filter` picks. Returns `None` if the lease has no such service.
    pub fn peers(&self, filter: &PeerFilter) -> Option<wire::Peers> {
        let mut expected = self.peers.expected.clone();
        expected.retain(|service, _| filter.has_service(service));
        if expected.is_empty() {
            return None;
        }
        let peers = self.peers.peers.iter().filter(|peer| filter.has_peer(peer)).cloned().collect();
        Some(wire::Peers { peers, expected })
    }
}

/// Whether each service has a pod with an address for every one of its ranks.
pub(super) fn all_present(peers: &wire::Peers) -> bool {
    let present: BTreeSet<(&str, u32)> = peers
        .peers
        .iter()
        .filter(|peer| peer.ip.is_some())
        .filter_map(|peer| Some((peer.service.as_str(), peer.rank?)))
        .collect();
    peers.expected.iter().all(|(service, count)| (0..*count).all(|rank| present.contains(&(service, rank))))
}

fn lease_id(id: &LeaseId) -> wire::LeaseId {
    wire::LeaseId {
        owner: id.owner().to_string(),
        dseq: id.dseq().to_string(),
        gseq: id.gseq(),
        oseq: id.oseq(),
        provider: id.provider().to_string(),
    }
}

/// The revision whose template a pod of `service` has. If several have it, the one that the service runs now comes
/// first, and then the latest.
fn revision_of(observed: &Observed, pod: &Pod, service: &ServiceName) -> Option<u32> {
    let has_its_template = |number: &u32| {
        let template = observed.revision(*number).and_then(|revision| revision.templates.get(service));
        template.is_some_and(|template| template.id == pod.template)
    };
    let running = summary::services(observed).into_iter().find(|(known, _)| known.name == *service);
    if let Some((_, number)) = running
        && has_its_template(&number)
    {
        return Some(number);
    }
    observed.readable_record()?.spec.revisions.iter().rev().map(|entry| entry.number).find(has_its_template)
}

/// Describes a service: its replicas, what each has leased, and how the public reaches it.
fn describe(observed: &Observed, service: &Service, settings: &Settings) -> wire::Service {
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
        port: port.port,
        external_port: port.external_port,
        protocol: port.protocol.as_str().into(),
    });
    let ready = observed.pods_of(&service.name).filter(|pod| pod.is_live() && pod.ready).count();
    wire::Service {
        count: service.count,
        ready: ready.try_into().unwrap_or(u32::MAX),
        resources: Some(wire::Resources {
            cpu_millis: leased.cpu.units,
            memory_bytes: leased.memory.size,
            gpus: leased.gpu.units,
            storage: storage.collect(),
        }),
        uris: addresses.uris,
        forwarded_ports: forwarded_ports.collect(),
        ips: ips.collect(),
    }
}

/// A service's live pods by rank, with its canaries after the stable ones. `domain` is that of the lease's Services.
fn peers_of(observed: &Observed, service: &Service, domain: &str) -> Vec<wire::Peer> {
    let mut pods: Vec<&Pod> = observed.pods_of(&service.name).filter(|pod| pod.is_live()).collect();
    pods.sort_by_key(|pod| (pod.is_canary, pod.rank().unwrap_or(u32::MAX)));
    let ports: BTreeSet<_> = service.exposes().iter().map(|expose| (expose.port, expose.proto)).collect();
    let ports: Vec<wire::Port> =
        ports.into_iter().map(|(port, protocol)| wire::Port { port, protocol: protocol.as_str().into() }).collect();
    let peer = |pod: &Pod| wire::Peer {
        service: service.name.to_string(),
        pod: pod.name.clone(),
        ip: pod.ip.map(|ip| ip.to_string()),
        dns: dns_name(observed, service, pod, domain),
        rank: pod.rank(),
        ready: pod.ready,
        canary: pod.is_canary,
        ports: ports.clone(),
    };
    pods.into_iter().map(peer).collect()
}

/// The name that leads to a pod: its own under its service's headless Service if there is one, or else its service's.
fn dns_name(observed: &Observed, service: &Service, pod: &Pod, domain: &str) -> Option<String> {
    let has_service = |name: &str| observed.objects.contains_key(&(Kind::Service, name.to_owned()));
    let headless = names::headless_service(&service.name);
    if has_service(&headless) {
        let ip = pod.ip?;
        let label = if pod.has_stable_name { pod.name.clone() } else { ip.to_string().replace(['.', ':'], "-") };
        Some(format!("{label}.{headless}.{domain}"))
    } else if has_service(&service.name) {
        Some(format!("{}.{domain}", service.name))
    } else {
        None
    }
}
