//! Builds the requests that a location is sent, and reads its replies.

use tonic::Status;

use crate::{
    client::proto::{
        location_wire::{Directive, Placement, SurveyReply},
        wire,
    },
    fleet::location_status::{LocationStatus, RemoteLeaseStatus, RemoteLevelChange},
    record::{
        fleet::{Location, Release, ReleaseGoal},
        position::Phase,
        tuning::Levels,
    },
    status::summary::LeaseState,
};

/// The most of a location's message that is kept, since it goes into the release's record.
const MAX_MESSAGE_CHARS: usize = 600;

/// Cuts a location's message to one line of bounded length.
pub(super) fn one_line(message: &str) -> String {
    let printable = |character: char| if character.is_control() { ' ' } else { character };
    message.chars().take(MAX_MESSAGE_CHARS).map(printable).collect()
}

/// The request that has a location take `action` on its lease of `release`. Only `run` carries the document.
pub(super) fn directive(release: &Release, location: &Location, action: &str, share: u32) -> Directive {
    let document = match &release.goal {
        ReleaseGoal::Run { document } if action == "run" => document.clone(),
        _ => String::new(),
    };
    Directive {
        lease: location.lease.to_string(),
        application: release.name.clone(),
        epoch: release.epoch,
        since: release.since,
        action: action.into(),
        document,
        group: location.group.clone().unwrap_or_default(),
        share,
        dry_run: false,
    }
}

/// The request that has a location plan or apply the commit `levels` of `release`.
pub(super) fn tune_request(release: &Release, levels: Levels) -> wire::TuneRequest {
    let allow_restarts = matches!(release.goal, ReleaseGoal::Levels { allow_restarts: true, .. });
    wire::TuneRequest { levels: Some(levels.into()), allow_restarts, ..wire::TuneRequest::default() }
}

/// Reads the reply to a survey of either the commit levels or one lease.
pub(super) fn location_status(reply: SurveyReply) -> Result<LocationStatus, Status> {
    match reply.levels {
        Some(tuning) => {
            let levels = tuning.levels.unwrap_or_default().try_into()?;
            Ok(LocationStatus::Levels(levels, tuning.change.map(remote_level_change)))
        }
        None => Ok(LocationStatus::Lease(reply.placements.into_iter().next().map(remote_lease))),
    }
}

fn remote_lease(placement: Placement) -> RemoteLeaseStatus {
    let wanted_version = placement.versions.into_iter().next();
    RemoteLeaseStatus {
        state: LeaseState::ALL.into_iter().find(|known| known.as_str() == placement.state),
        message: one_line(&placement.message),
        version: wanted_version.map(|wanted| wanted.version).unwrap_or_default(),
        epoch: placement.epoch,
        share: placement.share,
        reached_share: placement.reached,
        restarts: placement.restarts,
        is_held: placement.held,
        is_degraded: placement.ailing,
        has_failed_rollback: placement.stranded,
    }
}

fn remote_level_change(change: wire::TuneChange) -> RemoteLevelChange {
    let phase = Phase::ALL.into_iter().find(|phase| phase.as_str() == change.state).unwrap_or(Phase::Running);
    RemoteLevelChange { id: change.id, phase, reason: one_line(&change.reason) }
}
