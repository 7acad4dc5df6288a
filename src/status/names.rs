//! The names by which an operator may call a lease: any that the daemon prints, or that an abuse report has.

use std::net::IpAddr;

use super::filter::OwnerPattern;
use crate::{
    base::{diagnostic::quote, rejection::Rejection},
    builder::object::Kind,
    lease::{LeaseId, LeaseNamespace, dns},
    observed::lease::Observed,
};

const FORMS: &str = "write its dseq, dseq/gseq/oseq, owner/dseq/gseq/oseq/provider, its namespace, a hostname, \
                     :NODE-PORT or a leased IP";

/// A name that may stand for a lease.
#[derive(Debug, PartialEq)]
pub(crate) enum LeaseName {
    Id(LeaseId),
    Namespace(LeaseNamespace),
    /// Some of an id's parts: perhaps its owner, then its dseq and perhaps its gseq and oseq.
    Parts {
        owner: Option<OwnerPattern>,
        sequences: Vec<u64>,
    },
    /// A hostname or an IP, a port, or both.
    Endpoint {
        host: String,
        port: Option<u32>,
    },
}

impl LeaseName {
    pub fn parse(text: &str) -> Result<Self, Rejection> {
        let text = text.trim();
        if let Some(namespace) = LeaseNamespace::parse(text) {
            return Ok(Self::Namespace(namespace));
        }
        let parts: Vec<&str> = text.split('/').collect();
        let invalid = || Rejection::Invalid(format!("{} is no name of a lease: {FORMS}", quote(text)));
        let numbers = |texts: &[&str]| {
            texts.iter().map(|text| text.parse().map_err(|_| invalid())).collect::<Result<Vec<u64>, _>>()
        };
        let is_owner = |part: &str| part.starts_with("akash1") && (!part.contains('.') || part.contains("..."));
        let is_short = |part: &str| part.contains('…') || part.contains("...");
        match parts.as_slice() {
            [owner] if is_owner(owner) => Err(Rejection::Invalid(format!(
                "that is an owner, who may have several leases; `leasehold status --owner {owner}` lists them"
            ))),
            [owner, sequences @ .., _] if parts.len() == 5 && is_owner(owner) && is_short(owner) => {
                Ok(Self::Parts { owner: Some(OwnerPattern::parse(owner)?), sequences: numbers(sequences)? })
            }
            [first, ..] if parts.len() == 5 && !first.contains(['.', ':']) => {
                text.parse().map(Self::Id).map_err(|error| Rejection::Invalid(format!("{error}")))
            }
            [owner, sequences @ ..] if is_owner(owner) && sequences.len() <= 3 => {
                Ok(Self::Parts { owner: Some(OwnerPattern::parse(owner)?), sequences: numbers(sequences)? })
            }
            [dseq, ..] if dseq.parse::<u64>().is_ok() && parts.len() <= 3 => {
                Ok(Self::Parts { owner: None, sequences: numbers(&parts)? })
            }
            _ => {
                let (host, port) = dns::host_and_port(text);
                let is_host = (host.contains('.') && dns::is_subdomain(&host)) || host.parse::<IpAddr>().is_ok();
                if is_host || port.is_some() { Ok(Self::Endpoint { host, port }) } else { Err(invalid()) }
            }
        }
    }

    /// Whether it stands for the lease with this id, as far as an id tells.
    pub fn fits_id(&self, id: &LeaseId) -> bool {
        match self {
            Self::Id(own) => own == id,
            Self::Namespace(namespace) => *namespace == LeaseNamespace::of(id),
            Self::Parts { owner, sequences } => {
                [id.dseq(), id.gseq().into(), id.oseq().into()].starts_with(sequences)
                    && owner.as_ref().is_none_or(|owner| owner.matches(id.owner().as_str()))
            }
            Self::Endpoint { .. } => false,
        }
    }

    /// How well it fits the `observed` lease, if at all. Only the best fits count.
    pub fn fit(&self, observed: &Observed) -> Option<Fit> {
        let Self::Endpoint { host, port } = self else {
            return observed.id().is_some_and(|id| self.fits_id(&id)).then_some(Fit::Exact);
        };
        if observed.objects.contains_key(&(Kind::ProviderHost, host.clone())) {
            return Some(Fit::Exact);
        }
        let services = || observed.of_kind(|kind| kind == Kind::Service).map(|(_, live)| live);
        // Several of an owner's leases may share a leased IP, each with ports of its own.
        let mut on_ip = services().filter(|live| live.addresses.contains(host)).peekable();
        if on_ip.peek().is_some() {
            let has_port = on_ip.any(|live| port.is_some_and(|port| live.has_port(port)));
            return Some(if has_port { Fit::Exact } else { Fit::Likely });
        }
        let is_routed = observed.of_kind(Kind::is_route).any(|((_, name), _)| name == host);
        if is_routed || observed.readable_record().is_some_and(|record| record.spec.hosts.contains(host)) {
            return Some(Fit::Likely);
        }
        services().flat_map(|live| &live.node_ports).any(|known| Some(known.number) == *port).then_some(Fit::NodePort)
    }
}

/// How surely a name stands for a lease, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    /// It has the port, which any node's address reaches.
    NodePort,
    Likely,
    Exact,
}
