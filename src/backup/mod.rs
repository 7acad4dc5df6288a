//! Backups of the records: what goes into one, its file, and what restoring it does to a cluster.
//!
//! A restore only creates records. Whether a restored lease may then be touched is the planner's decision, in
//! `plan::restored`, so that a restore by any other tool is as safe.

pub(crate) mod claims;
pub(crate) mod file;
pub(crate) mod kind;
pub(crate) mod outcome;
pub(crate) mod record;
pub(crate) mod restore;
#[cfg(test)]
mod tests;
