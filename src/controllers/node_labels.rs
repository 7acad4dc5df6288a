//! Gives nodes the Akash labels that they lack, on a cluster with no inventory operator.

use super::periodic;
use crate::{
    base::rejection::Rejection,
    capacity::node_labels,
    cluster::Cluster,
    daemon::{
        Daemon,
        reader::Reader,
        supervisor::{Controller, RunsOn},
    },
};

/// Adds the labels that [`node_labels::missing`] asks for.
pub(super) struct NodeLabelController {
    reader: Reader,
    cluster: Cluster,
}

impl NodeLabelController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone(), cluster: daemon.fenced_cluster.clone() }
    }

    async fn label_nodes(&self) -> Result<(), Rejection> {
        let unlabelled = self.reader.compute(|reader, settings| {
            let ledger = reader.index().ledger();
            let classes: Vec<_> = ledger.storage_classes().collect();
            let mut unlabelled = Vec::new();
            for node in ledger.nodes() {
                let labels = node_labels::missing(node, classes.iter().copied(), &settings.capacity.gpu_models);
                if !labels.is_empty() {
                    unlabelled.push((node.clone(), labels));
                }
            }
            Ok(unlabelled)
        });
        for (node, labels) in unlabelled.await? {
            self.cluster.label_node(&node, &labels).await.map_err(|error| Rejection::Unavailable(error.to_string()))?;
            tracing::info!(node = node.name, ?labels, "labelled a node");
        }
        Ok(())
    }
}

impl Controller for NodeLabelController {
    const NAME: &'static str = "node_labels";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        periodic::repeat(&self.reader, "label a node", |_| self.label_nodes()).await;
    }
}
