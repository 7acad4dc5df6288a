//! Starts each node's drain when it is due, and evicts the node's leases one pod at a time.

use std::{sync::Arc, time::Duration};

use super::periodic;
use crate::{
    base::rejection::Rejection,
    cluster::Cluster,
    daemon::{
        Daemon,
        reader::Reader,
        store::Store,
        supervisor::{Controller, RunsOn},
    },
    drain::{command, survey::PodMove},
};

/// The pause after a round that has moved nothing. A maintenance can stand for days, and each survey locks the ledger.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

/// Carries out the maintenance that operators have stored on nodes.
pub(super) struct DrainController {
    reader: Reader,
    store: Arc<Store>,
    cluster: Cluster,
}

impl DrainController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone(), store: daemon.store.clone(), cluster: daemon.fenced_cluster.clone() }
    }

    /// Takes each node a step further. One node's error does not hold up the others.
    async fn round(&self) -> Result<(), Rejection> {
        let mut has_moved = false;
        let mut outcome = Ok(());
        for name in self.reader.index().nodes_with_maintenance() {
            match self.step(name).await {
                Ok(has_evicted) => has_moved |= has_evicted,
                Err(error) => outcome = Err(error),
            }
        }
        if !has_moved {
            tokio::time::sleep(IDLE_PAUSE).await;
        }
        outcome
    }

    /// Makes the change that is due on one node, and evicts at most one of its pods. Returns whether it has evicted one.
    async fn step(&self, name: String) -> Result<bool, Rejection> {
        self.store.change_node(name.clone(), |node, now| Ok(command::due(node, now))).await?;
        let (node, survey) = self.reader.survey(name).await?;
        let mut outcome = Ok(false);
        for PodMove { namespace, pod, .. } in survey.movable() {
            match self.cluster.evict(namespace, pod).await {
                Ok(true) => {
                    tracing::info!(node = node.name, lease = namespace.as_str(), pod = pod.name, "evicted a pod");
                    return Ok(true);
                }
                Ok(false) => {}
                // A webhook or a second budget may refuse one pod for good, which must not hold up the others.
                Err(error) => outcome = Err(Rejection::Unavailable(error.to_string())),
            }
        }
        outcome
    }
}

impl Controller for DrainController {
    const NAME: &'static str = "drain";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        periodic::repeat(&self.reader, "drain a node", |_| self.round()).await;
    }
}
