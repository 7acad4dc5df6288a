//! Other clusters, each reached through its operator API. The decisions are in `release`.

pub(crate) mod driver;
pub(crate) mod file;
mod kubeconfig;
pub(crate) mod sites;
pub(crate) mod status;
