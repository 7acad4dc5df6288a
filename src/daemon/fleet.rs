//! Decides a command about a fleet's release, and stores it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Daemon, intake::unavailable};
use crate::{
    base::rejection::Rejection,
    cluster::fleet::MAX_RELEASE_BYTES,
    fleet::command::{self, ReleaseCommand},
    record::{fleet::Release, versioned::Versioned},
};

/// Travels between replicas as JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReleaseDecision {
    pub release: Release,
    /// More than its credentials.
    pub changed: bool,
    pub warnings: Vec<String>,
}

impl Daemon {
    /// Any replica can tell, and nothing is stored. Also gives the record as it is.
    pub async fn decide_release(
        &self,
        command: &ReleaseCommand,
    ) -> Result<(ReleaseDecision, Option<Versioned<Release>>), Rejection> {
        command::check_name(&command.name)?;
        let old =
            self.cluster.release(&command.name).await.map_err(unavailable)?.transpose().map_err(Rejection::Conflict)?;
        let (release, warnings) = command::decide(command, old.as_ref().map(|old| &old.spec), Timestamp::now())?;
        if serde_json::json!(release).to_string().len() > MAX_RELEASE_BYTES {
            return Err(Rejection::Invalid(
                "the file and the locations' credentials take more than 900 KiB; use tokens in place of certificates"
                    .into(),
            ));
        }
        let changed = old.as_ref().is_none_or(|old| {
            let is_repeat = old.spec.handled_requests.contains(&command.request_id);
            is_repeat || (old.spec.epoch, &old.spec.position) != (release.epoch, &release.position)
        });
        Ok((ReleaseDecision { release, changed, warnings }, old))
    }

    pub(super) async fn store_release(&self, command: &ReleaseCommand) -> Result<ReleaseDecision, Rejection> {
        let (decided, old) = self.decide_release(command).await?;
        if old.as_ref().is_none_or(|old| old.spec != decided.release) {
            let stored = self
                .cluster
                .store_release(&decided.release, old.as_ref().map_or("", |old| &old.resource_version))
                .await;
            // Also after an error, since the write may have gone through.
            self.releases_changed.notify_one();
            stored.map_err(|error| self.write_failure(&error))?;
        }
        Ok(decided)
    }
}
