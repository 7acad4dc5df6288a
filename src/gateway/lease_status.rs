//! A lease's status and manifest, as its tenant sees them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::grants::AllowedServices;
use crate::{
    base::json::{compact, non_empty, put},
    chain::wire::akash::provider::lease::v1 as wire,
    domains::report::Domain,
    manifest::{Group, Manifest, service::Service},
    observed::lease::Observed,
    settings::Settings,
    status::{
        notices::{self, NoticeKind},
        summary::{self, HostCertificate, PublicPort},
    },
};

/// The status of one service.
pub(super) struct ServiceView {
    /// The status as gRPC gives it.
    pub wire: wire::ServiceStatus,
    /// The certificates of its hosts, which only REST shows.
    certificates: Vec<HostCertificate>,
    /// The state of its own hosts, which only REST shows.
    domains: Vec<Domain>,
    /// The DNS name of each of its leased IPs that has one, which only REST shows.
    ip_names: BTreeMap<String, String>,
}

impl ServiceView {
    fn of(observed: &Observed, service: &Service, settings: &Settings) -> Self {
        let name = &service.name;
        let addresses = summary::addresses(observed, service, settings);
        let workload = observed.workload(name).cloned().unwrap_or_default();
        let count = |replicas: u32| i32::try_from(replicas).unwrap_or(i32::MAX);
        let status = wire::LeaseServiceStatus {
            available: count(workload.available),
            total: count(workload.total),
            uris: addresses.uris,
            observed_generation: workload.observed_generation.into(),
            replicas: count(workload.total),
            updated_replicas: count(workload.updated),
            ready_replicas: count(workload.ready),
            available_replicas: count(workload.available),
        };
        let ip_names = addresses.ips.iter().filter_map(|port| port.host.clone().zip(port.dns_name.clone())).collect();
        let wire = wire::ServiceStatus {
            name: name.to_string(),
            status: Some(status),
            ports: addresses.forwarded_ports.into_iter().map(|port| forwarded_port(port, name)).collect(),
            ips: addresses.ips.into_iter().filter_map(leased_ip).collect(),
        };
        Self { wire, certificates: addresses.certificates, domains: addresses.domains, ip_names }
    }

    /// The status as REST gives it.
    pub fn to_json(&self) -> Value {
        let status = self.wire.status.clone().unwrap_or_default();
        let uris = if status.uris.is_empty() { Value::Null } else { status.uris.into() };
        let mut json = json!({
            "name": self.wire.name,
            "available": status.available,
            "total": status.total,
            "uris": uris,
            "observed_generation": status.observed_generation,
            "replicas": status.replicas,
            "updated_replicas": status.updated_replicas,
            "ready_replicas": status.ready_replicas,
            "available_replicas": status.available_replicas,
        });
        if !self.certificates.is_empty() {
            put(&mut json, &["certificates"], json!(self.certificates));
        }
        if !self.domains.is_empty() {
            put(&mut json, &["domains"], json!(self.domains));
        }
        if !self.ip_names.is_empty() {
            put(&mut json, &["ip_names"], json!(self.ip_names));
        }
        json
    }
}

fn forwarded_port(port: PublicPort, service: &str) -> wire::ForwarderPortStatus {
    wire::ForwarderPortStatus {
        host: port.host.unwrap_or_default(),
        port: port.port,
        external_port: port.external_port,
        proto: port.protocol.as_str().into(),
        name: service.into(),
    }
}

/// The status of a port on a leased IP, or `None` while it has no address.
fn leased_ip(port: PublicPort) -> Option<wire::LeaseIpStatus> {
    Some(wire::LeaseIpStatus {
        port: port.port,
        external_port: port.external_port,
        protocol: port.protocol.as_str().into(),
        ip: port.host?,
    })
}

/// The status of each service that the lease runs and the caller may see.
pub(super) fn services(observed: &Observed, allowed: &AllowedServices, settings: &Settings) -> Vec<ServiceView> {
    summary::services(observed)
        .into_iter()
        .filter(|(service, _)| allowed.has(&service.name))
        .map(|(service, _)| ServiceView::of(observed, service, settings))
        .collect()
}

/// The lease's status as REST gives it. Its three maps each have the key style that Go's clients expect of them.
pub(super) fn to_json(observed: &Observed, allowed: &AllowedServices, settings: &Settings) -> Value {
    let views = services(observed, allowed, settings);
    let mut status = json!({
        "services": views.iter().map(|view| (view.wire.name.clone(), view.to_json())).collect::<Map<_, _>>(),
        "forwarded_ports": by_service(&views, |service| service.ports.iter().map(forwarded_port_json).collect()),
        "ips": by_service(&views, |service| service.ips.iter().map(leased_ip_json).collect()),
    });
    let errors = errors(observed, allowed);
    if !errors.is_empty() {
        put(&mut status, &["errors"], errors);
    }
    status
}

/// Maps the name of each service that has any items to those items. It is null if none has.
fn by_service(views: &[ServiceView], items_of: fn(&wire::ServiceStatus) -> Vec<Value>) -> Value {
    let mut map = Map::new();
    for view in views {
        let items = items_of(&view.wire);
        if !items.is_empty() {
            map.insert(view.wire.name.clone(), items.into());
        }
    }
    if map.is_empty() { Value::Null } else { map.into() }
}

fn forwarded_port_json(port: &wire::ForwarderPortStatus) -> Value {
    compact(json!({
        "host": non_empty(&port.host),
        "port": port.port,
        "externalPort": port.external_port,
        "proto": port.proto,
        "name": port.name,
    }))
}

fn leased_ip_json(ip: &wire::LeaseIpStatus) -> Value {
    json!({"Port": ip.port, "ExternalPort": ip.external_port, "Protocol": ip.protocol, "IP": ip.ip})
}

/// What is wrong with the lease: the failure of its latest revision, if the caller may see that service, and a
/// suspension.
fn errors(observed: &Observed, allowed: &AllowedServices) -> Vec<String> {
    let mut errors = Vec::new();
    let Some(record) = observed.readable_record() else { return errors };
    let failure = record.status.revision(record.spec.revision).and_then(|revision| revision.failure.as_ref());
    if failure.is_some_and(|failure| allowed.has(&failure.service))
        && let Some(message) = summary::failure_message(record, &record.status)
    {
        errors.push(message);
    }
    if let Some((NoticeKind::Suspension, message)) = notices::stop_reason(record) {
        errors.push(message);
    }
    errors
}

/// The latest manifest as JSON, with only this lease's group and the services that the caller may see.
pub(super) fn manifest(observed: &Observed, allowed: &AllowedServices) -> Option<String> {
    let record = observed.readable_record()?;
    let group = observed.revision(record.spec.revision)?.group_as_written();
    let services = group.services.iter().filter(|service| allowed.has(&service.name)).cloned().collect();
    Some(Manifest { groups: vec![Group { name: group.name.clone(), services }] }.to_json())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{intake::request::LeaseCommand, simulator::instant::World, status::warnings};

    #[test]
    fn a_tenant_is_told_why_its_lease_is_suspended() {
        let mut world = World::new(&[]);
        world.deploy(&json!({"web": {}})).unwrap();
        world.submit(LeaseCommand::Suspend { reason: "phishing".into() }).unwrap();
        let told = "the provider has suspended this lease: phishing";
        assert_eq!(errors(&world.observed, &AllowedServices::All), [told]);
        let standing = warnings::of_state(&world.observed, &world.settings, world.now);
        assert_eq!(standing.iter().find(|warning| warning.reason == "Suspended").unwrap().message, told);
    }
}
