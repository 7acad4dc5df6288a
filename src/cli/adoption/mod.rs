//! `leasehold adopt`.

pub(crate) mod command;
pub(crate) mod go_provider;
pub(crate) mod takeover;
pub(crate) mod values;
