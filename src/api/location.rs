//! The `Location` service's methods.

use std::sync::Arc;

use jiff::Timestamp;
use tonic::{Request, Response, Status};

use super::{convert::number, operator::Reply, tuning::Tuner};
use crate::{
    base::{json::non_empty, request_id::new_request_id},
    chain::Chain,
    client::proto::location_wire as wire,
    daemon::{
        reader::{Reader, payment},
        writer::Writer,
    },
    fleet::command::check_name,
    intake::{
        fleet_directive,
        request::{self, DirectiveAction, FleetDirective, LeaseCommand},
    },
    lease::LeaseId,
    market::closing::Payment,
    observed::lease::Observed,
    settings::Settings,
    status::{
        fleet,
        summary::{self, LeaseState},
    },
};

/// The operator API's `Location` service.
pub(super) struct Location {
    pub reader: Reader,
    pub writer: Writer,
    pub chain: Option<Arc<Chain>>,
}

fn parse(lease: &str) -> Result<LeaseId, Status> {
    lease.parse().map_err(|error| Status::invalid_argument(format!("{error}")))
}

/// `None` if there is no such lease.
fn describe(observed: &Observed, settings: &Settings) -> Option<wire::Placement> {
    let record = observed.readable_record();
    let placement = record.map(|record| fleet::of(observed, record, settings, Timestamp::now())).unwrap_or_default();
    let membership = record.and_then(|record| record.spec.fleet.clone()).unwrap_or_default();
    let versions = placement.versions.iter().map(|it| wire::PlacedVersion {
        version: it.version.clone(),
        state: it.state.into(),
        share: it.share,
        healthy: number(it.healthy),
        total: number(it.total),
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

#[tonic::async_trait]
impl wire::location_server::Location for Location {
    async fn survey(&self, request: Request<wire::SurveyRequest>) -> Reply<wire::SurveyReply> {
        let (request, index) = (request.into_inner(), self.reader.index());
        // What was last seen must not pass a health gate.
        if !self.reader.is_ready() || !index.sync_state.borrow().unsynced.is_empty() {
            return Err(Status::unavailable("its daemon cannot see its cluster"));
        }
        let named: Vec<String> =
            request.leases.iter().map(|lease| Ok(parse(lease)?.namespace())).collect::<Result<_, Status>>()?;
        let mut leases = if request.applications { index.leases() } else { Vec::new() };
        leases.retain(|(namespace, observed)| {
            !named.contains(namespace) && observed.readable_record().is_some_and(|record| record.spec.fleet.is_some())
        });
        let all = named
            .iter()
            .map(|namespace| index.lease(namespace))
            .chain(leases.into_iter().map(|(_, observed)| observed));
        let placements = all.filter_map(|observed| describe(&observed, &self.reader.environment().settings)).collect();
        let levels = if request.levels {
            Some(Tuner { reader: self.reader.clone(), writer: self.writer.clone() }.report().await?.into_inner())
        } else {
            None
        };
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
        if !(1..1 << 53).contains(&epoch) || share > 100 {
            return Err(Status::invalid_argument("an epoch is from 1 to 2^53 - 1, and a share up to 100"));
        }
        let lease = parse(&lease)?;
        if payment::look_up(&self.reader, self.chain.as_deref(), &lease).await != Payment::None {
            return Err(fleet_directive::on_chain().into());
        }
        let request = request::LeaseRequest {
            id: new_request_id(),
            lease,
            command: LeaseCommand::Follow(FleetDirective { application, epoch, since, action }),
        };
        let warnings = if dry_run {
            self.reader.preview(request).await?.0.warnings.iter().map(|warning| warning.message().into()).collect()
        } else {
            self.writer.submit(request).await?.warnings.into_iter().map(|warning| warning.message).collect()
        };
        Ok(Response::new(wire::FollowReply { warnings }))
    }
}
