//! A reservation as the ledger counts it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    allocation::{Allocation, Batch},
    demand::{Demand, unit_name},
};
use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal},
        identity::ObjectIdentity,
        lenient,
        notes::{Notes, ServiceNotes},
    },
    builder::resources::Footprint,
    manifest::{
        GroupSpecs, MAX_REPLICAS, MAX_SERVICES,
        group_spec::{GroupSpec, check_replica},
    },
    record::{format, reservation::ReservationSpec},
    settings::{Settings, commit::CommitLevels},
};

/// Reads and checks an order's group spec, given alone or as the only item of an array.
pub(crate) fn group_spec(json: &str) -> Result<GroupSpec, Refusal> {
    let GroupSpecs(specs) = GroupSpecs::parse_one_or_more(json)?;
    let refuse = |cause: &str, fix: &str| Refusal::from(Diagnostic::error(cause, fix));
    let [spec] = <[GroupSpec; 1]>::try_from(specs)
        .map_err(|_| refuse("an order has exactly one group spec", "send that one"))?;
    let ids: BTreeSet<u32> = spec.units.iter().map(|unit| unit.resource.id).collect();
    if !(1..=MAX_SERVICES).contains(&ids.len()) || ids.len() < spec.units.len() {
        return Err(refuse("the group spec has no units, too many, or two with one id", "send it as the chain has it"));
    }
    if spec.units.iter().any(|unit| !(1..=MAX_REPLICAS).contains(&unit.count)) {
        return Err(refuse("a unit's count is not from 1 to 1000", "send the group spec as the chain has it"));
    }
    let mut found = Notes::default();
    for (index, unit) in spec.units.iter().enumerate() {
        check_replica(&unit.resource, &mut ServiceNotes { index, name: &unit_name(unit), diagnostics: &mut found });
    }
    Refusal::unless_clean(found.into_vec())?;
    Ok(spec)
}

/// The parts of a Reservation resource that the ledger reads.
#[derive(Deserialize)]
struct ReservationResource {
    #[serde(default, deserialize_with = "lenient::field")]
    metadata: ObjectIdentity,
    spec: ReservationSpec,
}

/// The room that is kept for one order while its bid is open.
#[derive(Debug, PartialEq)]
pub(crate) struct LedgerReservation {
    pub name: String,
    /// The resource's UID, which is empty while it is being stored.
    pub uid: String,
    pub resource_version: String,
    pub spec: ReservationSpec,
    pub demand: Demand,
    /// The demand's replicas, with the commit levels of the time when the reservation was read.
    allocation: Allocation,
}

impl LedgerReservation {
    /// Reads a Reservation resource; `None` if it is damaged or from a newer release.
    pub fn read(reservation: &Value, settings: &Settings) -> Option<Self> {
        let ReservationResource { metadata, spec } = ReservationResource::deserialize(reservation).ok()?;
        format::check(spec.format).ok()?;
        let of_order = Demand::of_order(&spec.order, &group_spec(&spec.group_spec).ok()?, settings);
        let demand = Demand { hardware: spec.hardware.clone(), ..of_order };
        let allocation = demand.allocation(&spec.gpus, settings);
        let ObjectIdentity { name, uid, resource_version, .. } = metadata;
        Some(Self { name, uid, resource_version, spec, demand, allocation })
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        now >= self.spec.expires_at.0
    }

    /// The reserved replicas as they would be made at `levels`.
    pub(super) fn batches<'a>(&'a self, levels: &'a CommitLevels) -> impl Iterator<Item = Batch> + 'a {
        self.allocation.pending.iter().zip(&self.demand.services).map(|(batch, service)| {
            let mut batch = batch.clone();
            let footprint = Footprint::of_pod(&service.resources, levels, batch.shape.needs.sidecar);
            batch.shape.requests = batch.shape.requests.committed(footprint);
            batch
        })
    }
}
