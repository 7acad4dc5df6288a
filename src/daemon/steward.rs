//! The leader's work that belongs to no single lease: tuning, spent reservations and node labels.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::Daemon;
use crate::{base::rejection::Rejection, capacity::node_labels};

/// Each round reads only the index, unless there is something to write.
const ROUND: Duration = Duration::from_millis(500);
const AFTER_ERROR: Duration = Duration::from_secs(2);

/// Runs until it is dropped.
pub(super) async fn run(daemon: &Arc<Daemon>) {
    let (term_began, mut reported) = (Timestamp::now(), Vec::new());
    loop {
        let sync_state = daemon.cluster.index.sync_state.borrow().clone();
        let mut errors = Vec::new();
        if sync_state.unsynced.is_empty() {
            let spent = daemon.drop_reservations(|ledger, kept| !ledger.is_in_force(kept, Timestamp::now()));
            let (tuned, spent, labelled) = tokio::join!(
                daemon.drive_tuning(sync_state.timeouts_start_at.max(term_began)),
                spent,
                label_nodes(daemon)
            );
            errors.extend([tuned.err(), spent.err(), labelled.err()].into_iter().flatten());
        }
        for error in errors.iter().filter(|error| !reported.contains(*error)) {
            tracing::warn!(%error, "could not tune, drop a reservation or label a node; trying again");
        }
        tokio::time::sleep(if errors.is_empty() { ROUND } else { AFTER_ERROR }).await;
        reported = errors;
    }
}

async fn label_nodes(daemon: &Arc<Daemon>) -> Result<(), Rejection> {
    if !daemon.environment().settings.capacity.label_nodes {
        return Ok(());
    }
    let wanting = daemon.compute(|daemon, _| {
        let ledger = daemon.cluster.index.ledger();
        let classes: Vec<_> = ledger.classes().collect();
        let missing = ledger.nodes().map(|node| (node, node_labels::missing(node, classes.iter().copied())));
        Ok(missing
            .filter(|(_, labels)| !labels.is_empty())
            .map(|(node, labels)| (node.clone(), labels))
            .collect::<Vec<_>>())
    });
    for (node, labels) in wanting.await? {
        daemon.cluster.label_node(&node, &labels).await.map_err(|error| Rejection::Unavailable(error.to_string()))?;
        tracing::info!(node = node.name, ?labels, "labelled a node");
    }
    Ok(())
}
