//! Decides how to take over a lease from the Go provider, and how to give one back.

mod found;
pub(crate) mod handback;
pub(crate) mod takeover;
