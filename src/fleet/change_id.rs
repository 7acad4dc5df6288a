//! The ids that a release of commit levels gives to its locations' own changes.
//!
//! An id is `fleet-SINCE-SUBMISSION-EPOCH`. A location reports only its latest change, and the id tells whose that is.

use super::location_status::RemoteLevelChange;
use crate::record::{fleet::Release, position::Phase};

impl Release {
    /// The id of a change that is asked for in the current epoch.
    pub(super) fn change_id(&self) -> String {
        format!("{}{}", self.latest_version_prefix(), self.epoch)
    }

    /// Whether the latest version made `change`, in this epoch or an earlier one.
    pub(super) fn latest_version_made(&self, change: &RemoteLevelChange) -> bool {
        change.id.starts_with(&self.latest_version_prefix())
    }

    /// Whether `change` is this release's: the latest version made it, or one that it superseded did.
    pub(super) fn owns(&self, change: &RemoteLevelChange) -> bool {
        change.id.starts_with(&format!("fleet-{}-", self.since))
    }

    /// Whether an abort of the release has still to abort `change`, which the release [owns](Self::owns).
    ///
    /// A change of the current epoch is the abort's own, and restores the old levels.
    pub(super) fn must_undo(&self, change: &RemoteLevelChange) -> bool {
        change.id != self.change_id() && !matches!(change.phase, Phase::Aborting | Phase::Aborted)
    }

    fn latest_version_prefix(&self) -> String {
        let submission = self.versions.last().map_or(0, |latest| latest.number);
        format!("fleet-{}-{submission}-", self.since)
    }
}
