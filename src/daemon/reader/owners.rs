//! Who the provider's tenants are.

use std::collections::HashSet;

use super::Reader;
use crate::{lease::Address, record::tenancy::DesiredState};

impl Reader {
    /// The owners of the leases that are open, in the cluster or in the chain follower's latest listing.
    pub fn owners_of_leases(&self) -> HashSet<Address> {
        let mut owners: HashSet<Address> = self.chain_view().leases.keys().map(|id| id.owner().clone()).collect();
        for (_, observed) in self.index().leases() {
            if let Some(record) = observed.readable_record()
                && record.spec.state != DesiredState::Closed
            {
                owners.insert(record.spec.lease.owner().clone());
            }
        }
        owners
    }
}
