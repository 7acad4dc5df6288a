//! Which requests a record has acted on, so that one that is sent again after a lost reply does not act twice.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many ids are kept. A request is retried for about half a minute, in which no record gets this many others.
const MAX_REMEMBERED: usize = 64;

/// The ids of the latest requests that changed a record, oldest first. They are stored in the same write as the change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct HandledRequests(Vec<String>);

impl HandledRequests {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, id: &str) -> bool {
        self.0.iter().any(|known| known == id)
    }

    /// Remembers `id`, and forgets the oldest beyond the limit. An empty id comes from a replica of an earlier release,
    /// which sends none, and is ignored.
    pub fn add(&mut self, id: &str) {
        if id.is_empty() {
            return;
        }
        self.0.push(id.into());
        self.0.drain(..self.0.len().saturating_sub(MAX_REMEMBERED));
    }
}
