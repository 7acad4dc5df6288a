//! Stores the list of blocks.

use std::sync::Arc;

use super::{Daemon, Wire};
use crate::{
    base::rejection::Rejection,
    blocks::command::{BlockChange, BlockCommand},
    cluster::source::WatchSource,
    record::{
        blocks::{BLOCKLIST_NAME, BlocklistSpec},
        versioned::Versioned,
    },
};

impl Daemon {
    pub fn blocklist(&self) -> Arc<Versioned<BlocklistSpec>> {
        self.index.blocklist().map(Result::unwrap).unwrap_or_default()
    }

    /// Makes one attempt to decide `command` and to store its list.
    pub fn change_block(&self, wire: &mut Wire, command: &BlockCommand) -> Result<BlockChange, Rejection> {
        let old = self.blocklist();
        let change = command.decide(&old.spec, wire.cluster.now)?;
        let stored = self.replace_singleton(wire, WatchSource::Blocklists, BLOCKLIST_NAME, &old, &change.list);
        stored.map(|()| change).map_err(|error| Rejection::Unavailable(error.to_string()))
    }
}
