//! Finds room for an order, or refuses it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::admission::no_room;
use crate::{
    base::{rejection::Rejection, time::later},
    capacity::{
        demand::Demand,
        fit::{ProjectedCluster, Requester},
        ledger::Ledger,
    },
    lease::OrderId,
    manifest::GroupSpecs,
    record::{
        format::FORMAT,
        reservation::{self, GpuChoices, ReservationSpec},
    },
    settings::Settings,
};

const MAX_RESERVATIONS: usize = 10_000;

/// An order's request for room, read before the ledger is locked.
pub(crate) struct ReservationRequest<'a> {
    order: &'a OrderId,
    demand: Demand,
    /// In its canonical form.
    group_spec: String,
    settings: &'a Settings,
}

impl<'a> ReservationRequest<'a> {
    pub fn read(order: &'a OrderId, group_spec: &str, settings: &'a Settings) -> Result<Self, Rejection> {
        let spec = crate::capacity::reservation::group_spec(group_spec)?;
        let demand = Demand::of_order(&order.to_string(), &spec, settings);
        Ok(Self { order, demand, group_spec: GroupSpecs(vec![spec]).to_json(), settings })
    }

    /// The same order again is renewed, and keeps its cards.
    pub fn admit(self, ledger: &Ledger, now: Timestamp, lifetime: Duration) -> Result<ReservationSpec, Rejection> {
        let Self { order, demand, group_spec, settings } = self;
        let (name, order) = (reservation::name(order), order.to_string());
        if ledger.has_lease_for(&order) {
            return Err(Rejection::Conflict(format!(
                "order {order} has its lease already, which needs no reservation"
            )));
        }
        if let Some((_, note)) = ledger.unreadable_reservations().find(|(other, _)| **other == name) {
            return Err(Rejection::Conflict(note.to_string()));
        }
        let gpus = match ledger.reservation(&order, now).filter(|kept| kept.spec.group_spec == group_spec) {
            Some(kept) => kept.spec.cards.clone(),
            None if ledger.reservations().count() >= MAX_RESERVATIONS => {
                return Err(Rejection::NoRoom(format!(
                    "there are {MAX_RESERVATIONS} reservations, which is the limit; release some"
                )));
            }
            None if settings.capacity.admission => {
                match ProjectedCluster::new(
                    ledger,
                    settings,
                    now,
                    Requester { order: Some(&order), ..Requester::default() },
                )
                .fit(&demand)
                {
                    (gpus, shortfalls) if shortfalls.is_empty() => gpus,
                    (_, shortfalls) => return Err(no_room(&shortfalls)),
                }
            }
            None => GpuChoices::new(),
        };
        Ok(ReservationSpec { format: FORMAT, order, group_spec, cards: gpus, expires_at: Time(later(now, lifetime)) })
    }
}
