//! Takes a write on any replica, and answers once it is stored or refused.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::{Daemon, leadership::Leader};
use crate::{
    diagnostic::Diagnostic,
    plan::{
        Context,
        intake::{self, Change, Rejection, Request, Surroundings},
        observed::Observed,
        preview::{self, Preview},
    },
};

/// How long a write is held beyond an election, while the cluster or the leader cannot be reached.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(200);
/// How long a follower waits to see a forwarded write, so that its caller reads what it wrote.
const CATCH_UP: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) struct Accepted {
    pub revision: u32,
    pub generation: i64,
    pub changed: bool,
    pub warnings: Vec<Warning>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Warning {
    pub message: String,
    pub fix: String,
    pub position: Option<(usize, usize)>,
}

impl From<&Diagnostic> for Warning {
    fn from(warning: &Diagnostic) -> Self {
        Self { message: warning.message().into(), fix: warning.fix().into(), position: warning.position() }
    }
}

/// For a request whose caller gave no id.
pub(crate) fn new_request_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

fn unavailable(cause: impl std::fmt::Display) -> Rejection {
    Rejection::Unavailable(format!("the change may not be stored, so send it again: {cause}"))
}

impl Daemon {
    pub async fn submit(self: &Arc<Self>, request: Request) -> Result<Accepted, Rejection> {
        let deadline = Instant::now() + self.environment().settings.daemon.leader_lease + PATIENCE;
        let (request, mut leader) = (Arc::new(request), self.leader.subscribe());
        loop {
            let current = leader.borrow_and_update().clone();
            let reply = match &current {
                Leader::Other(contact) => tokio::select! {
                    reply = self.forward(contact, &request) => reply,
                    // A leader whose machine has died never answers.
                    _ = leader.wait_for(|new| !matches!(new, Leader::Other(same) if same == contact)) => Err(unavailable("the leader changed")),
                },
                _ => self.accept(request.clone()).await,
            };
            match reply {
                Err(Rejection::Unavailable(_)) if Instant::now() < deadline && !self.shutdown.is_cancelled() => {
                    let _ = timeout(RETRY, leader.changed()).await;
                }
                Ok(accepted) => {
                    self.catch_up(&request.lease.namespace(), accepted.generation).await;
                    return Ok(accepted);
                }
                refused => return refused,
            }
        }
    }

    async fn catch_up(&self, namespace: &str, generation: i64) {
        let index = &self.cluster.index;
        let is_behind = || index.lease(namespace).readable_record().is_none_or(|record| record.generation < generation);
        if is_behind() {
            let mut changes = index.subscribe(namespace);
            let _ = timeout(CATCH_UP, async { while is_behind() && changes.changed().await.is_ok() {} }).await;
        }
    }

    /// One attempt, if we lead.
    pub(super) async fn accept(self: &Arc<Self>, request: Arc<Request>) -> Result<Accepted, Rejection> {
        if !self.cluster.index.sight.borrow().blind.is_empty() {
            return Err(unavailable("the daemon cannot see the cluster; its log says why"));
        }
        let Leader::Us(term) = self.leader.borrow().clone() else {
            return Err(unavailable("the cluster cannot be written to now"));
        };
        // A task of its own, so that a caller who hangs up cannot release the hostnames' lock mid-write.
        let daemon = self.clone();
        let stored = tokio::spawn(term.run_until_cancelled_owned(async move { daemon.store(request).await })).await;
        stored.ok().flatten().unwrap_or_else(|| Err(unavailable("the write was interrupted")))
    }

    async fn store(self: &Arc<Self>, request: Arc<Request>) -> Result<Accepted, Rejection> {
        let (mut observed, mut change) = self.decide(request.clone()).await?;
        let had_hosts = observed.readable_record().map(|record| record.spec.hosts.as_slice()).unwrap_or_default();
        let mut hostnames = None;
        if change.spec.hosts.iter().any(|host| !had_hosts.contains(host)) {
            hostnames = Some(self.hostnames.lock().await);
            (observed, change) = self.decide(request.clone()).await?;
        }
        let old = observed.readable_record();
        let generation = match old.filter(|old| old.spec == change.spec) {
            Some(unchanged) => unchanged.generation,
            None => match self.cluster.store(&change, old).await {
                Ok(generation) => generation,
                Err(error) => {
                    // The write may have gone through, or another may have been first.
                    let _ = self.cluster.refresh_record(&request.lease.namespace()).await;
                    if error.code() == Some(404) {
                        self.missing.notify_one();
                    }
                    return Err(if error.is_invalid() {
                        Rejection::Invalid(error.to_string())
                    } else {
                        unavailable(error)
                    });
                }
            },
        };
        drop(hostnames);
        let made_by_us = change.spec.revisions.iter().any(|entry| entry.request == request.id);
        Ok(Accepted {
            revision: change.spec.revision,
            generation,
            changed: made_by_us || old.is_none_or(|old| old.spec != change.spec),
            warnings: change.warnings.iter().map(Warning::from).collect(),
        })
    }

    /// Off the async threads, since a large manifest takes a while.
    async fn decide(self: &Arc<Self>, request: Arc<Request>) -> Result<(Arc<Observed>, Change), Rejection> {
        let daemon = self.clone();
        let decision = tokio::task::spawn_blocking(move || {
            let (index, namespace, environment) =
                (&daemon.cluster.index, request.lease.namespace(), daemon.environment());
            let around = Surroundings {
                settings: &environment.settings,
                rivals: &|host| index.rivals(host, &namespace),
                now: Timestamp::now(),
            };
            let observed = index.lease(&namespace);
            intake::decide(&request, &observed, &around).map(|change| (observed, change))
        });
        decision.await.map_err(unavailable)?
    }

    /// What `request` would do. Any replica can tell, and nothing is stored.
    pub async fn preview(self: &Arc<Self>, request: Request) -> Result<(Change, Preview), Rejection> {
        self.listed().await?;
        let (observed, change) = self.decide(Arc::new(request)).await?;
        let (environment, now) = (self.environment(), Timestamp::now());
        let context = Context {
            settings: &environment.settings,
            pull_secret: environment.pull_secret.as_ref(),
            holder: &|claim| self.cluster.index.holder(claim),
            now,
            sighted: now,
            last_active: None,
            is_retry: false,
            node_ports_lost: false,
        };
        let preview = preview::preview(&observed, &change, &context);
        Ok((change, preview))
    }
}
