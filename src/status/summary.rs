//! What clients are told about a lease, from what is observed: its state, its services and their addresses.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    base::time::add_duration,
    builder::{dns_entry, names, object::Kind, ports, service::leased_ips},
    domains::report::{self, Domain},
    manifest::service::{Protocol, Service, ServiceName},
    observed::{lease::Observed, pod::Pod, running::Target},
    record::{
        status::{READY, RECONCILED, RevisionState, TenancyStatus},
        tenancy::{DesiredState, LeaseRecord, TenancySpec},
    },
    settings::Settings,
};

/// A lease's state in one word, as `status` shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeaseState {
    /// The wanted revision has no verdict yet.
    Deploying,
    /// The wanted revision is deployed, and all its pods are available.
    Running,
    /// The wanted revision is deployed, but some pods are not available.
    Degraded,
    /// The wanted revision failed. An earlier one may be serving.
    Failed,
    /// Its pods are stopped until it is resumed.
    Suspended,
    /// It has been closed, and some of its objects are left.
    Closing,
    /// Only its record is left.
    Closed,
    /// Its namespace exists and its record does not.
    Unrecorded,
    /// Its record is damaged, or a newer release has written it or one of its revisions.
    Unreadable,
}

impl LeaseState {
    pub const ALL: [Self; 9] = [
        Self::Deploying,
        Self::Running,
        Self::Degraded,
        Self::Failed,
        Self::Suspended,
        Self::Closing,
        Self::Closed,
        Self::Unrecorded,
        Self::Unreadable,
    ];

    /// The state of a lease that has a record. `ready` is whether its pods are available.
    pub fn of(spec: &TenancySpec, status: &TenancyStatus, ready: bool) -> Self {
        match (spec.state, status.state_of(spec.revision)) {
            (DesiredState::Closed, _) if status.closed_at.is_some() => Self::Closed,
            (DesiredState::Closed, _) => Self::Closing,
            (DesiredState::Suspended, _) => Self::Suspended,
            (_, RevisionState::Pending) => Self::Deploying,
            (_, RevisionState::Failed) => Self::Failed,
            _ if ready => Self::Running,
            _ => Self::Degraded,
        }
    }

    /// The state of an observed lease. `None` if it is no lease, such as a revision whose record was never written.
    pub fn observed(observed: &Observed) -> Option<Self> {
        if observed.unreadable().is_some() {
            return Some(Self::Unreadable);
        }
        match observed.readable_record() {
            Some(record) => Some(Self::of(&record.spec, &record.status, record.status.is_ready())),
            None => observed.namespace().filter(|(_, live)| !live.deleting).map(|_| Self::Unrecorded),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deploying => "Deploying",
            Self::Running => "Running",
            Self::Degraded => "Degraded",
            Self::Failed => "Failed",
            Self::Suspended => "Suspended",
            Self::Closing => "Closing",
            Self::Closed => "Closed",
            Self::Unrecorded => "Unrecorded",
            Self::Unreadable => "Unreadable",
        }
    }
}

/// What an operator should know about the lease, in a line; empty if all is well.
pub(crate) fn message(observed: &Observed) -> String {
    if let Some(cause) = observed.unreadable() {
        return format!("its record is left untouched, as {cause}");
    }
    let record = match observed.readable_record() {
        None if observed.namespace().is_some_and(|(_, live)| !live.is_ours) => {
            return "another provider daemon made it; `leasehold adopt` takes it over".into();
        }
        None => {
            return "it has no record, so it is left as it is; restore a backup, deploy its manifest again, or close it"
                .into();
        }
        Some(record) => record,
    };
    let problem = record.status.condition(RECONCILED).map(|condition| condition.message.clone());
    let is_degraded = LeaseState::observed(observed) == Some(LeaseState::Degraded);
    let shortage = if is_degraded { shortage(observed) } else { None };
    let parts = [Some(record.spec.reason.clone()), failure_message(record, &record.status), problem, shortage];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
}

/// Names the first service that lacks ready pods, and the state of one that is not ready.
fn shortage(observed: &Observed) -> Option<String> {
    for (service, _) in services(observed) {
        let pods = || observed.pods_of(&service.name).filter(|pod| pod.is_live());
        let ready = pods().filter(|pod| pod.ready).count();
        if ready < service.count as usize {
            let unready = pods().find(|pod| !pod.ready);
            let example = unready.map(|pod| format!(" ({} is {})", pod.name, pod.state)).unwrap_or_default();
            return Some(format!("service {} has {ready} of {} pods ready{example}", service.name, service.count));
        }
    }
    None
}

