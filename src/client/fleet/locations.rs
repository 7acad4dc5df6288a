//! Asks a fleet's locations for their status, and passes instructions to them. It decides nothing.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::join_all;
use tonic::{Code, Response, Status};

use super::{
    kubeconfig::{self, LocationKubeconfigError},
    messages::{directive, location_status, one_line, tune_request},
};
use crate::{
    base::json::non_empty,
    client::{
        dial::{Credentials, DaemonConnection, DialError},
        proto::{
            location_wire::{Directive, SurveyReply, SurveyRequest},
            wire::{self, TuneControl},
        },
    },
    fleet::{instructions::Instruction, location_status::LocationStatus},
    record::{
        fleet::{Location, LocationAccess, Release, ReleaseGoal},
        tuning::MAX_SOAK_SECONDS,
    },
};

/// How long a location gets to answer, with the time to connect.
const CALL_DEADLINE: Duration = Duration::from_secs(10);

/// Some locations would not take a release. The text has a line for each.
#[derive(Debug, thiserror::Error)]
#[error("{}", .refusals.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub(crate) struct ReleaseRefused {
    refusals: Vec<LocationRefusal>,
}

/// One location's refusal of a release.
#[derive(Debug, thiserror::Error)]
#[error("{location}: {}", failure_reason(.source))]
struct LocationRefusal {
    location: String,
    source: Status,
}

/// Connects to a location's daemon.
pub(crate) async fn dial(access: &LocationAccess) -> Result<DaemonConnection, DialError> {
    let mut credentials = Credentials::default().with_kubeconfig(non_empty(&access.kubeconfig));
    if !access.server_ca.is_empty() {
        credentials = credentials.with_authority(&access.server_ca);
    }
    if !access.client_cert.is_empty() {
        credentials = credentials.with_identity(&access.client_cert, &access.client_key);
    }
    if !access.token.is_empty() {
        credentials = credentials.with_token(&access.token);
    }
    DaemonConnection::open(&access.server, &credentials, "correct the fleet file").await
}

/// Checks that a daemon may dial a location with `access`.
pub(crate) fn check_access(access: &LocationAccess) -> Result<(), LocationKubeconfigError> {
    if access.server.starts_with("kube:") { kubeconfig::check(&access.kubeconfig) } else { Ok(()) }
}

/// Whether the location understood the call and turned it down, as opposed to not being reached.
fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::FailedPrecondition | Code::ResourceExhausted | Code::NotFound)
}

/// Says in one line why a call to a location failed.
pub(crate) fn failure_reason(status: &Status) -> String {
    match status.code() {
        Code::Unimplemented => "its daemon is too old for a fleet; upgrade it".into(),
        _ => one_line(status.message()),
    }
}

/// Connections to a fleet's locations, each made at its first use.
///
/// A command uses the default value. A daemon uses [`Self::for_daemon`], which can also reach the daemon itself.
#[derive(Default)]
pub(crate) struct LocationConnections {
    /// The connection to this process's own daemon, which is the location with no address.
    local: Option<DaemonConnection>,
    connections: Mutex<HashMap<LocationAccess, DaemonConnection>>,
}

