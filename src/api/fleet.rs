//! The `Fleet` service, which takes and controls the releases that this daemon drives through a fleet.

use std::{cmp::Ordering, fmt::Display, sync::Arc};

use jiff::Timestamp;
use tonic::{Request, Response, Status};

use super::reply::{Reply, unavailable};
use crate::{
    base::{
        diagnostic::quote, json::non_empty, number::saturating_u32, rejection::Rejection, request_id::new_request_id,
    },
    client::{
        fleet::locations::{self, LocationConnections},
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
pub(super) struct FleetService {
    pub reader: Reader,
    pub writer: Writer,
    pub locations: Arc<LocationConnections>,
}

/// Validates a location that a client has sent.
fn parse_location(given: wire::FleetLocation) -> Result<LocationInput, Status> {
    let wire::FleetLocation { name, server, server_ca, client_cert, client_key, token, kubeconfig, lease, group } =
        given;
    let access = LocationAccess { server, server_ca, client_cert, client_key, token, kubeconfig };
    locations::check_access(&access).map_err(|error| invalid_location(&name, error))?;
    let lease = non_empty(&lease).map(str::parse).transpose().map_err(|error| invalid_location(&name, error))?;
    Ok(LocationInput { name, access, lease, group: non_empty(&group).map(Into::into) })
}

fn invalid_location(name: &str, cause: impl Display) -> Status {
    Status::invalid_argument(format!("location {}: {cause}", quote(name)))
}

fn release_command(
    name: String,
    locations: Vec<wire::FleetLocation>,
    action: ReleaseAction,
) -> Result<ReleaseCommand, Status> {
    let locations = locations.into_iter().map(parse_location).collect::<Result<_, _>>()?;
    Ok(ReleaseCommand { request_id: new_request_id(), name, locations, verb: action })
}

/// Describes a release, with the rest of its schedule as projected from `now`.
pub(crate) fn describe_release(release: &Release, now: Timestamp) -> wire::FleetRelease {
    let reason = match release.position.phase {
        Phase::Running | Phase::Aborting => &release.watch.awaited,
        _ => &release.position.reason,
    };
    let versions = release.versions.iter().map(|submitted| wire::FleetVersion {
        submission: submitted.number,
        version: submitted.version.clone(),
        submitted_at: format!("{:.0}", submitted.submitted_at),
    });
    let waves = release.waves.iter().enumerate().map(|(index, locations)| wire::FleetWave {
        number: saturating_u32(index + 1),
        locations: locations.clone(),
        state: wave_state(release, index).into(),
    });
    let schedule = release.projection(now).into_iter().map(|step| wire::FleetStep {
        wave: saturating_u32(step.stage.wave + 1),
        step: if step.stage.is_soak { "soak" } else { "ramp" }.into(),
        share: step.stage.share,
        fleet_share: step.fleet_share,
        starts_at: format!("{:.0}", step.start),
        ends_at: format!("{:.0}", step.end),
    });
    wire::FleetRelease {
        name: release.name.clone(),
        state: release.state(),
        reason: reason.clone(),
        versions: versions.collect(),
        waves: waves.collect(),
        schedule: schedule.collect(),
    }
}

/// The state of the wave at `index`. Once a release has no stage left, all its waves lie behind it.
fn wave_state(release: &Release, index: usize) -> &'static str {
    let stage = release.stage();
    let is_aborted = matches!(release.position.phase, Phase::Aborting | Phase::Aborted);
    match stage.map_or(Ordering::Less, |stage| index.cmp(&stage.wave)) {
        Ordering::Greater if is_aborted => "skipped",
        _ if is_aborted => "undone",
        Ordering::Less => "done",
        Ordering::Equal if stage.is_some_and(|stage| stage.is_soak) => "soaking",
        Ordering::Equal => "ramping",
        Ordering::Greater => "waiting",
    }
}

impl FleetService {
    /// Stores the release as `command` leaves it. The reply has the command's warnings, and then `location_warnings`.
    async fn store(&self, command: ReleaseCommand, location_warnings: Vec<String>) -> Reply<wire::FleetReply> {
        let ReleaseDecision { release, changed, warnings } = self.writer.control_release(command).await?;
        Ok(Response::new(wire::FleetReply {
            release: Some(describe_release(&release, Timestamp::now())),
            changed,
            warnings: [warnings, location_warnings].concat(),
        }))
    }

    /// The name of the release that a command with no name means: the only one under way, or else the only one.
    async fn implied_release(&self) -> Result<String, Status> {
        let stored = self.reader.releases().await.map_err(|error| unavailable(&error))?;
        let readable = stored.into_iter().flatten().map(|stored| stored.spec);
        let mut candidates: Vec<Release> = readable.filter(|release| release.goal != ReleaseGoal::Killed).collect();
        let is_under_way = |release: &Release| !release.position.phase.is_over();
        if candidates.iter().any(is_under_way) {
            candidates.retain(is_under_way);
        }
        let names: Vec<String> = candidates.into_iter().map(|release| release.name).collect();
        match names.as_slice() {
            [] => Err(Status::not_found("the fleet has no release; `leasehold fleet deploy` starts one")),
            [only] => Ok(only.clone()),
            several => Err(Rejection::Invalid(format!("name one of the releases: {}", several.join(", "))).into()),
        }
    }

    /// Pauses, resumes, aborts or kills a release. A kill must name it.
    async fn control(&self, request: Request<wire::FleetOrder>, action: ReleaseAction) -> Reply<wire::FleetReply> {
        let wire::FleetOrder { mut name, locations } = request.into_inner();
        if name.is_empty() && !matches!(action, ReleaseAction::Kill) {
            name = self.implied_release().await?;
        }
        self.store(release_command(name, locations, action)?, Vec::new()).await
    }
}

#[tonic::async_trait]
impl wire::fleet_server::Fleet for FleetService {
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
        let command = release_command(name, locations, ReleaseAction::Submit { goal, over_seconds })?;
        let (decided, _) = self.reader.decide_release(&command).await?;
        let warnings = if decided.changed {
            self.locations.dry_run(&decided.release).await.map_err(|error| Rejection::Conflict(error.to_string()))?
        } else {
            Vec::new()
        };
        self.store(command, warnings).await
    }

    async fn pause(&self, request: Request<wire::FleetOrder>) -> Reply<wire::FleetReply> {
        self.control(request, ReleaseAction::Pause).await
    }

    async fn resume(&self, request: Request<wire::FleetOrder>) -> Reply<wire::FleetReply> {
        self.control(request, ReleaseAction::Resume).await
    }

    async fn abort(&self, request: Request<wire::FleetOrder>) -> Reply<wire::FleetReply> {
        self.control(request, ReleaseAction::Abort).await
    }

    async fn kill(&self, request: Request<wire::FleetOrder>) -> Reply<wire::FleetReply> {
        self.control(request, ReleaseAction::Kill).await
    }

    async fn list(&self, _: Request<wire::FleetQuery>) -> Reply<wire::FleetReleases> {
        let mut reply = wire::FleetReleases::default();
        for stored in self.reader.releases().await.map_err(|error| unavailable(&error))? {
            match stored {
                Ok(stored) => reply.releases.push(describe_release(&stored.spec, Timestamp::now())),
                Err(problem) => reply.problems.push(problem.to_string()),
            }
        }
        Ok(Response::new(reply))
    }
}
