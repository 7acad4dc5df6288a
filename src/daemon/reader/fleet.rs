//! Reads a fleet's releases, and works out what a command would make of one.

use jiff::Timestamp;

use super::Reader;
use crate::{
    base::{json::json_len, rejection::Rejection},
    cluster::{client::KubeError, fleet::MAX_RELEASE_BYTES},
    daemon::write::{ReleaseDecision, unavailable},
    fleet::command::{self, ReleaseCommand},
    record::{
        fleet::{Release, StoredRelease},
        versioned::Versioned,
    },
    settings::Settings,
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
        let decide = {
            let command = command.clone();
            let before = old.as_ref().map(|old| old.spec.clone());
            move |_: &Self, _: &Settings| command::decide(&command, before.as_ref(), Timestamp::now())
        };
        // An abort is urgent, so a flood of deploys must not hold it up.
        let (release, warnings) =
            if command.verb.has_file() { self.compute_on_input(decide).await? } else { self.compute(decide).await? };
        if json_len(&release) > MAX_RELEASE_BYTES {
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
