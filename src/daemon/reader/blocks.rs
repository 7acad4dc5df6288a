//! Questions about the list of blocks.

use std::sync::Arc;

use jiff::Timestamp;

use super::Reader;
use crate::{
    base::rejection::Rejection,
    blocks::{
        command::{BlockCommand, BlockOutcome},
        rules,
    },
    cluster::source::WatchSource,
    record::{blocks::BlocklistSpec, versioned::Versioned},
};

impl Reader {
    /// The `Blocklist` record, or an empty one if none is stored.
    pub fn blocklist(&self) -> Result<Arc<Versioned<BlocklistSpec>>, Rejection> {
        self.require_once_synced(WatchSource::Blocklists)?;
        let Some(stored) = self.index().blocklist() else { return Ok(Arc::default()) };
        stored.map_err(|cause| Rejection::Conflict(format!("the Blocklist record is not used, as {cause}")))
    }

    /// The blocks that orders and manifests are held to.
    ///
    /// An account that was never allowed to watch them, as under the role of an earlier release, has none. Waiting would
    /// stop every deploy for good, and the broken watch is reported.
    pub fn blocks_in_force(&self) -> Result<Arc<Versioned<BlocklistSpec>>, Rejection> {
        let sync_state = self.index().sync_state.borrow();
        let is_unavailable =
            !sync_state.was_synced(WatchSource::Blocklists) && sync_state.is_forbidden(WatchSource::Blocklists);
        drop(sync_state);
        if is_unavailable { Ok(Arc::default()) } else { self.blocklist() }
    }

    /// The block that `command` is about, and the leases that it meets now. Nothing is stored.
    pub async fn preview_block(&self, command: BlockCommand) -> Result<BlockOutcome, Rejection> {
        self.wait_until_synced().await?;
        self.compute(move |reader, _| {
            let old = reader.blocklist()?;
            let change = command.decide(&old.spec, Timestamp::now())?;
            let leases = rules::leases_met(&change.target, &reader.index().leases());
            Ok(BlockOutcome { changed: change.list != old.spec, block: change.block, leases })
        })
        .await
    }
}
