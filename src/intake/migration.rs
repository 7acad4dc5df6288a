//! Moves hostnames or leased IPs between an owner's leases. A claim is rewritten in place, so no third lease can take
//! it in between. Both leases' plans then follow the claim.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{audit, request::Attribution};
use crate::{
    base::{
        diagnostic::quote,
        json::{at, text_at},
        rejection::Rejection,
    },
    builder::{
        Builder, Object, labels,
        object::{Kind, ObjectKey},
        service::SHARING_ANNOTATION,
    },
    capacity::lease_allocation,
    lease::LeaseId,
    manifest::{Group, service::ServiceName},
    observed::{claims::ClaimSpec, lease::Observed},
    record::tenancy::{LeaseRecord, TenancySpec},
    settings::Settings,
    status::summary,
};

/// What a migration moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Movable {
    Hostnames,
    /// Leased IPs, by the names of their endpoints in the SDL.
    Endpoints,
}

impl Movable {
    /// What the audit trail calls its migration.
    pub fn command(self) -> &'static str {
        match self {
            Self::Hostnames => "migrate hostnames",
            Self::Endpoints => "migrate leased IPs",
        }
    }
}

/// The move of one claim, which is a `ProviderHost` or a `ProviderLeasedIP`.
pub(crate) struct ClaimMove {
    /// The claim as the destination would write it.
    pub claim: Object,
    /// The destination's service that gets it.
    pub service: ServiceName,
    /// The other lease that holds it, and its service.
    pub from: Option<(LeaseId, ServiceName)>,
    /// The leased IP that it has there.
    pub address: Option<String>,
}

/// Who has a claim now.
struct ClaimHolder {
    lease: LeaseId,
    service: ServiceName,
    /// The IP that a load balancer has given the service, if the claim is a leased IP's.
    address: Option<String>,
}

/// The moves that give `destination` the hostnames or endpoints called `names`. `holder` gives the lease that holds a
/// claim.
pub(crate) fn moves(
    destination: &Observed,
    what: Movable,
    names: &[String],
    settings: &Settings,
    holder: &dyn Fn(&ObjectKey) -> Option<Arc<Observed>>,
) -> Result<Vec<ClaimMove>, Rejection> {
    let id = destination.id().ok_or_else(|| Rejection::Invalid("destination deployment does not exist".into()))?;
    if is_restored(destination) {
        return Err(Rejection::Conflict(summary::message(destination)));
    }
    if names.is_empty() {
        return Err(Rejection::Invalid("nothing to migrate: the list is empty".into()));
    }
    let services = lease_allocation::services(destination).into_iter().map(|(service, _)| service.clone());
    let group = Group { name: String::new(), services: services.collect() };
    let built = Builder::new(&id, &group, settings).assemble(BTreeMap::new());

    let mut moves = Vec::new();
    for name in names.iter().collect::<BTreeSet<_>>() {
        let claims: Vec<&Object> = built.records().filter(|claim| is_named(claim, what, name, &id)).collect();
        if claims.is_empty() {
            return Err(Rejection::Invalid(format!("the destination's manifest does not have {}", quote(name))));
        }
        for claim in claims {
            let service = ClaimSpec::of(&claim.body).service_name.unwrap_or_default();
            let mut next = ClaimMove { claim: claim.clone(), service, from: None, address: None };
            let key = claim.key();
            if destination.readable_record().is_some_and(|record| record.spec.is_contested(&key)) {
                return Err(Rejection::Conflict(format!(
                    "{} is contested for the destination; try again once its status shows your ownership as proven",
                    quote(name)
                )));
            }
            if let Some(source) = holder(&key)
                && let Some(other) = read_holder(&source, &key)
                && other.lease != id
            {
                if other.lease.owner() != id.owner() {
                    return Err(Rejection::Invalid(format!("{} is in use by another tenant", quote(name))));
                }
                // It would keep its route, so two leases would answer.
                if is_restored(&source) {
                    return Err(Rejection::Conflict(format!(
                        "{} belongs to lease {}, which is held after a restore; deploy or close that lease first",
                        quote(name),
                        other.lease
                    )));
                }
                next.from = Some((other.lease, other.service));
                next.address = other.address;
            }
            moves.push(next);
        }
    }
    Ok(moves)
}

/// The destination's `spec` with the leased IPs that the `moves` bring it, and with an entry in its audit trail if any
/// claim changes hands.
pub(crate) fn destination_spec(
    spec: &TenancySpec,
    what: Movable,
    moves: &[ClaimMove],
    by: Attribution,
    now: Timestamp,
) -> TenancySpec {
    let mut spec = spec.clone();
    for moving in moves {
        if let Some(sharing_key) = ClaimSpec::of(&moving.claim.body).sharing_key
            && let Some(address) = &moving.address
        {
            spec.addresses.insert(sharing_key, address.clone());
        }
    }
    if moves.iter().any(|moving| moving.from.is_some()) {
        audit::add(&mut spec, what.command(), by, now);
    }
    spec
}

/// Whether a lease's record came from a backup, and is not yet known to agree with what runs.
fn is_restored(lease: &Observed) -> bool {
    lease.readable_record().is_some_and(LeaseRecord::is_restored)
}

/// Whether `claim`, which is one of `lease`'s, is for the hostname or the endpoint called `name`.
fn is_named(claim: &Object, what: Movable, name: &str, lease: &LeaseId) -> bool {
    match what {
        Movable::Hostnames => claim.kind == Kind::ProviderHost && claim.name.eq_ignore_ascii_case(name),
        Movable::Endpoints => ClaimSpec::of(&claim.body).sharing_key == Some(lease.ip_sharing_key(name)),
    }
}

/// Reads who has the claim at `key` from the `source` lease that holds it.
fn read_holder(source: &Observed, key: &ObjectKey) -> Option<ClaimHolder> {
    let claim = source.objects.get(key)?.json();
    let lease = labels::read_lease_id(at(&claim, &["metadata", "labels"]))?;
    let spec = ClaimSpec::of(&claim);
    let service = spec.service_name?;
    let address = spec.sharing_key.and_then(|sharing_key| leased_address(source, &service, &sharing_key));
    Some(ClaimHolder { lease, service, address })
}

/// The IP of the first of `service`'s load balancers with `sharing_key` that has one.
fn leased_address(lease: &Observed, service: &ServiceName, sharing_key: &str) -> Option<String> {
    lease
        .of_service(service, |kind| kind == Kind::Service)
        .filter(|(_, live)| {
            text_at(&live.json(), &["metadata", "annotations", SHARING_ANNOTATION]) == Some(sharing_key)
        })
        .find_map(|(_, live)| live.addresses.first().cloned())
}
