//! The `Location` service, which a fleet's driving daemon calls to survey this cluster and to direct its leases.

use std::sync::Arc;

use jiff::Timestamp;
use tonic::{Request, Response, Status};

use super::{reply::Reply, tuning::tune_status};
use crate::{
    base::{json::non_empty, number::saturating_u32, request_id::new_request_id},
    chain::Chain,
    client::proto::location_wire as wire,
    daemon::{
        reader::{Reader, payment},
        writer::Writer,
    },
    fleet::command::check_name,
    intake::{
        fleet_directive,
        request::{DirectiveAction, FleetDirective, LeaseCommand, LeaseRequest},
    },
    lease::{LeaseId, LeaseNamespace},
    market::closing::Payment,
    observed::lease::Observed,
    record::audit::Actor,
    settings::Settings,
    status::{
        fleet,
        summary::{self, LeaseState},
    },
};

/// The highest epoch, which is the largest integer that every JSON reader holds exactly.
const MAX_EPOCH: u64 = (1 << 53) - 1;

/// The operator API's `Location` service.
pub(super) struct LocationService {
    pub reader: Reader,
    pub writer: Writer,
    pub chain: Option<Arc<Chain>>,
}

fn parse_lease(lease: &str) -> Result<LeaseId, Status> {
    lease.parse().map_err(|error| Status::invalid_argument(format!("{error}")))
}

/// Describes a lease's part in a fleet, or returns `None` if there is no such lease.
fn describe(observed: &Observed, settings: &Settings) -> Option<wire::Placement> {
    let record = observed.readable_record();
    let placement =
        record.map(|record| fleet::location_report(observed, record, settings, Timestamp::now())).unwrap_or_default();
    let membership = record.and_then(|record| record.spec.fleet.clone()).unwrap_or_default();
    let versions = placement.versions.iter().map(|placed| wire::PlacedVersion {
        version: placed.version.clone(),
        state: placed.state.into(),
        share: placed.share,
        healthy: saturating_u32(placed.healthy),
        total: saturating_u32(placed.total),
    });
    Some(wire::Placement {
        lease: observed.id()?.to_string(),
        application: membership.application,
        epoch: membership.epoch,
        share: membership.share,
        held: membership.is_held,
        state: LeaseState::observed(observed)?.as_str().into(),
        message: summary::message(observed),
        reached: placement.reached,
        ailing: placement.is_degraded,
        stranded: placement.has_failed_rollback,
        restarts: placement.versions.first().map_or(0, |wanted| wanted.restarts),
        versions: versions.collect(),
        public_listeners: placement.public,
        private_listeners: placement.private,
    })
}

impl LocationService {
    /// Describes the leases that `request` names, and then, if it asks for applications, all others of a fleet.
    fn placements(&self, request: &wire::SurveyRequest) -> Result<Vec<wire::Placement>, Status> {
        let index = self.reader.index();
        let mut named = Vec::new();
        for lease in &request.leases {
            named.push(LeaseNamespace::of(&parse_lease(lease)?));
        }
        let mut leases: Vec<_> = named.iter().map(|namespace| index.lease(namespace)).collect();
        if request.applications {
            for (namespace, observed) in index.leases() {
                let is_in_fleet = observed.readable_record().is_some_and(|record| record.spec.fleet.is_some());
                if is_in_fleet && !named.contains(&namespace) {
                    leases.push(observed);
                }
            }
        }
        let settings = &self.reader.environment().settings;
        Ok(leases.iter().filter_map(|observed| describe(observed, settings)).collect())
    }
}

#[tonic::async_trait]
impl wire::location_server::Location for LocationService {
    async fn survey(&self, request: Request<wire::SurveyRequest>) -> Reply<wire::SurveyReply> {
        let request = request.into_inner();
        // What was last seen must not pass a health gate.
        if !self.reader.is_ready() || self.reader.timeouts_start_at().is_none() {
            return Err(Status::unavailable("its daemon cannot see its cluster"));
        }
        let placements = self.placements(&request)?;
        let levels = if request.levels { Some(tune_status(&self.reader).await?) } else { None };
        Ok(Response::new(wire::SurveyReply { placements, levels }))
    }

    async fn follow(&self, request: Request<wire::Directive>) -> Reply<wire::FollowReply> {
        let wire::Directive { lease, application, epoch, since, action, document, group, share, dry_run } =
            request.into_inner();
        let action = match action.as_str() {
            "run" => DirectiveAction::Run { document, group: non_empty(&group).map(Into::into), share },
            "hold" => DirectiveAction::Hold,
            "back" => DirectiveAction::Back,
            "close" => DirectiveAction::Close,
            _ => return Err(Status::invalid_argument("the action is run, hold, back or close")),
        };
        check_name(&application)?;
        if !(1..=MAX_EPOCH).contains(&epoch) || share > 100 {
            return Err(Status::invalid_argument("an epoch is from 1 to 2^53 - 1, and a share up to 100"));
        }
        let lease = parse_lease(&lease)?;
        if payment::look_up(&self.reader, self.chain.as_deref(), &lease).await != Payment::None {
            return Err(fleet_directive::on_chain_refusal().into());
        }
        let command = LeaseCommand::Follow(FleetDirective { application, epoch, since, action });
        let request = LeaseRequest { id: new_request_id(), lease, command, by: Actor::fleet().into() };
        let warnings = if dry_run {
            let (change, _) = self.reader.preview(request).await?;
            change.warnings.iter().map(|warning| warning.message().into()).collect()
        } else {
            let accepted = self.writer.submit(request).await?;
            accepted.warnings.into_iter().map(|warning| warning.message).collect()
        };
        Ok(Response::new(wire::FollowReply { warnings }))
    }
}
