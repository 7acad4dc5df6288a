//! Deletes the reservations that no longer keep room.

use std::sync::Arc;

use jiff::Timestamp;

use super::periodic;
use crate::{
    base::rejection::Rejection,
    daemon::{
        Daemon,
        reader::Reader,
        store::Store,
        supervisor::{Controller, RunsOn},
    },
};

/// Deletes each reservation that has expired, or whose order has become a lease.
pub(super) struct ReservationController {
    reader: Reader,
    store: Arc<Store>,
}

impl ReservationController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone(), store: daemon.store.clone() }
    }

    async fn delete_spent(&self) -> Result<(), Rejection> {
        self.store
            .delete_reservations(|ledger, reservation| !ledger.is_in_force(reservation, Timestamp::now()))
            .await?;
        Ok(())
    }
}

impl Controller for ReservationController {
    const NAME: &'static str = "reservations";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        periodic::repeat(&self.reader, "delete a reservation", |_| self.delete_spent()).await;
    }
}
