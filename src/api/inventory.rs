//! The `Inventory` service's methods.

use std::{sync::Arc, time::Duration};

use tonic::{Request, Response, Status};

use super::{convert::time, operator::Reply};
use crate::{
    base::{json::non_empty, rejection::Rejection},
    builder::Builder,
    capacity::{demand::Ask, fit::Shortfall, inventory::Figures, reservation},
    client::proto::wire,
    daemon::Daemon,
    lease::{LeaseId, OrderId},
    record::reservation::{Cards, Spec},
    sdl::Document,
    settings::Settings,
};

const DEFAULT_LIFETIME: Duration = Duration::from_mins(10);
const LONGEST_LIFETIME: Duration = Duration::from_hours(24);
const LARGEST_GROUP_SPEC: usize = 256 << 10;

pub(super) struct Inventory(pub Arc<Daemon>);

/// What a new lease that ran this document would ask for.
pub(super) fn ask(document: &str, group: &str, settings: &Settings) -> Result<Ask, Rejection> {
    let (document, lease) = (Document::parse(document.as_bytes())?, LeaseId::example());
    let group = document.manifest().group(non_empty(group))?;
    Builder::new(&lease, group, settings).build()?;
    Ok(Ask::of_group(&lease, group, settings))
}

fn order(text: &str) -> Result<OrderId, Status> {
    text.parse().map_err(|error| Status::invalid_argument(format!("{error}")))
}

fn cards(cards: &Cards) -> Vec<wire::Card> {
    cards.iter().map(|(service, card)| wire::Card { service: service.clone(), gpu: card.to_string() }).collect()
}

impl From<&Spec> for wire::Reservation {
    fn from(spec: &Spec) -> Self {
        Self { order: spec.order.clone(), expires_at: time(&spec.expires_at), cards: cards(&spec.cards) }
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
impl wire::inventory_server::Inventory for Inventory {
    async fn capacity(&self, _: Request<wire::CapacityRequest>) -> Reply<wire::CapacityReply> {
        self.0.listed().await?;
        let (inventory, reservations) = self.0.inventory(true).await?;
        let nodes = inventory.nodes.into_iter().map(|node| wire::NodeCapacity {
            name: node.name,
            obstacle: node.obstacle.unwrap_or_default().into(),
            resources: node.resources.into_iter().map(Into::into).collect(),
        });
        Ok(Response::new(wire::CapacityReply {
            nodes: nodes.collect(),
            totals: inventory.totals.into_iter().map(Into::into).collect(),
            reservations: reservations.iter().map(|kept| (&kept.spec).into()).collect(),
            notes: inventory.notes.into_iter().chain(self.0.tuning().err().map(|error| error.to_string())).collect(),
            levels: Some(self.0.environment().settings.commit.into()),
        }))
    }

    async fn fit(&self, request: Request<wire::FitRequest>) -> Reply<wire::FitReply> {
        let wire::FitRequest { document, group, group_spec } = request.into_inner();
        if document.is_empty() == group_spec.is_empty() {
            return Err(Status::invalid_argument("give either a document or a group spec"));
        }
        self.0.listed().await?;
        let answer = self.0.compute(move |daemon, settings| {
            let ask = match non_empty(&group_spec) {
                Some(json) => Ask::of_order("", &reservation::group_spec(json)?, settings),
                None => ask(&document, &group, settings)?,
            };
            Ok(daemon.fit(&ask, None, settings))
        });
        let (chosen, shortfalls) = answer.await?;
        let fits = shortfalls.is_empty();
        let cards = if fits { cards(&chosen) } else { Vec::new() };
        Ok(Response::new(wire::FitReply { fits, shortfalls: shortfalls.into_iter().map(Into::into).collect(), cards }))
    }

    async fn reserve(&self, request: Request<wire::ReserveRequest>) -> Reply<wire::Reservation> {
        let request = request.into_inner();
        let lifetime =
            if request.seconds == 0 { DEFAULT_LIFETIME } else { Duration::from_secs(request.seconds.into()) };
        if lifetime > LONGEST_LIFETIME || request.group_spec.len() > LARGEST_GROUP_SPEC {
            return Err(Status::invalid_argument(
                "a reservation lasts up to a day, and its group spec has up to 256 KiB",
            ));
        }
        Ok(Response::new((&self.0.reserve(order(&request.order)?, request.group_spec, lifetime).await?).into()))
    }

    async fn release(&self, request: Request<wire::ReleaseRequest>) -> Reply<wire::ReleaseReply> {
        Ok(Response::new(wire::ReleaseReply { released: self.0.release(order(&request.get_ref().order)?).await? }))
    }
}