impl LocationConnections {
    /// Makes the connections of a daemon, which reaches itself through `local`.
    pub fn for_daemon(local: DaemonConnection) -> Self {
        Self { local: Some(local), ..Self::default() }
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<LocationAccess, DaemonConnection>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Closes the connections to all other locations.
    pub fn disconnect_all(&self) {
        self.connections().clear();
    }

    /// Returns the open connection to a location, or makes one.
    async fn connection(&self, access: &LocationAccess) -> Result<DaemonConnection, Status> {
        let known = if access.server.is_empty() { self.local.clone() } else { self.connections().get(access).cloned() };
        if let Some(connection) = known {
            return Ok(connection);
        }
        // A command dials with its own user's kubeconfig, but a daemon with one that it was sent.
        if self.local.is_some() {
            check_access(access).map_err(|error| Status::unavailable(error.to_string()))?;
        }
        let connection = dial(access).await.map_err(|error| Status::unavailable(error.to_string()))?;
        self.connections().insert(access.clone(), connection.clone());
        Ok(connection)
    }

    /// Runs `call` against a location, within [`CALL_DEADLINE`].
    ///
    /// A connection that has failed is not used again, since a dead one can look alive for minutes.
    pub async fn call<T, F>(
        &self,
        access: &LocationAccess,
        call: impl FnOnce(DaemonConnection) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let reply = tokio::time::timeout(CALL_DEADLINE, async { call(self.connection(access).await?).await }).await;
        let reply = reply.unwrap_or_else(|_| Err(Status::unavailable(format!("no answer within {CALL_DEADLINE:?}"))));
        if reply.as_ref().is_err_and(|status| !is_refusal(status)) {
            self.connections().remove(access);
        }
        reply.map(Response::into_inner)
    }

    /// Asks a location about its leases, its commit levels, or both.
    pub async fn survey(&self, access: &LocationAccess, request: SurveyRequest) -> Result<SurveyReply, Status> {
        self.call(access, |daemon| async move { daemon.location().survey(request).await }).await
    }

    /// Asks a location how far it is with `release`.
    pub async fn status_of(&self, release: &Release, location: &Location) -> LocationStatus {
        let levels = matches!(release.goal, ReleaseGoal::Levels { .. });
        let leases = if levels { Vec::new() } else { vec![location.lease.to_string()] };
        let reply = self.survey(&location.access, SurveyRequest { leases, applications: false, levels }).await;
        reply.and_then(location_status).unwrap_or_else(|status| LocationStatus::Unreachable(failure_reason(&status)))
    }

    /// Sends `instruction` to a location, and returns the location's status afterwards.
    pub async fn instruct(&self, release: &Release, location: &Location, instruction: Instruction) -> LocationStatus {
        let sent = self.call(&location.access, |daemon| async move {
            send_instruction(&daemon, release, location, instruction).await.map(Response::new)
        });
        match sent.await {
            Ok(()) => self.status_of(release, location).await,
            Err(status) if is_refusal(&status) => LocationStatus::Refused(failure_reason(&status)),
            Err(status) => LocationStatus::Unreachable(failure_reason(&status)),
        }
    }

    /// Asks every location whether it would take the latest version of `release`, and returns their warnings.
    ///
    /// A location that cannot be reached is only a warning.
    pub async fn dry_run(&self, release: &Release) -> Result<Vec<String>, ReleaseRefused> {
        let names = release.waves.iter().flatten();
        let locations: Vec<_> = names.filter_map(|name| release.locations.get_key_value(name)).collect();
        let replies = join_all(locations.iter().map(|(_, location)| self.dry_run_at(release, location))).await;

        let mut warnings = Vec::new();
        let mut refusals = Vec::new();
        for ((name, _), reply) in locations.into_iter().zip(replies) {
            match reply {
                Ok(reported) => {
                    warnings.extend(reported.iter().map(|warning| format!("{name}: {}", one_line(warning))));
                }
                Err(status) if is_refusal(&status) || status.code() == Code::Unauthenticated => {
                    refusals.push(LocationRefusal { location: name.clone(), source: status });
                }
                Err(status) => {
                    let reason = failure_reason(&status);
                    warnings.push(format!("{name} cannot be seen, and its wave will wait for it: {reason}"));
                }
            }
        }
        if refusals.is_empty() { Ok(warnings) } else { Err(ReleaseRefused { refusals }) }
    }

    /// Asks one location whether it would take `release`, and returns its warnings.
    async fn dry_run_at(&self, release: &Release, location: &Location) -> Result<Vec<String>, Status> {
        if let ReleaseGoal::Levels { levels, .. } = release.goal {
            let request = tune_request(release, levels);
            let plan = self.call(&location.access, |daemon| async move { daemon.tuner().plan(request).await });
            return Ok(plan.await?.misfits);
        }
        let directive = Directive { dry_run: true, ..directive(release, location, "run", 0) };
        let reply = self.call(&location.access, |daemon| async move { daemon.location().follow(directive).await });
        Ok(reply.await?.warnings)
    }
}

/// Makes the calls that carry out `instruction` at a location.
async fn send_instruction(
    daemon: &DaemonConnection,
    release: &Release,
    location: &Location,
    instruction: Instruction,
) -> Result<(), Status> {
    let mut leases = daemon.location();
    let mut tuner = daemon.tuner();
    match instruction {
        Instruction::Run(share) => leases.follow(directive(release, location, "run", share)).await.map(drop),
        Instruction::Hold => leases.follow(directive(release, location, "hold", 0)).await.map(drop),
        Instruction::RollBack => leases.follow(directive(release, location, "back", 0)).await.map(drop),
        Instruction::Close => leases.follow(directive(release, location, "close", 0)).await.map(drop),
        Instruction::Pause => tuner.pause(TuneControl {}).await.map(drop),
        Instruction::Resume => tuner.resume(TuneControl {}).await.map(drop),
        Instruction::Abort => tuner.abort(TuneControl {}).await.map(drop),
        Instruction::Apply { id, levels, skips_steps } => {
            let waves = tuner.plan(tune_request(release, levels)).await?.get_ref().waves.len();
            let ramp = if skips_steps { Duration::ZERO } else { ramp_length(release) };
            let soak_seconds = soak_seconds(ramp, waves);
            let request = wire::TuneRequest { request_id: id, soak_seconds, ..tune_request(release, levels) };
            tuner.apply(request).await.map(drop)
        }
    }
}

/// How long `release` gives a location to ramp up.
fn ramp_length(release: &Release) -> Duration {
    release.stages().first().map_or(Duration::ZERO, |stage| stage.length)
}

/// The soak of each of a location's own `waves`, which share the time of the fleet's `ramp`.
fn soak_seconds(ramp: Duration, waves: usize) -> Option<u32> {
    let seconds = ramp.as_secs() / waves.max(1) as u64;
    seconds.min(MAX_SOAK_SECONDS.into()).try_into().ok()
}
