//! The `Fleet` service's methods.

use std::{cmp::Ordering, sync::Arc};

use jiff::Timestamp;
use tonic::{Request, Response, Status};

use super::{
    convert::number,
    operator::{Reply, unavailable},
};
use crate::{
    base::{diagnostic::quote, json::non_empty, rejection::Rejection},
    client::{
        fleet::locations::{self, Locations},
        proto::wire,
    },
    daemon::{reader::Reader, write::ReleaseDecision, writer::Writer},
    fleet::command::{LocationInput, ReleaseAction, ReleaseCommand},
    record::{
        fleet::{LEVELS_RELEASE_NAME, LocationAccess, Release, ReleaseGoal},
        position::Phase,
    },
};

/// The operator API's `Fleet` service.
pub(super) struct Fleet {
    pub reader: Reader,
    pub writer: Writer,
    pub locations: Arc<Locations>,
}

fn location(given: wire::FleetLocation) -> Result<LocationInput, Status> {
    let wire::FleetLocation { name, server, server_ca, client_cert, client_key, token, kubeconfig, lease, group } =
        given;
    let invalid = |cause: String| Status::invalid_argument(format!("location {}: {cause}", quote(&name)));
    let access = LocationAccess { server, server_ca, client_cert, client_key, token, kubeconfig };
    locations::check_access(&access).map_err(|error| invalid(error.to_string()))?;
    let lease = non_empty(&lease).map(str::parse).transpose().map_err(|error| invalid(format!("{error}")))?;
    Ok(LocationInput { name, access, lease, group: non_empty(&group).map(Into::into) })
}

fn command(name: String, locations: Vec<wire::FleetLocation>, verb: ReleaseAction) -> Result<ReleaseCommand, Status> {
    Ok(ReleaseCommand {
        request_id: crate::base::request_id::new_request_id(),
        name,
        locations: locations.into_iter().map(location).collect::<Result<_, _>>()?,
        verb,
    })
}

pub(crate) fn describe(release: &Release, now: Timestamp) -> wire::FleetRelease {
    let (stage, position) = (release.stage(), &release.position);
    let is_undone = matches!(position.phase, Phase::Aborting | Phase::Aborted);
    let wave = |(index, locations): (usize, &Vec<String>)| {
        let state = match stage.map_or(Ordering::Less, |stage| index.cmp(&stage.wave)) {
            Ordering::Greater if is_undone => "skipped",
            _ if is_undone => "undone",
            Ordering::Less => "done",
            Ordering::Equal if stage.is_some_and(|stage| stage.is_soak) => "soaking",
            Ordering::Equal => "ramping",
            Ordering::Greater => "waiting",
        };
        wire::FleetWave { number: number(index + 1), locations: locations.clone(), state: state.into() }
    };
    let versions = release.versions.iter().map(|it| wire::FleetVersion {
        submission: it.number,
        version: it.version.clone(),
        submitted_at: format!("{:.0}", it.submitted_at),
    });
    let schedule = release.projection(now).into_iter().map(|step| wire::FleetStep {
        wave: number(step.stage.wave + 1),
        step: if step.stage.is_soak { "soak" } else { "ramp" }.into(),
        share: step.stage.share,
        fleet_share: step.fleet_share,
        starts_at: format!("{:.0}", step.start),
        ends_at: format!("{:.0}", step.end),
    });
    wire::FleetRelease {
        name: release.name.clone(),
        state: release.state(),
        reason: if matches!(position.phase, Phase::Running | Phase::Aborting) {
            &release.watch.awaited
        } else {
            &position.reason
        }
        .clone(),
        versions: versions.collect(),
        waves: release.waves.iter().enumerate().map(wave).collect(),
        schedule: schedule.collect(),
    }
}

impl Fleet {
    async fn store(&self, command: ReleaseCommand, more: Vec<String>) -> Reply<wire::FleetReply> {
        let ReleaseDecision { release, changed, warnings } = self.writer.control_release(command).await?;
        Ok(Response::new(wire::FleetReply {
            release: Some(describe(&release, Timestamp::now())),
            changed,
            warnings: [warnings, more].concat(),
        }))
    }

    /// The only release under way, or else the only one.
    async fn implied(&self) -> Result<String, Status> {
        let kept = self.reader.releases().await.map_err(|error| unavailable(&error))?;
        let mut all: Vec<Release> =
            kept.into_iter().flatten().map(|stored| stored.spec).filter(|it| it.goal != ReleaseGoal::Killed).collect();
        if all.iter().any(|it| !it.position.phase.is_over()) {
            all.retain(|it| !it.position.phase.is_over());
        }
        match all.into_iter().map(|it| it.name).collect::<Vec<_>>().as_slice() {
            [] => Err(Status::not_found("the fleet has no release; `leasehold fleet deploy` starts one")),
            [only] => Ok(only.clone()),
            several => Err(Rejection::Invalid(format!("name one of the releases: {}", several.join(", "))).into()),
        }
    }

    async fn order(&self, request: Request<wire::FleetOrder>, verb: ReleaseAction) -> Reply<wire::FleetReply> {
        let wire::FleetOrder { name, locations } = request.into_inner();
        let name = if name.is_empty() && !matches!(verb, ReleaseAction::Kill) { self.implied().await? } else { name };
        self.store(command(name, locations, verb)?, Vec::new()).await
    }
}

#[tonic::async_trait]
impl wire::fleet_server::Fleet for Fleet {
    async fn submit(&self, request: Request<wire::FleetSubmission>) -> Reply<wire::FleetReply> {
        let wire::FleetSubmission { name, document, levels, allow_restarts, locations, over_seconds } =
            request.into_inner();
        let (name, goal) = match levels {
            None => (name, ReleaseGoal::Run { document }),
            Some(levels) if document.is_empty() => {
                (LEVELS_RELEASE_NAME.into(), ReleaseGoal::Levels { levels: levels.try_into()?, allow_restarts })
            }
            Some(_) => return Err(Status::invalid_argument("give a document or levels, and not both")),
        };
        let command = command(name, locations, ReleaseAction::Submit { goal, over_seconds })?;
        let (decided, _) = self.reader.decide_release(&command).await?;
        let warnings = if decided.changed {
            self.locations.dry_run(&decided.release).await.map_err(|error| Rejection::Conflict(error.to_string()))?
        } else {
            Vec::new()
        };
        self.store(command, warnings).await
    }

    async fn pause(&self, request: Request<wire::FleetOrder>) -> Reply<wire::FleetReply> {
        self.order(request, ReleaseAction::Pause).await
    }

    async fn resume(&self, request: Request<wire::FleetOrder>) -> Reply<wire::FleetReply> {
        self.order(request, ReleaseAction::Resume).await
    }

    async fn abort(&self, request: Request<wire::FleetOrder>) -> Reply<wire::FleetReply> {
        self.order(request, ReleaseAction::Abort).await
    }

    async fn kill(&self, request: Request<wire::FleetOrder>) -> Reply<wire::FleetReply> {
        self.order(request, ReleaseAction::Kill).await
    }

    async fn list(&self, _: Request<wire::FleetQuery>) -> Reply<wire::FleetReleases> {
        let mut reply = wire::FleetReleases::default();
        for kept in self.reader.releases().await.map_err(|error| unavailable(&error))? {
            match kept {
                Ok(stored) => reply.releases.push(describe(&stored.spec, Timestamp::now())),
                Err(problem) => reply.problems.push(problem.to_string()),
            }
        }
        Ok(Response::new(reply))
    }
}
