//! Questions about the cluster's free room.

use std::sync::Arc;

use jiff::Timestamp;

use super::Reader;
use crate::{
    base::rejection::Rejection,
    capacity::{
        demand::Demand,
        fit::{Fit, ProjectedCluster, Requester},
        inventory::Inventory,
        reservation::LedgerReservation,
        shortfall::Shortfall,
    },
    cluster::source::WatchSource,
    drain::{
        command::no_such_node,
        survey::{Survey, Surveyor},
    },
    observed::node::Node,
    record::reservation::GpuChoices,
    settings::Settings,
};

impl Reader {
    /// The GPUs that `demand` would get, and what it lacks.
    ///
    /// It locks the ledger, so call it inside [`Self::compute`].
    pub fn fit(&self, demand: &Demand, settings: &Settings) -> (GpuChoices, Vec<Shortfall>) {
        ProjectedCluster::new(&self.index().ledger(), settings, Timestamp::now(), Requester::default()).fit(demand)
    }

    /// What [`Self::fit`] gives for a bid on `order`, whose own reservation counts as free.
    pub fn fit_order(&self, demand: &Demand, order: &str, settings: &Settings) -> Fit {
        let requester = Requester { order: Some(order), ..Requester::default() };
        ProjectedCluster::new(&self.index().ledger(), settings, Timestamp::now(), requester).fit_for_sale(demand)
    }

    /// The node called `name`, with what its drain has left to do.
    pub async fn survey(&self, name: String) -> Result<(Node, Survey), Rejection> {
        self.require_once_synced(WatchSource::Nodes)?;
        self.compute(move |reader, settings| {
            // The leases are read first, so that the ledger has at least all that they show.
            let leases = reader.index().leases();
            let ledger = reader.index().ledger();
            let node = ledger.node(&name).ok_or_else(|| no_such_node(&name))?;
            Ok((
                node.clone(),
                Surveyor { leases: &leases, ledger: &ledger, settings, now: Timestamp::now() }.survey(node),
            ))
        })
        .await
    }

    /// The cluster's inventory, and the stored reservations that are in force.
    ///
    /// What is in use is from the latest sample, unless `asks_metrics_api`.
    pub async fn inventory(
        &self,
        asks_metrics_api: bool,
    ) -> Result<(Inventory, Vec<Arc<LedgerReservation>>), Rejection> {
        let usage = if asks_metrics_api {
            self.cluster.client.usage_of_nodes().await.unwrap_or_default().nodes
        } else {
            self.latest_usage().sample.nodes.clone()
        };
        self.compute(move |reader, settings| {
            let ledger = reader.index().ledger();
            let now = Timestamp::now();
            let inventory = ProjectedCluster::new(&ledger, settings, now, Requester::default()).inventory(Some(&usage));
            let in_force = ledger
                .reservations()
                .filter(|reservation| !reservation.uid.is_empty() && ledger.is_in_force(reservation, now));
            Ok((inventory, in_force.cloned().collect()))
        })
        .await
    }
}
