//! What is told about a lease, from what is observed.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::{
    builder::{names, object::Kind, ports, service::leased_ips},
    manifest::service::{Protocol, Service},
    observed::{lease::Observed, pod::Pod, running::Target},
    record::{
        status::{RECONCILED, RevisionState, TenancyStatus},
        tenancy::{DesiredState, LeaseRecord, TenancySpec},
    },
    settings::Settings,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeaseState {
    Deploying,
    Running,
    /// Deployed, but some pods are not available.
    Degraded,
    /// The wanted revision failed. An earlier one may be serving.
    Failed,
    Suspended,
    Closing,
    Closed,
    /// Its namespace exists and its record does not.
    Unrecorded,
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

    pub(crate) fn of(spec: &TenancySpec, status: &TenancyStatus, ready: bool) -> Self {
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

    /// `None` if what is observed is no lease, such as a revision whose record was never written.
    pub fn observed(observed: &Observed) -> Option<Self> {
        match observed.readable_record() {
            _ if observed.unreadable().is_some() => Some(Self::Unreadable),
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
        None if observed.namespace().is_some_and(|(_, live)| !live.ours) => {
            return "another provider daemon made it; `leasehold adopt` takes it over".into();
        }
        None => return "it has no record, so it is left as it is; deploy its manifest again, or close it".into(),
        Some(record) => record,
    };
    let problem = record.status.condition(RECONCILED).map(|condition| condition.message.clone());
    let is_degraded = LeaseState::observed(observed) == Some(LeaseState::Degraded);
    let shortage = if is_degraded { shortage(observed) } else { None };
    let parts = [Some(record.spec.reason.clone()), failure_message(record, &record.status), problem, shortage];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
}

/// The first service that lacks ready pods, and the state of one that is not ready.
fn shortage(observed: &Observed) -> Option<String> {
    services(observed).into_iter().find_map(|(service, _)| {
        let pods = || observed.pods_of(&service.name).filter(|pod| pod.is_live());
        let ready = pods().filter(|pod| pod.ready).count();
        let example = pods().find(|pod| !pod.ready).map(|pod| format!(" ({} is {})", pod.name, pod.state));
        (ready < service.count as usize).then(|| {
            format!(
                "service {} has {ready} of {} pods ready{}",
                service.name,
                service.count,
                example.unwrap_or_default()
            )
        })
    })
}

/// Why the wanted revision failed, and what runs in its place.
pub(crate) fn failure_message(record: &LeaseRecord, status: &TenancyStatus) -> Option<String> {
    let wanted = record.spec.revision;
    let failure = status.revision(wanted)?.failure.as_ref().filter(|_| record.spec.state != DesiredState::Closed)?;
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
pub(crate) fn unhealthy_since(
    observed: &Observed,
    settings: &Settings,
    now: jiff::Timestamp,
) -> Option<jiff::Timestamp> {
    let LeasePresence::UnreadySince(since) = presence(observed) else { return None };
    (crate::base::time::later(since, settings.chain.unhealthy_after) <= now).then_some(since)
}

pub(crate) fn presence(observed: &Observed) -> LeasePresence {
    let Some(LeaseRecord { spec, status, generation, .. }) = observed.readable_record() else {
        return if observed.is_empty() { LeasePresence::Absent } else { LeasePresence::Present };
    };
    // A status from before the latest command, such as a resume, says nothing about the lease now.
    let is_current = status.observed_generation >= *generation;
    match (spec.state, status.condition(crate::record::status::READY)) {
        (DesiredState::Closed, _) => LeasePresence::Closed,
        (DesiredState::Active, Some(ready)) if is_current && !status.is_ready() => {
            LeasePresence::UnreadySince(ready.last_transition_time.0)
        }
        _ => LeasePresence::Present,
    }
}

/// The services that the lease runs now, each with its revision.
pub(crate) fn services(observed: &Observed) -> Vec<(&Service, u32)> {
    let record = observed.readable_record().filter(|record| record.status.closed_at.is_none());
    let target = record.and_then(|record| Target::choose(observed, record, &record.status.fallback).ok());
    target
        .map(|target| target.services.iter().map(|(service, _)| *service).zip(target.choice.into_values()).collect())
        .unwrap_or_default()
}

/// The pods that have not ended and belong to none of the lease's [`services`]: those of jobs, of pre-pulls, and of a
/// service that is being removed.
pub(crate) fn other_pods(observed: &Observed) -> Vec<&Pod> {
    let listed: HashSet<&String> = services(observed).into_iter().map(|(service, _)| &service.name).collect();
    let is_listed = |pod: &Pod| pod.service.as_ref().is_some_and(|service| listed.contains(service));
    observed.pods.values().map(|pod| &**pod).filter(|pod| !pod.has_ended && !is_listed(pod)).collect()
}

/// How the public reaches a service.
#[derive(Debug, Default)]
pub(crate) struct Addresses {
    pub uris: Vec<String>,
    /// Hosts that it accepts and that the lease does not hold.
    pub withheld_hosts: Vec<String>,
    pub forwarded_ports: Vec<PublicPort>,
    pub ips: Vec<PublicPort>,
    pub certificates: Vec<CertificateStatus>,
}

#[derive(Debug, serde::Serialize)]
pub(crate) struct CertificateStatus {
    pub host: String,
    pub ready: bool,
    pub message: String,
}

#[derive(Debug)]
pub(crate) struct PublicPort {
    /// The public hostname, or the leased IP; `None` while there is none.
    pub host: Option<String>,
    /// In the container.
    pub port: u32,
    pub external_port: u32,
    pub protocol: Protocol,
}

pub(crate) fn addresses(observed: &Observed, service: &Service, settings: &Settings) -> Addresses {
    let accepted: Vec<&String> =
        service.exposes().iter().filter(|e| e.is_ingress()).flat_map(crate::manifest::service::Expose::hosts).collect();
    let routes = || observed.of_service(&service.name, Kind::is_route).filter(|(_, live)| !live.deleting);
    let mut uris: Vec<String> = routes().map(|((_, host), _)| host.clone()).collect();
    // The tenant's own hosts first, as written; then the generated one.
    uris.sort_by_key(|host| accepted.iter().position(|own| *own == host).unwrap_or(usize::MAX));
    for address in routes().flat_map(|(_, live)| &live.addresses).filter(|_| settings.routing.expose_lb_hosts) {
        if !uris.contains(address) {
            uris.push(address.clone());
        }
    }
    uris.dedup();

    let live_service = |name: String| observed.objects.get(&(Kind::Service, name));
    let node_ports = live_service(names::node_port_service(&service.name))
        .map(|live| live.node_ports.as_slice())
        .unwrap_or_default();
    let forwarded = ports::forwarded(service).into_iter().filter_map(|port| {
        let live =
            node_ports.iter().find(|live| live.port == port.number && live.protocol == port.protocol.as_str())?;
        let host = Some(settings.pods.public_hostname.clone()).filter(|host| !host.is_empty());
        Some(PublicPort { host, port: port.target, external_port: live.number, protocol: port.protocol })
    });
    let ips = leased_ips(service).map(|(name, expose)| PublicPort {
        host: live_service(name).and_then(|live| live.addresses.first().cloned()),
        port: expose.port,
        external_port: expose.effective_port(),
        protocol: expose.proto,
    });
    let is_applied = observed
        .readable_record()
        .is_some_and(|record| record.status.state_of(record.spec.revision) != RevisionState::Pending);
    let certificates = observed.of_service(&service.name, |kind| kind == Kind::Certificate).map(|((_, host), live)| {
        let (ready, message) = live.issued.clone().unwrap_or((false, "cert-manager has not seen it yet".into()));
        CertificateStatus { host: host.clone(), ready, message: message.into() }
    });
    Addresses {
        certificates: certificates.collect(),
        withheld_hosts: accepted
            .into_iter()
            .filter(|host| is_applied && !observed.objects.contains_key(&(Kind::ProviderHost, (*host).clone())))
            .cloned()
            .collect(),
        uris,
        forwarded_ports: forwarded.collect(),
        ips: ips.collect(),
    }
}

/// What the cluster has of a lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeasePresence {
    Absent,
    Present,
    UnreadySince(Timestamp),
    Closed,
}
