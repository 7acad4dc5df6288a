//! A lease as its tenant sees it.

use serde_json::{Map, Value, json};

use super::{grants::Services, wire::akash::provider::lease::v1 as wire};
use crate::{
    base::json::put,
    manifest::{Group, Manifest},
    observed::lease::Observed,
    record::tenancy::DesiredState,
    settings::Settings,
    status::summary::{self, CertificateStatus},
};

pub(super) struct ServiceView {
    pub wire: wire::ServiceStatus,
    certificates: Vec<CertificateStatus>,
}

pub(super) fn services(observed: &Observed, allowed: &Services, settings: &Settings) -> Vec<ServiceView> {
    let visible = summary::services(observed).into_iter().filter(|(service, _)| allowed.has(&service.name));
    let view = |(service, _): (&crate::manifest::service::Service, u32)| {
        let (addresses, name) = (summary::addresses(observed, service, settings), &service.name);
        let workload = observed.workload(name).cloned().unwrap_or_default();
        let [total, updated_replicas, ready_replicas, available] =
            [workload.total, workload.updated, workload.ready, workload.available]
                .map(|count| count.try_into().unwrap_or(i32::MAX));
        let ports = addresses.forwarded_ports.into_iter().map(|port| wire::ForwarderPortStatus {
            host: port.host.unwrap_or_default(),
            port: port.port,
            external_port: port.external_port,
            proto: port.protocol.as_str().into(),
            name: name.clone(),
        });
        let ips = addresses.ips.into_iter().filter_map(|port| {
            Some(wire::LeaseIpStatus {
                port: port.port,
                external_port: port.external_port,
                protocol: port.protocol.as_str().into(),
                ip: port.host?,
            })
        });
        let status = wire::LeaseServiceStatus {
            available,
            total,
            uris: addresses.uris,
            observed_generation: workload.observed_generation.into(),
            replicas: total,
            updated_replicas,
            ready_replicas,
            available_replicas: available,
        };
        let wire = wire::ServiceStatus {
            name: name.clone(),
            status: Some(status),
            ports: ports.collect(),
            ips: ips.collect(),
        };
        ServiceView { wire, certificates: addresses.certificates }
    };
    visible.map(view).collect()
}

impl ServiceView {
    pub fn to_json(&self) -> Value {
        let status = self.wire.status.clone().unwrap_or_default();
        let mut json = json!({
            "name": self.wire.name,
            "available": status.available,
            "total": status.total,
            "uris": Some(status.uris).filter(|uris| !uris.is_empty()),
            "observed_generation": status.observed_generation,
            "replicas": status.replicas,
            "updated_replicas": status.updated_replicas,
            "ready_replicas": status.ready_replicas,
            "available_replicas": status.available_replicas,
        });
        if !self.certificates.is_empty() {
            put(&mut json, &["certificates"], json!(self.certificates));
        }
        json
    }
}

/// The three maps each have the key style that Go's clients expect of them.
pub(super) fn to_json(observed: &Observed, allowed: &Services, settings: &Settings) -> Value {
    let views = services(observed, allowed, settings);
    let by_service = |items: &dyn Fn(&wire::ServiceStatus) -> Vec<Value>| {
        let listed =
            views.iter().map(|view| (view.wire.name.clone(), items(&view.wire))).filter(|(_, items)| !items.is_empty());
        Some(listed.map(|(name, items)| (name, items.into())).collect::<Map<_, _>>()).filter(|map| !map.is_empty())
    };
    let port = |p: &wire::ForwarderPortStatus| {
        let host = crate::base::json::non_empty(&p.host);
        crate::base::json::compact(
            json!({"host": host, "port": p.port, "externalPort": p.external_port, "proto": p.proto, "name": p.name}),
        )
    };
    let ip = |ip: &wire::LeaseIpStatus| json!({"Port": ip.port, "ExternalPort": ip.external_port, "Protocol": ip.protocol, "IP": ip.ip});
    let mut status = json!({
        "services": views.iter().map(|view| (view.wire.name.clone(), view.to_json())).collect::<Map<_, _>>(),
        "forwarded_ports": by_service(&|service| service.ports.iter().map(port).collect()),
        "ips": by_service(&|service| service.ips.iter().map(ip).collect()),
    });
    let errors = errors(observed, allowed);
    if !errors.is_empty() {
        put(&mut status, &["errors"], errors);
    }
    status
}

fn errors(observed: &Observed, allowed: &Services) -> Vec<String> {
    let Some(record) = observed.readable_record() else { return Vec::new() };
    let failed = record.status.revision(record.spec.revision).and_then(|revision| revision.failure.as_ref());
    let failure = summary::failure_message(record, &record.status)
        .filter(|_| failed.is_some_and(|failure| allowed.has(&failure.service)));
    let suspension =
        (record.spec.state == DesiredState::Suspended).then(|| "the provider has suspended this lease".to_owned());
    failure.into_iter().chain(suspension).collect()
}

/// The latest manifest, with only this lease's group.
pub(super) fn manifest(observed: &Observed, allowed: &Services) -> Option<String> {
    let group = observed.revision(observed.readable_record()?.spec.revision)?.group();
    let services = group.services.iter().filter(|service| allowed.has(&service.name)).cloned().collect();
    Some(Manifest { groups: vec![Group { name: group.name.clone(), services }] }.to_json())
}
