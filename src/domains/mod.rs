//! Tenants' own domains: whether they point here, and who owns them.
//!
//! | Question | Module |
//! |---|---|
//! | Which hosts are looked up, and what is known of each? | [`state`] |
//! | When is each looked up? | [`schedule`] |
//! | Do its records lead to this provider? | [`pointing`] |
//! | Whom does its TXT record name, and does the host change hands? | [`ownership`] |
//! | What is its tenant told? | [`report`] |
//!
//! Only the leader asks DNS, beside the leases' reconciles. Neither a request nor a plan ever waits for an answer.

pub(crate) mod ownership;
pub(crate) mod pointing;
pub(crate) mod report;
pub(crate) mod schedule;
pub(crate) mod state;
#[cfg(test)]
mod tests;
