//! The `Inventory` service, which shows the cluster's capacity, tests whether a group fits, and reserves room.

use std::time::Duration;

use tonic::{Request, Response, Status};

use super::reply::{Reply, time};
use crate::{
    base::{diagnostic::Refusal, json::non_empty, rejection::Rejection},
    builder::hardware::OrderedHardware,
    capacity::{
        demand::Demand,
        fit::Shortfall,
        inventory::{Figures, Room},
        reservation,
    },
    client::proto::wire,
    daemon::{reader::Reader, writer::Writer},
    intake::examine::examine,
    lease::{LeaseId, OrderId},
    record::reservation::{GpuChoices, ReservationSpec},
    sdl::Document,
    settings::Settings,
};

const DEFAULT_RESERVATION_LIFETIME: Duration = Duration::from_mins(10);
const MAX_RESERVATION_LIFETIME: Duration = Duration::from_hours(24);
const MAX_GROUP_SPEC_BYTES: usize = 256 << 10;

/// The operator API's `Inventory` service.
pub(super) struct InventoryService {
    pub reader: Reader,
    pub writer: Writer,
}

/// Works out what a new lease that ran `document` would ask for. A document that could not be deployed is refused.
pub(super) fn demand_of_document(document: &str, group: &str, settings: &Settings) -> Result<Demand, Rejection> {
    let document = Document::parse(document.as_bytes())?;
    let lease = LeaseId::example();
    let group = document.manifest().group(non_empty(group))?;
    Refusal::unless_clean(examine(&document, [group], settings))?;
    let ordered = OrderedHardware::of_group(document.group_specs(), &group.name);
    let in_its_tee = group.with_shared_tee(ordered.tee_type.as_deref());
    Ok(Demand { ordered, ..Demand::of_group(&lease, &in_its_tee, settings) })
}

fn parse_order(text: &str) -> Result<OrderId, Status> {
    text.parse().map_err(|error| Status::invalid_argument(format!("{error}")))
}

/// Lists the GPU model that was chosen for each service.
fn chosen_gpus(gpus: &GpuChoices) -> Vec<wire::Card> {
    gpus.iter().map(|(service, gpu)| wire::Card { service: service.to_string(), gpu: gpu.to_string() }).collect()
}

impl From<&ReservationSpec> for wire::Reservation {
    fn from(spec: &ReservationSpec) -> Self {
        Self { order: spec.order.clone(), expires_at: time(&spec.expires_at), cards: chosen_gpus(&spec.gpus) }
    }
}

impl From<Figures> for wire::Figures {
    fn from(figures: Figures) -> Self {
        let free = figures.free();
        let Figures { resource, unit, allocatable, others, leased, requested, reserved, used } = figures;
        Self { resource, unit: unit.as_str().into(), allocatable, others, leased, requested, reserved, free, used }
    }
}

impl From<Shortfall> for wire::Shortfall {
    fn from(Shortfall { service, resource, needed, free, message }: Shortfall) -> Self {
        Self { service, resource, needed, free, message }
    }
}

#[tonic::async_trait]
impl wire::inventory_server::Inventory for InventoryService {
    async fn capacity(&self, _: Request<wire::CapacityRequest>) -> Reply<wire::CapacityReply> {
        self.reader.wait_until_synced().await?;
        let (inventory, reservations) = self.reader.inventory(true).await?;
        let levels = self.reader.environment().settings.commit;
        let room = inventory.room(&levels).into_iter().map(|Room { resource, unit, free, leasable }| wire::Room {
            resource,
            unit: unit.as_str().into(),
            free,
            leasable,
        });
        let nodes = inventory.nodes.into_iter().map(|node| wire::NodeCapacity {
            name: node.name,
            obstacle: node.obstacle.unwrap_or_default().into(),
            is_counted: node.is_counted,
            resources: node.resources.into_iter().map(Into::into).collect(),
        });
        let mut notes = inventory.notes;
        if let Err(error) = self.reader.tuning() {
            notes.push(error.to_string());
        }
        Ok(Response::new(wire::CapacityReply {
            nodes: nodes.collect(),
            totals: inventory.totals.into_iter().map(Into::into).collect(),
            reservations: reservations.iter().map(|reservation| (&reservation.spec).into()).collect(),
            notes,
            levels: Some(levels.into()),
            room: room.collect(),
        }))
    }

    async fn fit(&self, request: Request<wire::FitRequest>) -> Reply<wire::FitReply> {
        let wire::FitRequest { document, group, group_spec } = request.into_inner();
        if document.is_empty() == group_spec.is_empty() {
            return Err(Status::invalid_argument("give either a document or a group spec"));
        }
        self.reader.wait_until_synced().await?;
        let answer = self.reader.compute_on_input(move |reader, settings| {
            let demand = match non_empty(&group_spec) {
                Some(json) => Demand::of_order("", &reservation::group_spec(json)?, settings),
                None => demand_of_document(&document, &group, settings)?,
            };
            Ok(reader.fit(&demand, settings))
        });
        let (chosen, shortfalls) = answer.await?;
        let fits = shortfalls.is_empty();
        Ok(Response::new(wire::FitReply {
            fits,
            shortfalls: shortfalls.into_iter().map(Into::into).collect(),
            cards: if fits { chosen_gpus(&chosen) } else { Vec::new() },
        }))
    }

    async fn reserve(&self, request: Request<wire::ReserveRequest>) -> Reply<wire::Reservation> {
        let request = request.into_inner();
        let lifetime = if request.seconds == 0 {
            DEFAULT_RESERVATION_LIFETIME
        } else {
            Duration::from_secs(request.seconds.into())
        };
        if lifetime > MAX_RESERVATION_LIFETIME || request.group_spec.len() > MAX_GROUP_SPEC_BYTES {
            return Err(Status::invalid_argument(
                "a reservation lasts up to a day, and its group spec has up to 256 KiB",
            ));
        }
        let reservation = self.writer.reserve(parse_order(&request.order)?, request.group_spec, lifetime).await?;
        Ok(Response::new((&reservation).into()))
    }

    async fn release(&self, request: Request<wire::ReleaseRequest>) -> Reply<wire::ReleaseReply> {
        let released = self.writer.cancel_reservation(parse_order(&request.get_ref().order)?).await?;
        Ok(Response::new(wire::ReleaseReply { released }))
    }
}
