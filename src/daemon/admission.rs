//! Room: asks for it, promises it while a record is being stored, and reserves it for orders.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Daemon, intake::unavailable};
use crate::{
    base::{rejection::Rejection, request_id::new_request_id},
    capacity::{
        allocation::Allocation,
        demand::Demand,
        fit::{ProjectedCluster, Requester, Shortfall},
        inventory::Inventory,
        ledger::Ledger,
        reservation::LedgerReservation,
        supply::Supply,
    },
    cluster::{client::KubeError, index::Index},
    intake::reservation::ReservationRequest,
    lease::OrderId,
    record::reservation::{self, GpuChoices, ReservationSpec},
    settings::Settings,
};

/// A write whose answer was lost may still land, and the watch then tells of it within this time.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

/// Room that is taken in the ledger until this is dropped. Writes can then run side by side and still not oversell.
pub(super) struct AssumedAllocation {
    index: Arc<Index>,
    key: String,
    /// The write that it is for may still land, so the room stays taken for [`GRACE_PERIOD`] after the drop.
    is_in_doubt: bool,
}

impl AssumedAllocation {
    fn new(daemon: &Daemon, key: String) -> Self {
        Self { index: daemon.cluster.index.clone(), key, is_in_doubt: false }
    }

    pub fn for_lease(daemon: &Daemon, ledger: &mut Ledger, namespace: &str, allocation: Allocation) -> Self {
        let key = new_request_id();
        ledger.assume(&key, namespace, allocation);
        Self::new(daemon, key)
    }

    /// Keeps the room while `write` runs, and beyond that if it is cancelled or its outcome is unknown.
    pub async fn keep_during<T>(mut self, write: impl Future<Output = Result<T, KubeError>>) -> Result<T, KubeError> {
        self.is_in_doubt = true;
        let written = write.await;
        self.is_in_doubt = written.as_ref().is_err_and(|error| error.code().is_none_or(|code| code >= 500));
        written
    }
}

impl Drop for AssumedAllocation {
    fn drop(&mut self) {
        let key = std::mem::take(&mut self.key);
        if self.is_in_doubt
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let index = self.index.clone();
            runtime.spawn(async move {
                tokio::time::sleep(GRACE_PERIOD).await;
                index.forget_assumed(key);
            });
        } else {
            self.index.forget_assumed(key);
        }
    }
}

impl Daemon {
    /// Runs `work` off the async threads, as it holds the ledger or takes a while.
    pub(crate) async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &Settings) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        let daemon = self.clone();
        tokio::task::spawn_blocking(move || work(&daemon, &daemon.environment().settings)).await.map_err(unavailable)?
    }

    /// Blocks. The room that is reserved for `order` counts as free.
    pub fn fit(&self, demand: &Demand, order: Option<&str>, settings: &Settings) -> (GpuChoices, Vec<Shortfall>) {
        ProjectedCluster::new(
            &self.cluster.index.ledger(),
            settings,
            Timestamp::now(),
            Requester { order, ..Requester::default() },
        )
        .fit(demand)
    }

    /// With the reservations that are in force.
    pub async fn inventory(
        self: &Arc<Self>,
        with_usage: bool,
    ) -> Result<(Inventory, Vec<Arc<LedgerReservation>>), Rejection> {
        let usage = if with_usage { self.cluster.usage().await } else { None };
        self.compute(move |daemon, settings| {
            let (ledger, now) = (daemon.cluster.index.ledger(), Timestamp::now());
            let kept = ledger.reservations().filter(|kept| !kept.uid.is_empty() && ledger.is_in_force(kept, now));
            Ok((
                ProjectedCluster::new(&ledger, settings, now, Requester::default()).inventory(usage.as_ref()),
                kept.cloned().collect(),
            ))
        })
        .await
    }

    pub(super) async fn store_reservation(
        self: &Arc<Self>,
        order: OrderId,
        group_spec: String,
        lifetime: Duration,
    ) -> Result<ReservationSpec, Rejection> {
        let name = reservation::name(&order);
        let (spec, assumed) =
            self.compute(move |daemon, settings| daemon.admit_order(&order, &group_spec, lifetime, settings)).await?;
        let stored = assumed.keep_during(self.cluster.store_reservation(&name, &spec)).await;
        stored.map_err(|error| self.write_failure(&error))?;
        Ok(spec)
    }

    fn admit_order(
        &self,
        order: &OrderId,
        json: &str,
        lifetime: Duration,
        settings: &Settings,
    ) -> Result<(ReservationSpec, AssumedAllocation), Rejection> {
        let (application, mut ledger) = (ReservationRequest::read(order, json, settings)?, self.cluster.index.ledger());
        let spec = application.admit(&ledger, Timestamp::now(), lifetime)?;
        let (object, key): (Value, _) = (json!({"spec": spec}), new_request_id());
        ledger.supply(&key, LedgerReservation::read(&object, settings).map(|kept| Supply::Reservation(kept.into())));
        Ok((spec, AssumedAllocation::new(self, key)))
    }

    /// Deletes the stored reservations that `is_unwanted` picks, and gives their number.
    pub(super) async fn drop_reservations(
        self: &Arc<Self>,
        is_unwanted: impl Fn(&Ledger, &LedgerReservation) -> bool + Send + 'static,
    ) -> Result<usize, Rejection> {
        let unwanted = self.compute(move |daemon, _| {
            let ledger = daemon.cluster.index.ledger();
            Ok(ledger
                .reservations()
                .filter(|kept| !kept.uid.is_empty() && is_unwanted(&ledger, kept))
                .cloned()
                .collect::<Vec<_>>())
        });
        let unwanted = unwanted.await?;
        for kept in &unwanted {
            self.cluster.delete_reservation(kept).await.map_err(|error| self.write_failure(&error))?;
        }
        Ok(unwanted.len())
    }
}

#[cfg(test)]
mod tests;
