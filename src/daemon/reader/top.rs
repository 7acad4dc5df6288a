//! Goes through the open leases with their prices and their real use.

use super::Reader;
use crate::{
    lease::LeaseNamespace,
    observed::lease::Observed,
    record::tenancy::DesiredState,
    status::{filter::LeaseFilter, top::TalliedLease},
};

impl Reader {
    /// Calls `visit` with each open lease that `filter` selects. One that awaits its manifest has only its price.
    pub fn each_open_lease(&self, filter: &LeaseFilter, mut visit: impl FnMut(&TalliedLease<'_>)) {
        let chain = self.chain_view();
        let usage = self.latest_usage();
        let mut visit_lease = |id: &_, namespace: &LeaseNamespace, observed: &Observed| {
            let price = chain.leases.get(id).and_then(|lease| lease.price.as_ref());
            visit(&TalliedLease { id, namespace, observed, price, sample: &usage.sample });
        };
        for (namespace, observed) in self.index().leases() {
            let is_closed = observed.readable_record().is_some_and(|record| record.spec.state == DesiredState::Closed);
            if !is_closed
                && filter.selects(&observed)
                && let Some(id) = observed.id()
            {
                visit_lease(&id, &namespace, &observed);
            }
        }
        for id in self.awaiting_manifests().iter().filter(|id| filter.selects_awaiting(id)) {
            visit_lease(id, &LeaseNamespace::of(id), &Observed::default());
        }
    }
}
