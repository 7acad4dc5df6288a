//! `leasehold fleet`.

pub(crate) mod command;
pub(crate) mod file;
pub(crate) mod status;
pub(crate) mod views;
