//! Reads a fleet's releases, and works out what a command would make of one.

use jiff::Timestamp;

use super::Reader;
use crate::{
    base::rejection::Rejection,
    cluster::{
        client::KubeError,
        fleet::{MAX_RELEASE_BYTES, StoredRelease},
    },
    daemon::write::{ReleaseDecision, unavailable},
    fleet::command::{self, ReleaseCommand},
    record::{fleet::Release, versioned::Versioned},
};

impl Reader {
    /// Every release that this daemon drives.
    pub async fn releases(&self) -> Result<Vec<StoredRelease>, KubeError> {
        self.cluster.releases().await
    }

    /// The release as `command` would leave it, and its record as it is now.
    pub async fn decide_release(
        &self,
        command: &ReleaseCommand,
    ) -> Result<(ReleaseDecision, Option<Versioned<Release>>), Rejection> {
        command::check_name(&command.name)?;
        let stored = self.cluster.release(&command.name).await.map_err(unavailable)?;
        let old = stored.transpose().map_err(|cause| Rejection::Conflict(ToString::to_string(&cause)))?;
        let decided = self.compute_on_input({
            let command = command.clone();
            let before = old.as_ref().map(|old| old.spec.clone());
            move |_, _| command::decide(&command, before.as_ref(), Timestamp::now())
        });
        let (release, warnings) = decided.await?;
        if serde_json::json!(release).to_string().len() > MAX_RELEASE_BYTES {
            return Err(Rejection::Invalid(
                "the file and the locations' credentials take more than 900 KiB; use tokens in place of certificates"
                    .into(),
            ));
        }
        let changed = old.as_ref().is_none_or(|old| {
            // A request that is sent again gets the answer that it had the first time.
            let is_repeat = old.spec.handled_requests.contains(&command.request_id);
            is_repeat || old.spec.epoch != release.epoch || old.spec.position != release.position
        });
        Ok((ReleaseDecision { release, changed, warnings }, old))
    }
}
