//! Stores and deletes the reservations that keep room for orders.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::{
    Store,
    assumed::{self, AssumedAllocation},
};
use crate::{
    base::rejection::Rejection,
    capacity::{ledger::Ledger, ledger_object::LedgerObject, reservation::LedgerReservation},
    intake::reservation::ReservationRequest,
    lease::OrderId,
    record::reservation::{self, ReservationSpec},
};

impl Store {
    /// Admits an order, and stores the reservation that keeps its room for `lifetime`.
    pub(super) async fn store_reservation(
        &self,
        order: OrderId,
        group_spec: String,
        lifetime: Duration,
    ) -> Result<ReservationSpec, Rejection> {
        let name = reservation::name(&order);
        let index = self.cluster.index.clone();
        let admitted = self.reader.compute(move |reader, settings| {
            reader.blocks_in_force()?.spec.check_owner(order.owner())?;
            let request = ReservationRequest::read(&order, &group_spec, settings)?;
            let mut ledger = reader.index().ledger();
            let spec = request.admit(&ledger, Timestamp::now(), lifetime)?;
            let reservation = LedgerReservation::read(&json!({"spec": spec}), settings);
            let supply = reservation.map(|reservation| LedgerObject::Reservation(reservation.into()));
            Ok((spec, AssumedAllocation::for_reservation(index, &mut ledger, supply)))
        });
        let (spec, assumed) = admitted.await?;
        let written = assumed::keep_during(Some(assumed), self.cluster.store_reservation(&name, &spec)).await;
        written.map_err(|error| self.write_failure(&error))?;
        Ok(spec)
    }

    /// Deletes the stored reservations that `is_unwanted` picks, and gives their number.
    pub async fn delete_reservations(
        &self,
        is_unwanted: impl Fn(&Ledger, &LedgerReservation) -> bool + Send + 'static,
    ) -> Result<usize, Rejection> {
        let picked = self.reader.compute(move |reader, _| {
            let ledger = reader.index().ledger();
            let stored = ledger.reservations().filter(|reservation| !reservation.uid.is_empty());
            Ok(stored.filter(|reservation| is_unwanted(&ledger, reservation)).cloned().collect::<Vec<_>>())
        });
        let unwanted = picked.await?;
        for reservation in &unwanted {
            self.cluster.delete_reservation(reservation).await.map_err(|error| self.write_failure(&error))?;
        }
        Ok(unwanted.len())
    }
}
