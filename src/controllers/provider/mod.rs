//! Sends the transactions that are about the provider itself. The decisions are those of [`crate::provider`].
//!
//! [`submit`] sends one, for a command or for the daemon. [`upkeep`] is the daemon's loop, and [`certificate`] one of
//! its jobs.

mod certificate;
pub(crate) mod signer;
pub(crate) mod submit;
pub(super) mod upkeep;
