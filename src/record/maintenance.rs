//! A node's maintenance, which is stored in an annotation on the Node.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The annotation on a Node that holds its [`Maintenance`], as JSON.
pub(crate) const MAINTENANCE_ANNOTATION: &str = "leasehold.dev/maintenance";

/// An operator's request to move every lease off a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Maintenance {
    /// When the drain begins.
    pub at: Timestamp,
    /// Whether the drain has begun, and so has cordoned the node.
    #[serde(default)]
    pub has_started: bool,
    /// Whether the node was cordoned before the drain began. The drain's end then leaves it so.
    #[serde(default)]
    pub was_cordoned: bool,
}

impl Maintenance {
    /// Reads the annotation's value. Gives `None` if it is damaged.
    pub fn read(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation).ok()
    }

    /// The annotation's value.
    pub fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}
