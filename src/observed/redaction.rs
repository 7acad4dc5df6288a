//! Blots a lease's env values and registry passwords out of text that the cluster or a container wrote.

use std::sync::Arc;

use super::{
    lease::{Observed, StoredRevision},
    secrets::redact,
};

/// Hides the secrets of every stored revision of one lease.
pub(crate) struct Redactor(Vec<Arc<StoredRevision>>);

impl Redactor {
    pub fn of(observed: &Observed) -> Self {
        Self(observed.revisions.values().cloned().collect())
    }

    /// Hides the secrets in `text`. It also cuts the text short and drops control characters, as it ends up on an
    /// operator's terminal.
    pub fn clean(&self, text: &str) -> String {
        let secrets: Vec<_> = self.0.iter().map(|stored| stored.secrets()).collect();
        redact(text, &secrets)
    }
}
