//! Moves hostnames or leased IPs between an owner's leases. A claim is rewritten in place, so no third lease can take
//! it in between. Both leases' plans then follow the claim.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    base::{
        diagnostic::quote,
        json::{at, text_at},
        rejection::Rejection,
    },
    builder::{
        Builder, Object, labels,
        object::{Kind, ObjectKey},
    },
    capacity::lease_allocation,
    lease::LeaseId,
    manifest::Group,
    observed::lease::Observed,
    settings::Settings,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Movable {
    Hostnames,
    Endpoints,
}

pub(crate) struct Move {
    /// As the destination would write it.
    pub claim: Object,
    /// The destination's service that gets it.
    pub service: String,
    /// The other lease that holds it, and its service.
    pub from: Option<(LeaseId, String)>,
    /// The leased IP that it has there.
    pub address: Option<String>,
}

/// `holder` gives the lease that holds a claim.
pub(crate) fn moves(
    destination: &Observed,
    what: Movable,
    names: &[String],
    settings: &Settings,
    holder: &dyn Fn(&ObjectKey) -> Option<Arc<Observed>>,
) -> Result<Vec<Move>, Rejection> {
    let id = destination.id().ok_or_else(|| Rejection::Invalid("destination deployment does not exist".into()))?;
    let services = lease_allocation::services(destination).into_iter().map(|(service, _)| service.clone());
    let group = Group { name: String::new(), services: services.collect() };
    let built = Builder::new(&id, &group, settings).assemble(&[].into());
    if names.is_empty() {
        return Err(Rejection::Invalid("nothing to migrate: the list is empty".into()));
    }
    let mut moves = Vec::new();
    for name in names.iter().collect::<std::collections::BTreeSet<_>>() {
        let is_named = |claim: &&Object| match what {
            Movable::Hostnames => claim.kind == Kind::ProviderHost && claim.name.eq_ignore_ascii_case(name),
            Movable::Endpoints => text_at(&claim.body, &["spec", "sharing_key"]) == Some(&id.ip_sharing_key(name)),
        };
        let before = moves.len();
        for claim in built.records().filter(is_named) {
            let (from, address) = holder(&claim.key())
                .and_then(|source| held(&source, &claim.key()))
                .filter(|((from, _), _)| *from != id)
                .unzip();
            if from.as_ref().is_some_and(|(from, _)| from.owner() != id.owner()) {
                return Err(Rejection::Invalid(format!("{} is in use by another tenant", quote(name))));
            }
            let service = text_at(&claim.body, &["spec", "service_name"]).unwrap_or_default().into();
            moves.push(Move { claim: claim.clone(), service, from, address: address.flatten() });
        }
        if moves.len() == before {
            return Err(Rejection::Invalid(format!("the destination's manifest does not have {}", quote(name))));
        }
    }
    Ok(moves)
}

fn held(source: &Observed, key: &ObjectKey) -> Option<((LeaseId, String), Option<String>)> {
    let claim = source.objects.get(key)?.json();
    let (id, service) =
        (labels::read_lease_id(at(&claim, &["metadata", "labels"]))?, text_at(&claim, &["spec", "service_name"])?);
    let sharing_key = text_at(&claim, &["spec", "sharing_key"]);
    let mut balancers = source.of_service(service, |kind| kind == Kind::Service).map(|(_, live)| live).filter(|live| {
        sharing_key.is_some()
            && text_at(&live.json(), &["metadata", "annotations", crate::builder::service::SHARING_ANNOTATION])
                == sharing_key
    });
    Some(((id, service.into()), balancers.find_map(|live| live.addresses.first().cloned())))
}
