//! `leasehold tune`: changes commit levels on a live cluster.

pub(crate) mod command;
mod views;
