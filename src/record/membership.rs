//! A lease's part in a fleet's application. It is stored in the `Tenancy`'s spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A lease's part in a fleet's application. It keeps the latest directive and the way back, so that a repeated or a
/// late directive does no harm.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Membership {
    pub application: String,
    /// The epoch of the latest directive that the lease has taken.
    pub epoch: u64,
    /// The revision whose pace the fleet sets.
    pub revision: u32,
    /// The percentage of the traffic that this revision may reach.
    pub share: u32,
    /// Whether the revision's steps are stopped, because the release is not running at this location.
    pub is_held: bool,
    /// Whether the revision undoes an aborted release, and so takes no steps.
    pub is_going_back: bool,
    /// The revision that an abort goes back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<u32>,
}
