//! Asks every location for its capacity, and adds them up.

use futures::future::join_all;
use serde::Serialize;

use super::file::{FleetFile, ListedLocation};
use crate::client::{
    fleet::locations::{LocationConnections, failure_reason},
    proto::{
        location_wire::SurveyRequest,
        wire::{CapacityRequest, Figures},
    },
};

/// What `fleet capacity` prints.
#[derive(Serialize)]
pub(super) struct FleetCapacity {
    pub locations: Vec<LocationCapacity>,
    /// The sum for each resource, over the locations that answer.
    pub totals: Vec<Figures>,
}

/// What one location has, over all its nodes.
#[derive(Serialize)]
pub(super) struct LocationCapacity {
    pub name: String,
    pub reachable: bool,
    /// Why it is not reachable.
    pub problem: String,
    pub totals: Vec<Figures>,
}

/// Asks all locations for their capacity, at once.
pub(super) async fn collect(fleet: &FleetFile) -> FleetCapacity {
    let connections = LocationConnections::default();
    let locations = join_all(fleet.locations.iter().map(|location| ask(&connections, location))).await;
    let mut totals = Vec::<Figures>::new();
    for figures in locations.iter().flat_map(|location| &location.totals) {
        match totals.iter_mut().find(|sum| sum.resource == figures.resource) {
            Some(sum) => add(sum, figures),
            None => totals.push(figures.clone()),
        }
    }
    FleetCapacity { locations, totals }
}

async fn ask(connections: &LocationConnections, location: &ListedLocation) -> LocationCapacity {
    let reply = connections.call(&location.access, |daemon| async move {
        // A survey fails while the daemon's cache is not synced. Capacity alone would answer from what was last seen.
        daemon.location().survey(SurveyRequest::default()).await?;
        daemon.inventory().capacity(CapacityRequest {}).await
    });
    let name = location.name.clone();
    match reply.await {
        Ok(reply) => LocationCapacity { name, reachable: true, problem: String::new(), totals: reply.totals },
        Err(status) => {
            LocationCapacity { name, reachable: false, problem: failure_reason(&status), totals: Vec::new() }
        }
    }
}

/// Adds `more` to `sum`. A sum with an unknown part is unknown.
fn add(sum: &mut Figures, more: &Figures) {
    let add_if_known = |left: Option<i64>, right: Option<i64>| Some(left?.saturating_add(right?));
    sum.allocatable = add_if_known(sum.allocatable, more.allocatable);
    sum.free = add_if_known(sum.free, more.free);
    sum.used = add_if_known(sum.used, more.used);
    sum.others = sum.others.saturating_add(more.others);
    sum.leased = sum.leased.saturating_add(more.leased);
    sum.requested = sum.requested.saturating_add(more.requested);
    sum.reserved = sum.reserved.saturating_add(more.reserved);
}
