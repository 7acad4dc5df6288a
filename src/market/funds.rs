//! How long a deployment's funds last.

use std::time::Duration;

use jiff::Timestamp;

use super::facts::{Block, ChainLease};
use crate::{
    base::time::{add_duration, floor_to_second},
    manifest::money::{Coin, Coins, Decimal},
    observed::chain::Funds,
};

/// A recent block and the mean time between two, from which the time of any other is estimated.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ChainClock {
    pub block: Block,
    pub block_time: Duration,
}

impl ChainClock {
    /// When the block at `height` comes, or came.
    fn time_of(self, height: u64) -> Timestamp {
        let blocks = u32::try_from(height.abs_diff(self.block.height)).unwrap_or(u32::MAX);
        let distance = self.block_time.saturating_mul(blocks);
        floor_to_second(if height >= self.block.height {
            add_duration(self.block.time, distance)
        } else {
            self.block.time.checked_sub(distance).unwrap_or(self.block.time)
        })
    }
}

/// The funds at `height` of an account that held `held` when it was `settled_at`, and pays for the open `leases`.
/// `None` if it pays for none.
pub(crate) fn at_height(settled_at: u64, held: &Coins, leases: &[ChainLease], height: u64) -> Option<Funds> {
    let prices: Vec<&Coin> =
        leases.iter().filter(|lease| !lease.has_ended()).filter_map(|lease| lease.price.as_ref()).collect();
    // The chain has all of a deployment's groups priced in one denomination.
    let denom = &prices.first()?.denom;
    let rate: Decimal = prices.iter().map(|price| price.amount).sum();
    let held = held.amount_of(denom);
    let paid_blocks = held.0.checked_div(rate.0)?.try_into().unwrap_or(u64::MAX);
    let earned = rate.times(height.saturating_sub(settled_at));
    Some(Funds {
        height,
        left: Coin::new(Decimal(held.0.saturating_sub(earned.0)), denom),
        rate,
        last_height: settled_at.saturating_add(paid_blocks),
        runs_out_at: None,
        are_low: false,
    })
}

/// Adds to `funds` when they run out, and whether that is within `notice` of `now`. A `notice` of zero is never given.
pub(crate) fn with_forecast(funds: Funds, clock: Option<ChainClock>, notice: Duration, now: Timestamp) -> Funds {
    let runs_out_at = clock.map(|clock| clock.time_of(funds.last_height));
    let are_low = !notice.is_zero() && runs_out_at.is_some_and(|end| end <= add_duration(now, notice));
    Funds { runs_out_at, are_low, ..funds }
}
