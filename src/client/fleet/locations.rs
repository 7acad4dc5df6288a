//! Asks locations how they are, and passes orders to them. It decides nothing.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::join_all;
use tonic::{Code, Status};

use super::kubeconfig;
use crate::{
    base::json::non_empty,
    client::{
        dial::{Credentials, Link},
        proto::{
            location_wire::{Directive, Placement, SurveyReply, SurveyRequest},
            wire::{self, TuneControl},
        },
    },
    fleet::{
        instructions::Instruction,
        location_status::{LocationStatus, RemoteLeaseStatus, RemoteLevelChange},
    },
    record::{
        fleet::{Location, LocationAccess, Release, ReleaseGoal},
        position::Phase,
        tuning::{Levels, MAX_SOAK_SECONDS},
    },
    status::summary::LeaseState,
};

const DEADLINE: Duration = Duration::from_secs(10);
/// Of a location's message, in the record.
const MAX_CAUSE: usize = 600;

/// The default one is a command's. A daemon's knows the way to itself.
#[derive(Default)]
pub(crate) struct Locations {
    own: Option<Link>,
    links: Mutex<HashMap<LocationAccess, Link>>,
}

pub(crate) async fn dial(access: &LocationAccess) -> Result<Link, String> {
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
    Link::open(&access.server, &credentials, "correct the fleet file").await
}

/// The error says why a daemon may not dial it.
pub(crate) fn check(access: &LocationAccess) -> Result<(), String> {
    if access.server.starts_with("kube:") { kubeconfig::check(&access.kubeconfig) } else { Ok(()) }
}

fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::FailedPrecondition | Code::ResourceExhausted | Code::NotFound)
}

pub(crate) fn cause(status: &Status) -> String {
    match status.code() {
        Code::Unimplemented => "its daemon is too old for a fleet; upgrade it".into(),
        _ => line(status.message()),
    }
}