/// Why the wanted revision failed, and what runs in its place.
pub(crate) fn failure_message(record: &LeaseRecord, status: &TenancyStatus) -> Option<String> {
    let wanted = record.spec.revision;
    if record.spec.state == DesiredState::Closed {
        return None;
    }
    let failure = status.revision(wanted)?.failure.as_ref()?;
    let held = status.fallback.iter().filter(|(_, number)| Some(**number) != status.deployed);
    let held: Vec<String> = held.map(|(service, number)| format!("{service} stays on revision {number}")).collect();
    let outcome = match status.deployed {
        None => String::new(),
        Some(deployed) if held.is_empty() => format!("; revision {deployed} runs in its place"),
        Some(_) => {
            format!("; {}, whose container has run on the volume, until you deploy or roll back", held.join(" and "))
        }
    };
    Some(format!("revision {wanted} failed: {}{outcome}", failure.summary()))
}

/// Since when an active lease has not been ready, if that is for longer than the settings allow.
pub(crate) fn unhealthy_since(observed: &Observed, settings: &Settings, now: Timestamp) -> Option<Timestamp> {
    let LeasePresence::UnreadySince(since) = presence(observed) else { return None };
    (add_duration(since, settings.chain.unhealthy_after) <= now).then_some(since)
}

/// What the cluster has of the observed lease, and whether that is ready.
pub(crate) fn presence(observed: &Observed) -> LeasePresence {
    let Some(LeaseRecord { spec, status, generation, .. }) = observed.readable_record() else {
        return if observed.is_empty() { LeasePresence::Absent } else { LeasePresence::Present };
    };
    // A status from before the latest command, such as a resume, says nothing about the lease now.
    let is_current = status.observed_generation >= *generation;
    match (spec.state, status.condition(READY)) {
        (DesiredState::Closed, _) => LeasePresence::Closed,
        (DesiredState::Active, Some(ready)) if is_current && !status.is_ready() => {
            LeasePresence::UnreadySince(ready.last_transition_time.0)
        }
        _ => LeasePresence::Present,
    }
}

/// The services that the lease runs now, each with its revision.
pub(crate) fn services(observed: &Observed) -> Vec<(&Service, u32)> {
    observed.readable_record().map(|record| services_with(observed, record, &record.status)).unwrap_or_default()
}

/// The services that the lease runs once `record` has this `status`.
pub(super) fn services_with<'a>(
    observed: &'a Observed,
    record: &LeaseRecord,
    status: &TenancyStatus,
) -> Vec<(&'a Service, u32)> {
    match Target::choose(observed, record, &status.fallback) {
        Ok(target) if status.closed_at.is_none() => {
            target.services.iter().map(|(service, _)| *service).zip(target.choice.into_values()).collect()
        }
        _ => Vec::new(),
    }
}

/// The pods that have not ended and belong to none of the lease's [`services`]: those of jobs, of pre-pulls, and of a
/// service that is being removed.
pub(crate) fn other_pods(observed: &Observed) -> Vec<&Pod> {
    let listed: HashSet<&ServiceName> = services(observed).into_iter().map(|(service, _)| &service.name).collect();
    let is_listed = |pod: &Pod| pod.service.as_ref().is_some_and(|service| listed.contains(service));
    observed.pods.values().map(|pod| &**pod).filter(|pod| !pod.has_ended && !is_listed(pod)).collect()
}

/// How the public reaches a service.
#[derive(Debug, Default)]
pub(crate) struct Addresses {
    /// The hosts of its HTTP routes.
    pub uris: Vec<String>,
    /// The service's hosts to which the lease has no claim.
    pub withheld_hosts: Vec<String>,
    /// Its ports that are reached through node ports.
    pub forwarded_ports: Vec<PublicPort>,
    /// Its ports on leased IPs.
    pub ips: Vec<PublicPort>,
    pub certificates: Vec<HostCertificate>,
    /// The state of each of its own hosts, if the provider checks domains.
    pub domains: Vec<Domain>,
}

/// The TLS certificate of one host.
#[derive(Debug, Serialize)]
pub(crate) struct HostCertificate {
    pub host: String,
    /// It has been issued.
    pub ready: bool,
    /// What cert-manager says about it.
    pub message: String,
}

/// A TCP or UDP port that the public can reach.
#[derive(Debug)]
pub(crate) struct PublicPort {
    /// The public hostname, or the leased IP; `None` while there is none.
    pub host: Option<String>,
    /// The DNS name of the leased IP, once it has an entry.
    pub dns_name: Option<String>,
    /// The port in the container.
    pub port: u32,
    /// The port on `host`.
    pub external_port: u32,
    pub protocol: Protocol,
}

