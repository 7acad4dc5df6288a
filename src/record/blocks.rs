//! The `Blocklist`: the owners, images and hosts that the provider refuses.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::audit::Actor;

/// The name of the only `Blocklist`, which is in the manifests namespace.
pub(crate) const BLOCKLIST_NAME: &str = "blocks";

/// What the provider refuses.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "leasehold.dev",
    version = "v1alpha1",
    kind = "Blocklist",
    category = "leasehold",
    namespaced,
    doc = "The owners, images and hosts that Leasehold refuses. Change it with `leasehold block` and `leasehold unblock`."
)]
#[serde(default)]
pub(crate) struct BlocklistSpec {
    /// The format of this record.
    pub format: u32,
    /// The blocks, oldest first.
    pub blocks: Vec<Block>,
}

/// One owner, image pattern or host that is refused.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Block {
    pub kind: BlockKind,
    /// The address, the pattern or the host, in its canonical form.
    pub value: String,
    /// What the tenant is told.
    pub reason: String,
    /// Who added it.
    pub caller: Actor,
    #[schemars(with = "super::schema::Time")]
    pub created_at: Time,
}

/// What a block is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BlockKind {
    Owner,
    Image,
    Host,
}

impl BlockKind {
    pub const ALL: [Self; 3] = [Self::Owner, Self::Image, Self::Host];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Image => "image",
            Self::Host => "host",
        }
    }
}
