//! Changes the list of blocks, and suspends or resumes the leases that a block meets.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::Store;
use crate::{
    base::{rejection::Rejection, request_id::new_request_id},
    blocks::{
        command::{BlockChange, BlockCommand, BlockOutcome, Consequence},
        rules::{self, MetLease},
    },
    cluster::source::WatchSource,
    intake::request::{Attribution, LeaseCommand, LeaseRequest},
    lease::LeaseNamespace,
    record::blocks::BLOCKLIST_NAME,
};

/// How many leases one command suspends or resumes at a time.
const MAX_PARALLEL_WRITES: usize = 8;

impl Store {
    /// Stores the list first, and then changes each lease. A command that is cut short is finished by sending it again.
    pub(super) async fn store_block(&self, command: BlockCommand) -> Result<BlockOutcome, Rejection> {
        self.require_synced(WatchSource::Blocklists)?;
        let turn = self.blocklist_writes.write().await;
        let old = self.reader.blocklist()?;
        let change = command.decide(&old.spec, Timestamp::now())?;
        let changed = change.list != old.spec;
        if changed {
            let version = &old.resource_version;
            let written = self.cluster.store_singleton(WatchSource::Blocklists, BLOCKLIST_NAME, version, &change.list);
            written.await.map_err(|error| self.write_failure(&error))?;
            tracing::info!(?command, "changed the blocks");
        }
        drop(turn);

        let target = change.target.clone();
        let met =
            self.reader.compute(move |reader, _| Ok(rules::leases_met(&target, &reader.index().leases()))).await?;
        let changes: Vec<_> = met.into_iter().map(|met| self.apply_to_lease(&command, &change, met)).collect();
        let leases = stream::iter(changes).buffered(MAX_PARALLEL_WRITES).try_collect().await?;
        Ok(BlockOutcome { block: change.block, changed, leases })
    }

    /// Does to one lease what `command` asks. Only a failure that may pass is an error, so that the whole is tried again.
    async fn apply_to_lease(
        &self,
        command: &BlockCommand,
        change: &BlockChange,
        met: MetLease,
    ) -> Result<MetLease, Rejection> {
        let observed = self.reader.index().lease(&LeaseNamespace::of(&met.lease));
        let lease_command = match command.consequence(change, &observed) {
            None => return Ok(met),
            Some(Consequence::StillBlocked(notice)) => return Ok(MetLease { problem: Some(notice), ..met }),
            Some(Consequence::Suspend { reason }) => LeaseCommand::Suspend { reason },
            Some(Consequence::Resume) => LeaseCommand::Resume,
        };
        let reason = format!("the {} {} is no longer blocked", command.kind.as_str(), change.target);
        let by = Attribution { actor: command.actor.clone(), reason };
        let request = LeaseRequest { id: new_request_id(), lease: met.lease.clone(), command: lease_command, by };
        match self.store_request(Arc::new(request)).await {
            Ok(accepted) => Ok(MetLease { generation: accepted.generation, ..met }),
            Err(rejection @ Rejection::Unavailable(_)) => Err(rejection),
            Err(rejection) => Ok(MetLease { problem: Some(rejection.to_string()), ..met }),
        }
    }
}
