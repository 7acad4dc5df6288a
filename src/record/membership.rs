//! A lease's part in a fleet's application. It is stored in the `Tenancy`'s spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Membership {
    pub application: String,
    /// Of the latest directive.
    pub epoch: u64,
    /// The revision that the fleet ramps, and the percentage that it may reach.
    pub revision: u32,
    pub share: u32,
    /// That revision's steps are stopped, as the release is not running here.
    pub is_held: bool,
    /// That revision is an abort's, and takes no steps.
    pub is_going_back: bool,
    /// The revision that an abort goes back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<u32>,
}
