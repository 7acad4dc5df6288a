//! What the cluster holds, by lease. The watches and our own writes feed it; every read comes from it.
//!
//! An object enters through `updates`. There `classify` decodes it, `versions` says whether it is news, and `contents`
//! stores it. Readers ask through `store` and `lookups`.

mod classify;
mod contents;
mod host_users;
mod lookups;
mod pod_directory;
mod store;
#[cfg(test)]
mod tests;
mod updates;
mod versions;

pub(crate) use store::Index;
pub(crate) use versions::Origin;

#[cfg(test)]
pub(crate) use super::environment::Environment;
