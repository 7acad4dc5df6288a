//! Finds room for an order, or refuses it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::admission::no_room;
use crate::{
    base::{rejection::Rejection, time::add_duration},
    capacity::{
        demand::Demand,
        fit::{Fit, ProjectedCluster, Requester},
        ledger::Ledger,
        reservation::group_spec as read_group_spec,
    },
    lease::OrderId,
    manifest::GroupSpecs,
    record::{
        format::FORMAT,
        reservation::{self, ReservationSpec},
    },
    settings::Settings,
};

/// The most reservations that may exist at once.
const MAX_RESERVATIONS: usize = 10_000;

/// An order's request for room, read before the ledger is locked.
pub(crate) struct ReservationRequest<'a> {
    order: &'a OrderId,
    demand: Demand,
    /// The order's group spec, as canonical JSON.
    group_spec: String,
    settings: &'a Settings,
}

impl<'a> ReservationRequest<'a> {
    /// Reads an order's request from the JSON of its group spec.
    pub fn read(order: &'a OrderId, group_spec: &str, settings: &'a Settings) -> Result<Self, Rejection> {
        let spec = read_group_spec(group_spec)?;
        let demand = Demand::of_order(&order.to_string(), &spec, settings);
        Ok(Self { order, demand, group_spec: GroupSpecs(vec![spec]).to_json(), settings })
    }

    /// The reservation to store for the order. The same order again is renewed, and keeps its GPUs and its hardware.
    pub fn admit(self, ledger: &Ledger, now: Timestamp, lifetime: Duration) -> Result<ReservationSpec, Rejection> {
        let order = self.order.to_string();
        if ledger.has_lease_for(&order) {
            return Err(Rejection::Conflict(format!(
                "order {order} has its lease already, which needs no reservation"
            )));
        }
        let name = reservation::name(self.order);
        if let Some((_, note)) = ledger.unreadable_reservations().find(|(other, _)| **other == name) {
            return Err(Rejection::Conflict(note));
        }
        let Fit { gpus, hardware, .. } = match ledger
            .reservation(&order, now)
            .filter(|kept| kept.spec.group_spec == self.group_spec)
        {
            Some(kept) => Fit { gpus: kept.spec.gpus.clone(), hardware: kept.spec.hardware.clone(), ..Fit::default() },
            None => self.find_room(&order, ledger, now)?,
        };
        let expires_at = Time(add_duration(now, lifetime));
        Ok(ReservationSpec { format: FORMAT, order, group_spec: self.group_spec, gpus, hardware, expires_at })
    }

    /// Finds room for an order that has none reserved, and gives what was chosen for it.
    fn find_room(&self, order: &str, ledger: &Ledger, now: Timestamp) -> Result<Fit, Rejection> {
        if ledger.reservations().count() >= MAX_RESERVATIONS {
            return Err(Rejection::NoRoom(format!(
                "there are {MAX_RESERVATIONS} reservations, which is the limit; release some"
            )));
        }
        let requester = Requester { order: Some(order), ..Requester::default() };
        let fit = ProjectedCluster::new(ledger, self.settings, now, requester).fit_for_sale(&self.demand);
        if fit.shortfalls.is_empty() { Ok(fit) } else { Err(no_room(&fit.shortfalls)) }
    }
}
