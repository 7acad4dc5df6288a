//! The daemon: takes requests in, and on the leader keeps every lease as its record wants it.
//!
//! ```text
//! request ─▶ intake ─(on a follower: peer)─▶ record ─▶ index ─▶ queue ─▶ reconcile ─▶ plan ─▶ execute
//! ```
//!
//! It holds nothing that is not in the cluster, so it may die at any instruction.

mod admission;
pub(crate) mod chain_view;
mod dispatch;
pub(crate) mod fleet;
pub(crate) mod health;
#[cfg(test)]
mod in_memory;
pub(crate) mod intake;
mod leadership;
pub(crate) mod logs;
pub(crate) mod market;
mod measure;
mod metrics;
pub(crate) mod payment;
pub(crate) mod peer;
mod queue;
mod reconcile;
mod steward;
pub(crate) mod tuning;
mod writes;

use std::{sync::Arc, time::Duration};

use leadership::Leader;
use metrics::Metrics;
use queue::Queue;
use tokio::sync::{Mutex, Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    base::{
        errors::LastError,
        rejection::{Rejection, not_found},
    },
    cluster::{
        self, Cluster,
        client::KubeClient,
        election::Contact,
        index::{Environment, Index},
        install::InstallError,
    },
    lease::{LeaseId, looks_like_namespace},
    observed::lease::Observed,
    settings::Settings,
    status::summary::LeaseState,
};

/// How long a read waits for the first listing of the cluster.
const FIRST_LISTING: Duration = Duration::from_secs(20);
const LEDGER_UPKEEP: Duration = Duration::from_secs(2);
const INSTALL_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Daemon {
    pub cluster: Cluster,
    pub shutdown: CancellationToken,
    /// Notified when a command has changed a fleet's release.
    pub releases_changed: Notify,
    queue: Arc<Queue>,
    metrics: Metrics,
    leader: watch::Sender<Leader>,
    chain_view: watch::Sender<Arc<chain_view::ChainView>>,
    journal: std::sync::Mutex<crate::market::report::Journal>,
    /// Held from a read of the `Market` until its change is stored.
    market_writes: Mutex<()>,
    peers: peer::Peers,
    /// Held from the check of a manifest's hostnames until its record promises them.
    hostnames: Mutex<()>,
    /// Notified when a CRD or the manifests namespace seems to be gone.
    missing: Arc<Notify>,
}

impl Daemon {
    pub fn new(client: KubeClient, settings: Settings, shutdown: CancellationToken) -> Arc<Self> {
        let queue = Arc::new(Queue::default());
        let manifest_namespace = settings.manifest_namespace.as_str().into();
        let index = Index::new(settings, {
            let queue = queue.clone();
            move |lease| queue.add(lease)
        });
        Arc::new(Self {
            metrics: Metrics::new(client.requests.clone()),
            cluster: Cluster { client, index: Arc::new(index), manifest_namespace },
            shutdown,
            releases_changed: Notify::new(),
            queue,
            leader: watch::Sender::new(Leader::Unknown),
            chain_view: watch::Sender::default(),
            journal: std::sync::Mutex::default(),
            market_writes: Mutex::new(()),
            peers: peer::Peers::default(),
            hostnames: Mutex::new(()),
            missing: Arc::default(),
        })
    }

    /// Runs until shutdown. It fails only at the start, if what it needs is missing and it may not create it.
    pub async fn run(self: Arc<Self>, identity: String, contact: Contact) -> Result<(), InstallError> {
        let Some(installed) = self.shutdown.run_until_cancelled(self.install(true)).await else { return Ok(()) };
        installed?;
        let reinstall = async {
            loop {
                self.missing.notified().await;
                let _ = self.install(false).await;
                tokio::time::sleep(INSTALL_RETRY).await;
            }
        };
        tokio::select! {
            () = cluster::watch::run(self.cluster.clone(), self.missing.clone()) => {}
            () = reinstall => {}
            () = self.keep_ledger() => {}
            () = leadership::run(&self, identity, contact) => {}
        }
        Ok(())
    }

