//! `leasehold tune`.

pub(crate) mod command;
pub(crate) mod views;
