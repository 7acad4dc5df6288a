//! Follows the chain, and closes each lease that the chain shows has ended.

pub(crate) mod follower;
mod watchlist;
