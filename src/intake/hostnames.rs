//! Who may have a hostname: the first to ask, and after that its owner for a while.
//!
//! Where the provider takes proof of ownership, a host that another tenant has is not refused but *contested*. The lease
//! goes without it until a look-up finds the proof.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::context::IntakeContext;
use crate::{
    base::{
        diagnostic::{Diagnostic, quote},
        time::add_duration,
    },
    builder::object::Kind,
    domains::report::proof_record,
    manifest::{
        Group, MAX_EXPOSES,
        service::{Expose, Service, ServiceName},
    },
    observed::lease::Observed,
    record::tenancy::{ReleasedHost, TenancySpec},
    settings::Settings,
};

/// A service has an HTTP port that no host and no leased IP leads to.
#[derive(Debug, thiserror::Error)]
#[error("service {} needs a host under `accept`, as this provider generates none", quote(.0))]
pub(crate) struct UnreachableService(ServiceName);

/// Checks that every ingress of a group can be reached, on a provider that generates no hosts.
pub(crate) fn check_reachable(group: &Group, settings: &Settings) -> Result<(), UnreachableService> {
    if settings.routing.static_hosts {
        return Ok(());
    }
    let is_unreachable = |expose: &Expose| expose.is_ingress() && expose.hosts().is_empty() && !expose.has_leased_ip();
    match group.services.iter().find(|service| service.exposes().iter().any(is_unreachable)) {
        Some(service) => Err(UnreachableService(service.name.clone())),
        None => Ok(()),
    }
}

/// The hostnames that the HTTP exposes of `group` accept.
pub(crate) fn accepted_by(group: &Group) -> Vec<String> {
    group.services.iter().flat_map(Service::accepted_hosts).cloned().collect()
}

/// Makes `spec` ask for `hosts`, and hold for its owner those that the lease has and gives up.
pub(super) fn set(spec: &mut TenancySpec, hosts: Vec<String>, observed: &Observed, context: &IntakeContext<'_>) {
    let until = Time(add_duration(context.now, context.settings.routing.hostname_hold));
    let had = spec.hosts.iter().filter(|host| observed.objects.contains_key(&(Kind::ProviderHost, (*host).clone())));
    let newly_released = had.map(|host| ReleasedHost { host: host.clone(), until: until.clone() });
    spec.released = newly_released
        .chain(spec.released.drain(..))
        .filter(|released| released.until.0 > context.now && !hosts.contains(&released.host))
        .take(MAX_EXPOSES)
        .collect();
    // A new revision must not win back what a proof has taken.
    let stays_contested = |host: &String| spec.contested.contains(host);
    (spec.contested, spec.hosts) = hosts.into_iter().partition(stays_contested);
}

/// Makes the lease give up `host`, of which another tenant has proven to be the owner.
pub(super) fn give_up(spec: &mut TenancySpec, host: &str) {
    spec.hosts.retain(|own| own != host);
    if !spec.contested.iter().any(|contested| contested == host) {
        spec.contested.push(host.into());
    }
}

/// Reserves `host` for the lease, if it was contested.
pub(super) fn claim(spec: &mut TenancySpec, host: &str) {
    spec.hosts.extend(spec.contested.extract_if(.., |contested| contested == host));
}

/// What stands in the way of a lease's hostnames.
#[derive(Default)]
pub(super) struct HostnameCheck {
    /// A line for each hostname that its owner may not have, which refuses the request.
    pub faults: Vec<String>,
    /// A warning for each hostname that is withheld, as another lease has it.
    pub warnings: Vec<Diagnostic>,
}

/// Checks the hostnames that `spec` asks for against the other leases, and marks those that are contested.
pub(super) fn check_and_contest(spec: &mut TenancySpec, context: &IntakeContext<'_>) -> HostnameCheck {
    let mut check = HostnameCheck::default();
    for host in &spec.hosts.clone() {
        let conflicts = (context.hostname_conflicts)(host);
        let (own, others): (Vec<_>, Vec<_>) =
            conflicts.iter().partition(|conflict| conflict.lease.owner() == spec.lease.owner());
        let held_until = others.iter().filter_map(|conflict| conflict.until).filter(|until| *until > context.now).max();
        let is_in_use = others.iter().any(|conflict| conflict.until.is_none());
        if context.settings.dns.accepts_proof && (is_in_use || held_until.is_some()) {
            give_up(spec, host);
            continue;
        }
        let host = quote(host);
        if is_in_use {
            check.faults.push(format!("hostname {host} is in use by another tenant; accept another host"));
        } else if let Some(until) = held_until {
            check.faults.push(format!(
                "hostname {host} is held for its last tenant until {until:.0}; send the manifest again then"
            ));
        } else if let Some(conflict) = own.iter().find(|conflict| conflict.until.is_none()) {
            check.warnings.push(Diagnostic::warning(
                format!("hostname {host} is withheld, as your lease with dseq {} holds it", conflict.lease.dseq()),
                "it moves here when that lease drops it or closes, or when you migrate it",
            ));
        }
    }
    for host in &spec.contested {
        check.warnings.push(Diagnostic::warning(
            format!("hostname {} is withheld, as another tenant has it", quote(host)),
            format!("if the domain is yours, add the record {}", proof_record(host, &spec.lease)),
        ));
    }
    check
}
