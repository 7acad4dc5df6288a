//! What a tenant is told of its own domains, and the records that it should add.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use super::{ownership, state};
use crate::{
    builder::{certificates::MAX_CERTIFICATES, object::Kind},
    lease::LeaseId,
    observed::lease::Observed,
    record::{
        domain::{DomainStatus, Ownership, Pointing},
        status::PendingEvent,
        tenancy::LeaseRecord,
    },
    settings::{Settings, dns::DnsTarget},
};

/// The most Events that one change of a lease's domains brings.
const MAX_EVENTS: usize = 10;

/// One of a tenant's own hosts. The gateway sends it as JSON, so its field names are public.
#[derive(Debug, Serialize)]
pub(crate) struct Domain {
    pub host: String,
    pub dns: Pointing,
    /// `None` if the provider takes no proof.
    pub ownership: Option<Ownership>,
    pub certificate: CertificateState,
    /// The records that are not in place.
    pub records: Vec<DnsRecord>,
    /// What keeps the host from working, and what to do; empty if nothing is known to.
    pub message: String,
}

/// How far a host's certificate has got.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CertificateState {
    /// The host gets none.
    None,
    /// It is asked for once the host points here.
    Waiting,
    Pending,
    Issued,
}

impl CertificateState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Waiting => "waiting",
            Self::Pending => "pending",
            Self::Issued => "issued",
        }
    }
}

/// A record for a tenant to add at its DNS host.
#[derive(Debug, Serialize)]
pub(crate) struct DnsRecord {
    pub name: String,
    #[serde(rename = "type")]
    pub record_type: &'static str,
    pub value: String,
}

impl fmt::Display for DnsRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{} {} {}`", self.name, self.record_type, self.value)
    }
}

/// Something that keeps a host from working.
pub(crate) struct DomainFault {
    /// The fault's `reason` as an Event.
    pub reason: &'static str,
    pub message: String,
}

/// The record by which the owner of `lease` proves to own `host`.
pub(crate) fn proof_record(host: &str, lease: &LeaseId) -> DnsRecord {
    DnsRecord { name: ownership::record_name(host), record_type: "TXT", value: lease.owner().to_string() }
}

/// The records that lead `host` to the router.
fn address_records(host: &str, settings: &Settings) -> Vec<DnsRecord> {
    let records = settings.dns.target.iter().flat_map(DnsTarget::records);
    records.map(|(record_type, value)| DnsRecord { name: host.into(), record_type, value }).collect()
}

/// Describes `host`, which the lease accepts. `None` if the provider checks no domain.
pub(crate) fn describe(host: &str, observed: &Observed, settings: &Settings) -> Option<Domain> {
    settings.dns.resolver?;
    let record = observed.readable_record()?;
    let status = state::stored(host, record);
    let mut records = if status.dns == Pointing::Here { Vec::new() } else { address_records(host, settings) };
    if settings.dns.accepts_proof && status.ownership != Ownership::Proven {
        records.push(proof_record(host, &record.spec.lease));
    }
    let may_get_certificate = !settings.routing.cert_issuer.is_empty()
        && record.spec.hosts.iter().take(MAX_CERTIFICATES).any(|own| own == host);
    let certificate = match observed.objects.get(&(Kind::Certificate, host.into())).map(|live| &live.issued) {
        Some(Some((true, _))) => CertificateState::Issued,
        Some(_) => CertificateState::Pending,
        None if may_get_certificate => CertificateState::Waiting,
        None => CertificateState::None,
    };
    Some(Domain {
        host: host.into(),
        dns: status.dns,
        ownership: settings.dns.accepts_proof.then_some(status.ownership),
        certificate,
        records,
        message: fault(host, record, settings).map(|fault| fault.message).unwrap_or_default(),
    })
}

/// What keeps `host` from working, as far as the lease's record tells.
pub(crate) fn fault(host: &str, record: &LeaseRecord, settings: &Settings) -> Option<DomainFault> {
    fault_in(state::stored(host, record), host, &record.spec.lease, settings)
}

fn fault_in(status: DomainStatus, host: &str, lease: &LeaseId, settings: &Settings) -> Option<DomainFault> {
    if status.contested {
        let fix = match status.ownership {
            _ if !settings.dns.accepts_proof => {
                "send the manifest again once it is free, or accept another host".into()
            }
            Ownership::Proven => format!("it moves here once {} names only you", ownership::record_name(host)),
            _ => format!("if the domain is yours, add the record {}", proof_record(host, lease)),
        };
        let message = format!("hostname {host} is withheld, as another tenant has it; {fix}");
        return Some(DomainFault { reason: "HostnameContested", message });
    }
    let (cause, verb) = match status.dns {
        Pointing::Unknown | Pointing::Here => return None,
        Pointing::Missing => ("has no address in DNS", "add"),
        Pointing::Elsewhere => ("has an address that is not this provider's", "replace its address records with"),
    };
    let records: Vec<String> = address_records(host, settings).iter().map(ToString::to_string).collect();
    let is_alias = matches!(settings.dns.target, Some(DnsTarget::Name(_)));
    let at_apex = if is_alias { " (as an ALIAS record at a zone's apex)" } else { "" };
    let message = format!("hostname {host} {cause}; {verb} {}{at_apex}", records.join(" and "));
    Some(DomainFault { reason: "DomainNotPointedHere", message })
}

/// The Events of what the `new` states say and those in `record` do not.
pub(crate) fn events(
    record: &LeaseRecord,
    new: &BTreeMap<String, DomainStatus>,
    settings: &Settings,
) -> Vec<PendingEvent> {
    let mut events = Vec::new();
    for (host, status) in new {
        let old = record.status.domains.get(host).copied().unwrap_or_default();
        let mut add = |is_warning, reason: &str, message| {
            events.push(PendingEvent { generation: record.generation, is_warning, reason: reason.into(), message });
        };
        if (status.dns, status.contested) != (old.dns, old.contested) {
            if let Some(fault) = fault_in(*status, host, &record.spec.lease, settings) {
                add(true, fault.reason, fault.message);
            } else if status.dns == Pointing::Here {
                add(false, "DomainPointsHere", format!("hostname {host} points at this provider"));
            }
        }
        if status.ownership == Ownership::Proven && old.ownership != Ownership::Proven {
            add(false, "OwnershipProven", format!("the TXT record of {host} names the lease's owner"));
        }
    }
    events.truncate(MAX_EVENTS);
    events
}
