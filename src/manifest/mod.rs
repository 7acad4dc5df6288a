//! The manifest that a tenant sends to a provider, its version hash, and the checks on it.
//!
//! | File | Holds |
//! |---|---|
//! | [`model`], [`service`], [`resources`] | The manifest's types, whose field order the hash depends on |
//! | [`canonical`] | The JSON that is hashed |
//! | [`decode`], [`source_map`] | Manifest JSON to those types, and where each part stood in its file |
//! | [`validate`], [`limits`] | What providers refuse, and our limits on size |
//! | [`group_spec`], [`chain_limits`], [`matching`] | What the tenant pays for on chain, and whether a manifest asks for that |
//! | [`policy`], [`margin`], [`policy_error`] | A service's probes, update strategy and jobs |
//! | [`gpu_catalog`] | The GPUs that Akash has names for |
//! | [`decimal`], [`money`] | Exact arithmetic for quantities and prices |

mod canonical;
pub(crate) mod chain_limits;
pub(crate) mod decimal;
pub(crate) mod decode;
pub(crate) mod gpu_catalog;
pub(crate) mod group_spec;
mod limits;
pub(crate) mod margin;
mod matching;
pub(crate) mod metadata_files;
mod model;
pub(crate) mod money;
pub(crate) mod policy;
pub(crate) mod policy_error;
pub(crate) mod resources;
pub(crate) mod service;
pub(crate) mod source_map;
pub(crate) mod validate;

pub use group_spec::GroupSpecs;
pub(crate) use limits::{MAX_EXPOSES, MAX_REPLICAS, MAX_SERVICES};
pub use model::{Group, Manifest, Version};
