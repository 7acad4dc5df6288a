//! Proof that a tenant owns a host, and the change of hands that it can bring.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    builder::object::Kind,
    lease::LeaseId,
    observed::lease::Observed,
    record::tenancy::{DesiredState, TenancySpec},
};

/// The name of the TXT record that names the owner of `host`.
pub(crate) fn record_name(host: &str) -> String {
    format!("_akash-owner.{host}")
}

/// The accounts that one answer about a host's TXT record has named.
#[derive(Debug, Clone, Default)]
pub(crate) struct NamedOwners(Vec<String>);

impl NamedOwners {
    /// Reads the record's values. Some DNS consoles keep the quotes that people paste, and other values are ignored.
    pub fn read(values: &[String]) -> Self {
        let words = values.iter().map(|value| value.trim_matches([' ', '"']).to_ascii_lowercase());
        Self(words.filter(|word| word.starts_with("akash1")).collect())
    }

    pub fn includes_owner_of(&self, lease: &LeaseId) -> bool {
        self.0.iter().any(|owner| owner == lease.owner().as_str())
    }
}

/// A change of hands. The leases yield first, and then the claimant claims.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Transfer {
    /// The other tenants' leases that must give the host up.
    pub yielding: Vec<LeaseId>,
    /// Whether the host is contested for the claimant, and stops being so.
    pub is_claimed: bool,
}

/// What follows for the lease with the spec `claimant` from an answer that has `named` these owners of `host`. `users` are
/// all the leases that have to do with the host.
///
/// Both sides are judged by this one answer, so a look-up that fails or is out of date cannot make a holder seem unproven.
pub(crate) fn transfer(
    host: &str,
    claimant: &TenancySpec,
    named: &NamedOwners,
    users: &[Arc<Observed>],
    now: Timestamp,
) -> Transfer {
    let claim = (Kind::ProviderHost, host.to_owned());
    let is_contested = claimant.is_contested(&claim);
    let is_proven = named.includes_owner_of(&claimant.lease);
    let is_wanted = is_contested || claimant.hosts.iter().any(|own| own == host);
    if !is_wanted || (!is_proven && !named.0.is_empty()) {
        return Transfer::default();
    }

    let mut yielding = Vec::new();
    for user in users.iter().filter(|user| user.id().is_none_or(|id| id.owner() != claimant.lease.owner())) {
        // A lease that no command reaches cannot be made to yield.
        let Some(record) = user.readable_record().filter(|record| !record.is_restored()) else {
            return Transfer::default();
        };
        let spec = &record.spec;
        let has_host = spec.hosts.iter().any(|own| own == host) || user.objects.contains_key(&claim);
        let is_held_for_it = spec.released.iter().any(|released| released.host == host && released.until.0 > now);
        if (has_host || is_held_for_it) && (!is_proven || named.includes_owner_of(&spec.lease)) {
            return Transfer::default();
        }
        if has_host && spec.state != DesiredState::Closed && !spec.is_contested(&claim) {
            yielding.push(spec.lease.clone());
        }
    }
    Transfer { yielding, is_claimed: is_contested }
}
