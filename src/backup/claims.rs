//! Finds the hostnames and leased IPs that have gone to another lease since a backup was made.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    builder::object::ObjectKey,
    lease::LeaseNamespace,
    observed::{claims, lease::Observed},
};

/// The lease that has each claim now: the one that holds its record, or else the one whose route or Service uses it.
pub(crate) fn current_users(leases: &[(LeaseNamespace, Arc<Observed>)]) -> BTreeMap<ObjectKey, LeaseNamespace> {
    let mut users = BTreeMap::new();
    for (namespace, observed) in leases {
        for (key @ (kind, _), live) in &observed.objects {
            if kind.is_claim() {
                users.insert(key.clone(), namespace.clone());
            } else if let Some(claim) = claims::needed_by(key, live) {
                users.entry(claim).or_insert_with(|| namespace.clone());
            }
        }
    }
    users
}
