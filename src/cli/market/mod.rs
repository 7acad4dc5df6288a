//! `leasehold market`: shows and controls bids and earnings through the daemon, and moves the wallet's funds.

pub(super) mod command;
mod funds;
mod report;
