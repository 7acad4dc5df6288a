//! Stores a node's maintenance.

use jiff::Timestamp;

use super::Store;
use crate::{
    base::rejection::Rejection,
    cluster::source::WatchSource,
    drain::command::{NodeChange, no_such_node},
    observed::node::Node,
};

impl Store {
    /// Makes the change that `decide` gives for the node called `name`. Gives the resource version that has its effect.
    pub async fn change_node(
        &self,
        name: String,
        decide: impl FnOnce(&Node, Timestamp) -> Result<Option<NodeChange>, Rejection> + Send + 'static,
    ) -> Result<u64, Rejection> {
        self.require_synced(WatchSource::Nodes)?;
        let decided = self.reader.compute(move |reader, _| {
            // The version is read first, so that it is never newer than the node that the decision rests on.
            let version = reader.index().version_of_node(&name).ok_or_else(|| no_such_node(&name))?;
            let ledger = reader.index().ledger();
            let change = decide(ledger.node(&name).ok_or_else(|| no_such_node(&name))?, Timestamp::now())?;
            Ok((name, version, change))
        });
        let (name, version, change) = decided.await?;
        let Some(change) = change else { return Ok(version) };
        let version =
            self.cluster.change_node(&name, version, &change).await.map_err(|error| self.write_failure(&error))?;
        tracing::info!(node = name, maintenance = ?change.maintenance, cordoned = change.is_cordoned, "changed a node");
        Ok(version)
    }
}