    /// Keeps the backlog of a replica that no one asks about capacity short.
    async fn keep_ledger(self: &Arc<Self>) {
        loop {
            tokio::time::sleep(LEDGER_UPKEEP).await;
            let _ = self
                .compute(|daemon, _| {
                    drop(daemon.cluster.index.ledger());
                    Ok(())
                })
                .await;
        }
    }

    async fn install(&self, is_start: bool) -> Result<(), InstallError> {
        let mut reported = LastError::default();
        loop {
            match self.cluster.install().await {
                Ok(()) => return Ok(()),
                Err(error) if is_start && error.needs_an_administrator() => return Err(error),
                Err(error) if reported.is_new(&error) => {
                    tracing::warn!(%error, "cannot check the CRDs and the manifests namespace; trying again");
                }
                Err(_) => {}
            }
            tokio::time::sleep(INSTALL_RETRY).await;
        }
    }

    pub fn environment(&self) -> Arc<Environment> {
        self.cluster.index.environment()
    }

    pub fn is_leader(&self) -> bool {
        matches!(*self.leader.borrow(), Leader::Us(_))
    }

    /// Waits until we lead. The token is cancelled when that term ends.
    pub async fn next_term(&self) -> CancellationToken {
        let mut leader = self.leader.subscribe();
        loop {
            if let Leader::Us(term) = &*leader.borrow_and_update()
                && !term.is_cancelled()
            {
                return term.clone();
            }
            let _ = leader.changed().await;
        }
    }

    /// Whether reads can be answered. They can during an outage too, from what was last seen.
    pub fn is_ready(&self) -> bool {
        self.cluster.index.sync_state.borrow().has_synced && !self.shutdown.is_cancelled()
    }

    /// Waits until the index has been filled once.
    pub async fn wait_until_synced(&self) -> Result<(), Rejection> {
        let mut sync_state = self.cluster.index.sync_state.subscribe();
        let wait_until_synced =
            tokio::time::timeout(FIRST_LISTING, sync_state.wait_for(|sync_state| sync_state.has_synced)).await.is_ok();
        wait_until_synced.then_some(()).ok_or_else(|| {
            Rejection::Unavailable("the daemon has not been able to read the cluster yet; its log says why".into())
        })
    }

    /// The lease that `name` stands for: its id, which need not be known yet, its namespace, or a unique dseq.
    pub async fn identify(&self, name: &str) -> Result<LeaseId, Rejection> {
        if name.contains('/') {
            return name.parse().map_err(|error| Rejection::Invalid(format!("{error}")));
        }
        let (_, observed) = match self.find(name).await {
            Ok(found) => found,
            Err(rejection) => return self.awaiting_manifest(name).ok_or(rejection),
        };
        observed.id().ok_or_else(|| Rejection::Conflict(crate::status::summary::message(&observed)))
    }

    /// A lease that exists, and its namespace.
    pub async fn find(&self, name: &str) -> Result<(String, Arc<Observed>), Rejection> {
        self.wait_until_synced().await?;
        let (name, index) = (name.trim(), &self.cluster.index);
        let mut found = if let Ok(dseq) = name.parse::<u64>() {
            index
                .leases()
                .into_iter()
                .filter(|(_, observed)| observed.id().is_some_and(|id| id.dseq() == dseq))
                .collect()
        } else if looks_like_namespace(name) {
            vec![(name.to_owned(), index.lease(name))]
        } else {
            let id: LeaseId = name.parse().map_err(|error| Rejection::Invalid(format!("{error}")))?;
            vec![(id.namespace(), index.lease(&id.namespace()))]
        };
        found.retain(|(_, observed)| LeaseState::observed(observed).is_some());
        if found.len() > 1 {
            return Err(Rejection::Invalid(format!("{} leases have the dseq {name}; give the whole id", found.len())));
        }
        found.pop().ok_or_else(|| not_found(name))
    }
}
