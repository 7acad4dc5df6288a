//! Which of a lease's hosts have a state, and what is known of each.

use std::collections::BTreeMap;

use crate::{
    builder::object::Kind,
    lease::looks_generated,
    observed::lease::Observed,
    record::{
        domain::DomainStatus,
        tenancy::{DesiredState, LeaseRecord},
    },
    settings::Settings,
};

/// The most hosts of one lease that are looked up.
const MAX_CHECKED_HOSTS: usize = 100;

/// The hosts to look up: those of the wanted revision, and those that an earlier one still serves.
pub(crate) fn checked_hosts<'a>(observed: &'a Observed, record: &'a LeaseRecord, settings: &Settings) -> Vec<&'a str> {
    let spec = &record.spec;
    let mut hosts = Vec::new();
    if settings.dns.resolver.is_none() || spec.state == DesiredState::Closed {
        return hosts;
    }
    let claimed = observed.of_kind(|kind| kind == Kind::ProviderHost).map(|((_, host), _)| host);
    let own = claimed.filter(|host| !looks_generated(host, &settings.routing.domain));
    for host in spec.hosts.iter().chain(&spec.contested).chain(own) {
        if hosts.len() == MAX_CHECKED_HOSTS {
            break;
        }
        if !hosts.contains(&host.as_str()) {
            hosts.push(host);
        }
    }
    hosts
}

/// The stored state of `host`, which is the same on every replica.
pub(super) fn stored(host: &str, record: &LeaseRecord) -> DomainStatus {
    let contested = record.spec.contested.iter().any(|contested| contested == host);
    DomainStatus { contested, ..record.status.domains.get(host).copied().unwrap_or_default() }
}

/// What is known of `host`: the latest findings, and for the rest what is stored.
pub(crate) fn of(host: &str, observed: &Observed, record: &LeaseRecord) -> DomainStatus {
    let found = observed.domain_findings.get(host).copied().unwrap_or_default();
    let stored = stored(host, record);
    DomainStatus { contested: stored.contested, ..found.or(stored) }
}

/// The states to store in the lease's status.
pub(crate) fn to_store(
    observed: &Observed,
    record: &LeaseRecord,
    settings: &Settings,
) -> BTreeMap<String, DomainStatus> {
    let states =
        checked_hosts(observed, record, settings).into_iter().map(|host| (host.into(), of(host, observed, record)));
    states.filter(|(_, status)| *status != DomainStatus::default()).collect()
}
