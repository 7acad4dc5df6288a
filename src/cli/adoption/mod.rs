//! `leasehold adopt`: takes over the Go provider's leases with no restart, or hands them back.
//!
//! This is the I/O of adoption, and needs no daemon. The decisions are in [`crate::adoption`].

pub(crate) mod command;
mod report;
mod takeover;
mod values;