fn line(text: &str) -> String {
    text.chars().take(MAX_CAUSE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn remote_lease(placement: Placement) -> RemoteLeaseStatus {
    let Placement {
        state, message, versions, epoch, share, reached, restarts, held, ailing: degraded, stranded, ..
    } = placement;
    let version = versions.into_iter().next().map(|wanted| wanted.version).unwrap_or_default();
    let state = LeaseState::ALL.into_iter().find(|known| known.as_str() == state);
    RemoteLeaseStatus {
        state,
        message: line(&message),
        version,
        epoch,
        share,
        reached,
        restarts,
        is_held: held,
        is_degraded: degraded,
        has_failed_rollback: stranded,
    }
}

fn tuning(status: wire::TuneStatus) -> Result<LocationStatus, Status> {
    let change = status.change.map(|wire::TuneChange { id, state, reason, .. }| {
        let phase = Phase::ALL.into_iter().find(|phase| phase.as_str() == state).unwrap_or(Phase::Running);
        RemoteLevelChange { id, phase, reason: line(&reason) }
    });
    Ok(LocationStatus::Levels(status.levels.unwrap_or_default().try_into()?, change))
}

fn directive(release: &Release, location: &Location, action: &str, share: u32) -> Directive {
    Directive {
        lease: location.lease.to_string(),
        application: release.name.clone(),
        epoch: release.epoch,
        since: release.since,
        action: action.into(),
        document: if let (ReleaseGoal::Run { document }, "run") = (&release.goal, action) {
            document.clone()
        } else {
            String::new()
        },
        group: location.group.clone().unwrap_or_default(),
        share,
        dry_run: false,
    }
}

fn tune_request(release: &Release, levels: Levels) -> wire::TuneRequest {
    let allow_restarts = matches!(release.goal, ReleaseGoal::Levels { allow_restarts: true, .. });
    wire::TuneRequest { levels: Some(levels.into()), allow_restarts, ..wire::TuneRequest::default() }
}

impl Locations {
    pub fn around(own: Link) -> Self {
        Self { own: Some(own), ..Self::default() }
    }

    fn links(&self) -> MutexGuard<'_, HashMap<LocationAccess, Link>> {
        self.links.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn hang_up(&self) {
        self.links().clear();
    }

    async fn link(&self, access: &LocationAccess) -> Result<Link, Status> {
        let known = if access.server.is_empty() { self.own.clone() } else { self.links().get(access).cloned() };
        if let Some(link) = known {
            return Ok(link);
        }
        if self.own.is_some() {
            check(access).map_err(Status::unavailable)?;
        }
        let link = dial(access).await.map_err(Status::unavailable)?;
        self.links().insert(access.clone(), link.clone());
        Ok(link)
    }

    /// A connection that has failed is not used again, since a dead one can look alive for minutes.
    pub(crate) async fn call<T, F>(&self, access: &LocationAccess, call: impl FnOnce(Link) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let reply = tokio::time::timeout(DEADLINE, async { call(self.link(access).await?).await }).await;
        let reply = reply.unwrap_or_else(|_| Err(Status::unavailable(format!("no answer within {DEADLINE:?}"))));
        if reply.as_ref().is_err_and(|status| !is_refusal(status)) {
            self.links().remove(access);
        }
        reply.map(tonic::Response::into_inner)
    }

    pub(crate) async fn survey(&self, access: &LocationAccess, request: SurveyRequest) -> Result<SurveyReply, Status> {
        self.call(access, |link| async move { link.location().survey(request).await }).await
    }

    pub(crate) async fn look(&self, release: &Release, location: &Location) -> LocationStatus {
        let levels = matches!(release.goal, ReleaseGoal::Levels { .. });
        let leases = (!levels).then(|| location.lease.to_string()).into_iter().collect();
        let reply = self.survey(&location.access, SurveyRequest { leases, applications: false, levels }).await;
        let status = reply.and_then(|reply| match reply.levels {
            Some(status) => tuning(status),
            None => Ok(LocationStatus::Lease(reply.placements.into_iter().next().map(remote_lease))),
        });
        status.unwrap_or_else(|status| LocationStatus::Unseen(cause(&status)))
    }

    /// Gives what is seen of it afterwards.
    pub(crate) async fn tell(
        &self,
        release: &Release,
        location: &Location,
        instruction: Instruction,
    ) -> LocationStatus {
        let told = self.call(&location.access, |link| async move {
            let follow = |action, share| {
                let (mut location, directive) = (link.location(), directive(release, location, action, share));
                async move { location.follow(directive).await.map(drop) }
            };
            let mut tuner = link.tuner();
            match instruction {
                Instruction::Run(share) => follow("run", share).await?,
                Instruction::Hold => follow("hold", 0).await?,
                Instruction::Back => follow("back", 0).await?,
                Instruction::Close => follow("close", 0).await?,
                Instruction::Pause => drop(tuner.pause(TuneControl {}).await?),
                Instruction::Resume => drop(tuner.resume(TuneControl {}).await?),
                Instruction::Abort => drop(tuner.abort(TuneControl {}).await?),
                Instruction::Apply { id, levels, skips_steps } => {
                    // Its own waves share the time of the ramp.
                    let waves = tuner.plan(tune_request(release, levels)).await?.get_ref().waves.len().max(1);
                    let ramp =
                        release.stages().first().filter(|_| !skips_steps).map_or(0, |stage| stage.length.as_secs());
                    let soak_seconds = (ramp / waves as u64).min(MAX_SOAK_SECONDS.into()).try_into().ok();
                    tuner
                        .apply(wire::TuneRequest { request_id: id, soak_seconds, ..tune_request(release, levels) })
                        .await?;
                }
            }
            Ok(tonic::Response::new(()))
        });
        match told.await {
            Ok(()) => self.look(release, location).await,
            Err(status) if is_refusal(&status) => LocationStatus::Refused(cause(&status)),
            Err(status) => LocationStatus::Unseen(cause(&status)),
        }
    }

    async fn rehearse_at(&self, release: &Release, location: &Location) -> Result<Vec<String>, Status> {
        if let ReleaseGoal::Levels { levels, .. } = release.goal {
            let request = tune_request(release, levels);
            return Ok(self
                .call(&location.access, |link| async move { link.tuner().plan(request).await })
                .await?
                .misfits);
        }
        let directive = Directive { dry_run: true, ..directive(release, location, "run", 0) };
        Ok(self.call(&location.access, |link| async move { link.location().follow(directive).await }).await?.warnings)
    }

    /// Asks every location whether it would take the latest version. Gives warnings, or else the refusals.
    pub async fn rehearse(&self, release: &Release) -> Result<Vec<String>, String> {
        let locations: Vec<_> =
            release.waves.iter().flatten().filter_map(|name| release.sites.get_key_value(name)).collect();
        let replies = join_all(locations.iter().map(|(_, location)| self.rehearse_at(release, location))).await;
        let (mut warnings, mut refusals) = (Vec::new(), Vec::new());
        for ((name, _), reply) in locations.iter().zip(replies) {
            match reply {
                Ok(own) => warnings.extend(own.iter().map(|warning| format!("{name}: {}", line(warning)))),
                Err(status) if is_refusal(&status) || status.code() == Code::Unauthenticated => {
                    refusals.push(format!("{name}: {}", cause(&status)));
                }
                Err(status) => {
                    warnings.push(format!("{name} cannot be seen, and its wave will wait for it: {}", cause(&status)));
                }
            }
        }
        if refusals.is_empty() { Ok(warnings) } else { Err(refusals.join("\n")) }
    }
}
