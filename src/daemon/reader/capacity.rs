//! Questions about the cluster's free room.

use std::sync::Arc;

use jiff::Timestamp;

use super::Reader;
use crate::{
    base::rejection::Rejection,
    capacity::{
        demand::Demand,
        fit::{ProjectedCluster, Requester},
        inventory::Inventory,
        reservation::LedgerReservation,
        shortfall::Shortfall,
    },
    record::reservation::GpuChoices,
    settings::Settings,
};

impl Reader {
    /// The GPUs that `demand` would get, and what it lacks. The room that is reserved for `order` counts as free.
    ///
    /// It locks the ledger, so call it inside [`Self::compute`].
    pub fn fit(&self, demand: &Demand, order: Option<&str>, settings: &Settings) -> (GpuChoices, Vec<Shortfall>) {
        let requester = Requester { order, ..Requester::default() };
        ProjectedCluster::new(&self.index().ledger(), settings, Timestamp::now(), requester).fit(demand)
    }

    /// The cluster's inventory, and the stored reservations that are in force. `with_usage` also asks the metrics API.
    pub async fn inventory(&self, with_usage: bool) -> Result<(Inventory, Vec<Arc<LedgerReservation>>), Rejection> {
        let usage = if with_usage { self.cluster.usage().await } else { None };
        self.compute(move |reader, settings| {
            let ledger = reader.index().ledger();
            let now = Timestamp::now();
            let inventory =
                ProjectedCluster::new(&ledger, settings, now, Requester::default()).inventory(usage.as_ref());
            let in_force = ledger
                .reservations()
                .filter(|reservation| !reservation.uid.is_empty() && ledger.is_in_force(reservation, now));
            Ok((inventory, in_force.cloned().collect()))
        })
        .await
    }
}
