//! Stores a command about a fleet's release.

use super::Store;
use crate::{base::rejection::Rejection, daemon::write::ReleaseDecision, fleet::command::ReleaseCommand};

impl Store {
    /// Decides `command`, writes the release if that changes it, and wakes the fleet controller.
    pub(super) async fn store_release(&self, command: &ReleaseCommand) -> Result<ReleaseDecision, Rejection> {
        let (decision, old) = self.reader.decide_release(command).await?;
        if old.as_ref().is_some_and(|old| old.spec == decision.release) {
            return Ok(decision);
        }
        let old_version = old.as_ref().map_or("", |old| &old.resource_version);
        let written = self.cluster.store_release(&decision.release, old_version).await;
        // The controller is woken after an error too, since the write may have gone through.
        self.releases_changed.notify_one();
        written.map_err(|error| self.write_failure(&error))?;
        Ok(decision)
    }
}
