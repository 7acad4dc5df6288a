//! What a pod may know of its lease. Nothing here reads an env value, a credential or a node's name.

use std::{collections::BTreeSet, net::IpAddr};

use super::wire;
use crate::{
    builder::{names, object::Kind},
    manifest::service::Service,
    observed::{lease::Observed, pod::Pod},
    settings::Settings,
    status::summary::{self, LeaseState},
};

pub(super) struct Documents {
    pub lease: wire::Lease,
    pub peers: wire::Peers,
}

/// Which peers are asked for.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Filter {
    pub service: Option<String>,
    pub ready: bool,
}

impl Documents {
    /// `None` if the lease has no record that can be read.
    pub fn of(observed: &Observed, settings: &Settings) -> Option<Self> {
        let (spec, services) = (&observed.readable_record()?.spec, summary::services(observed));
        let (id, namespace) = (&spec.lease, spec.lease.namespace());
        let domain = format!("{namespace}.svc.{}", settings.metadata.cluster_domain);
        let mut peers = Vec::new();
        for (service, _) in &services {
            let mut pods: Vec<&Pod> = observed.pods_of(&service.name).filter(|pod| pod.is_live()).collect();
            pods.sort_by_key(|pod| (pod.is_canary, pod.rank().unwrap_or(u32::MAX)));
            peers.extend(pods.into_iter().map(|pod| peer(observed, service, pod, &domain)));
        }
        let lease = wire::Lease {
            id: Some(wire::LeaseId {
                owner: id.owner().to_string(),
                dseq: id.dseq().to_string(),
                gseq: id.gseq(),
                oseq: id.oseq(),
                provider: id.provider().to_string(),
            }),
            namespace,
            version: spec.revisions.last().map(|entry| entry.version.clone()).unwrap_or_default(),
            revision: spec.revision,
            state: LeaseState::observed(observed)?.as_str().into(),
            services: services
                .iter()
                .map(|(service, _)| (service.name.clone(), describe(observed, service, settings)))
                .collect(),
        };
        let expected = services.iter().map(|(service, _)| (service.name.clone(), service.count)).collect();
        Some(Self { lease, peers: wire::Peers { peers, expected } })
    }

    pub fn caller(&self, observed: &Observed, pod: &Pod) -> wire::Caller {
        let name = pod.service.clone().unwrap_or_default();
        let service = self.lease.services.get(&name).cloned().unwrap_or_default();
        let has_its_template = |number: &u32| {
            observed
                .revision(*number)
                .and_then(|r| r.templates.get(&name))
                .is_some_and(|pin| pin.digest == pod.template)
        };
        let running =
            summary::services(observed).into_iter().find(|(service, _)| service.name == name).map(|(_, number)| number);
        let kept = observed
            .readable_record()
            .into_iter()
            .flat_map(|record| record.spec.revisions.iter().rev())
            .map(|entry| entry.number);
        wire::Caller {
            revision: running.into_iter().chain(kept).find(has_its_template).unwrap_or(0),
            service: name,
            pod: pod.name.clone(),
            ip: pod.ip.map(|ip| ip.to_string()),
            rank: pod.rank(),
            uris: service.uris,
            forwarded_ports: service.forwarded_ports,
            ips: service.ips,
        }
    }

    /// `None` if the lease has no such service.
    pub fn peers(&self, filter: &Filter) -> Option<wire::Peers> {
        let is_asked = |service: &String| filter.service.as_ref().is_none_or(|asked| asked == service);
        let peers = self.peers.peers.iter().filter(|peer| is_asked(&peer.service) && (peer.ready || !filter.ready));
        let expected = self
            .peers
            .expected
            .iter()
            .filter(|(service, _)| is_asked(service))
            .map(|(service, count)| (service.clone(), *count));
        Some(wire::Peers { peers: peers.cloned().collect(), expected: expected.collect() })
            .filter(|found| !found.expected.is_empty())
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

fn describe(observed: &Observed, service: &Service, settings: &Settings) -> wire::Service {
    let (addresses, leased) = (summary::addresses(observed, service, settings), &service.resources);
    let storage = leased.storage.iter().map(|volume| wire::Volume {
        name: volume.name.clone(),
        bytes: volume.size,
        persistent: volume.is_persistent(),
        class: volume.class().map(Into::into),
    });
    let forwarded = addresses.forwarded_ports.into_iter().map(|port| wire::ForwardedPort {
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
    wire::Service {
        count: service.count,
        ready: observed.pods_of(&service.name).filter(|pod| pod.is_live() && pod.ready).map(|_| 1).sum(),
        resources: Some(wire::Resources {
            cpu_millis: leased.cpu.units,
            memory_bytes: leased.memory.size,
            gpus: leased.gpu.units,
            storage: storage.collect(),
        }),
        uris: addresses.uris,
        forwarded_ports: forwarded.collect(),
        ips: ips.collect(),
    }
}

fn peer(observed: &Observed, service: &Service, pod: &Pod, domain: &str) -> wire::Peer {
    let exists = |name: &String| observed.objects.contains_key(&(Kind::Service, name.clone()));
    let label =
        |ip: IpAddr| if pod.has_stable_name { pod.name.clone() } else { ip.to_string().replace(['.', ':'], "-") };
    let dns = match Some(names::headless_service(&service.name)).filter(exists) {
        Some(headless) => pod.ip.map(|ip| format!("{}.{headless}.{domain}", label(ip))),
        None => exists(&service.name).then(|| format!("{}.{domain}", service.name)),
    };
    let ports: BTreeSet<_> = service.exposes().iter().map(|expose| (expose.port, expose.proto)).collect();
    wire::Peer {
        service: service.name.clone(),
        pod: pod.name.clone(),
        ip: pod.ip.map(|ip| ip.to_string()),
        dns,
        rank: pod.rank(),
        ready: pod.ready,
        canary: pod.is_canary,
        ports: ports
            .into_iter()
            .map(|(port, protocol)| wire::Port { port, protocol: protocol.as_str().into() })
            .collect(),
    }
}