/// The public addresses that `service` has now.
pub(crate) fn addresses(observed: &Observed, service: &Service, settings: &Settings) -> Addresses {
    let accepted: Vec<&String> = service.accepted_hosts().collect();
    Addresses {
        uris: uris(observed, service, &accepted, settings),
        withheld_hosts: withheld_hosts(observed, service),
        forwarded_ports: forwarded_ports(observed, service, settings),
        ips: leased_ip_ports(observed, service, settings),
        certificates: certificates(observed, service),
        domains: accepted.iter().filter_map(|host| report::describe(host, observed, settings)).collect(),
    }
}

/// The hosts of the service's routes: first those that it has `accepted`, as written, and then the generated one. The
/// load balancer's own addresses follow if the settings ask for them.
fn uris(observed: &Observed, service: &Service, accepted: &[&String], settings: &Settings) -> Vec<String> {
    let routes = || observed.of_service(&service.name, Kind::is_route).filter(|(_, live)| !live.deleting);
    let mut uris: Vec<String> = routes().map(|((_, host), _)| host.clone()).collect();
    uris.sort_by_key(|host| accepted.iter().position(|own| *own == host).unwrap_or(usize::MAX));
    if settings.routing.expose_lb_hosts {
        for address in routes().flat_map(|(_, live)| &live.addresses) {
            if !uris.contains(address) {
                uris.push(address.clone());
            }
        }
    }
    uris.dedup();
    uris
}

/// The hosts that `service` accepts and the lease has no claim to. A revision that is still pending may yet make its claims.
pub(super) fn withheld_hosts(observed: &Observed, service: &Service) -> Vec<String> {
    let has_verdict = observed
        .readable_record()
        .is_some_and(|record| record.status.state_of(record.spec.revision) != RevisionState::Pending);
    if !has_verdict {
        return Vec::new();
    }
    let is_claimed = |host: &str| observed.objects.contains_key(&(Kind::ProviderHost, host.into()));
    service.accepted_hosts().filter(|host| !is_claimed(host)).cloned().collect()
}

/// The service's forwarded ports that have a node port.
fn forwarded_ports(observed: &Observed, service: &Service, settings: &Settings) -> Vec<PublicPort> {
    let Some(live) = observed.objects.get(&(Kind::Service, names::node_port_service(&service.name))) else {
        return Vec::new();
    };
    let host = Some(&settings.pods.public_hostname).filter(|host| !host.is_empty());
    let public_ports = ports::forwarded(service).into_iter().filter_map(|port| {
        let node_port =
            live.node_ports.iter().find(|live| live.port == port.number && live.protocol == port.protocol.as_str())?;
        Some(PublicPort {
            host: host.cloned(),
            dns_name: None,
            port: port.target,
            external_port: node_port.number,
            protocol: port.protocol,
        })
    });
    public_ports.collect()
}

/// The ports that the service exposes on leased IPs.
fn leased_ip_ports(observed: &Observed, service: &Service, settings: &Settings) -> Vec<PublicPort> {
    let dns_name = |endpoint| {
        let name = dns_entry::leased_ip_name(&observed.readable_record()?.spec.lease, endpoint, settings);
        observed.objects.contains_key(&(Kind::DnsEndpoint, name.clone())).then_some(name)
    };
    leased_ips(service)
        .map(|(name, expose)| PublicPort {
            host: observed.objects.get(&(Kind::Service, name)).and_then(|live| live.addresses.first().cloned()),
            dns_name: dns_name(&expose.ip),
            port: expose.port,
            external_port: expose.effective_port(),
            protocol: expose.proto,
        })
        .collect()
}

fn certificates(observed: &Observed, service: &Service) -> Vec<HostCertificate> {
    let certificates = observed.of_service(&service.name, |kind| kind == Kind::Certificate).map(|((_, host), live)| {
        let (ready, message) = live.issued.clone().unwrap_or((false, "cert-manager has not seen it yet".into()));
        HostCertificate { host: host.clone(), ready, message: message.into() }
    });
    certificates.collect()
}

/// What the cluster has of a lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeasePresence {
    /// Nothing of it is there.
    Absent,
    /// Something of it is there, and it is not known to be unready.
    Present,
    /// It is active, and has not been ready since this time.
    UnreadySince(Timestamp),
    /// Its record says that it is closed.
    Closed,
}
