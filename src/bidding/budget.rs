//! What a transaction costs, and whether it may be spent. Each error says what holds it back.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    has_passed,
    record::{Spec, Spent},
};
use crate::{
    manifest::money::{Coin, Coins, Decimal},
    settings::market::{FeeSettings, MarketSettings},
};

const MINUTE: Duration = Duration::from_mins(1);
/// A minute's fees are dated by its first, and must count for a whole hour after its last.
const KEPT: Duration = Duration::from_mins(61);

/// The gas limit and the fee of a transaction that used this much gas in its simulation.
pub(crate) fn fee(used: u64, messages: usize, settings: &FeeSettings) -> (u64, Coin) {
    let gas =
        settings.gas.map_or(settings.adjustment.times(used).floor(), |limit| limit.saturating_mul(messages) as u128);
    let priced = || Coin::new(settings.gas_price.amount.times(gas).ceiling(), &settings.gas_price.denom);
    (
        gas.try_into().unwrap_or(u64::MAX),
        settings.fixed.as_ref().map_or_else(priced, |each| Coin::new(each.amount.times(messages), &each.denom)),
    )
}

impl Spec {
    pub fn fees_last_hour(&self, now: Timestamp) -> Decimal {
        self.fees
            .iter()
            .filter(|spent| !has_passed(spent.at.0, KEPT, now))
            .fold(Decimal::ZERO, |sum, spent| sum.plus(spent.amount))
    }

    pub fn spend(&mut self, amount: Decimal, now: Timestamp) {
        self.fees.retain(|spent| !has_passed(spent.at.0, KEPT, now));
        match self.fees.last_mut().filter(|last| !has_passed(last.at.0, MINUTE, now)) {
            Some(last) => last.amount = last.amount.plus(amount),
            None => self.fees.push(Spent { at: Time(now), amount }),
        }
    }
}

pub(crate) struct Budget<'a> {
    pub book: &'a Spec,
    pub balances: &'a Coins,
    pub settings: &'a MarketSettings,
    pub now: Timestamp,
}

impl Budget<'_> {
    /// For a transaction with this many `bids`, and any other messages.
    pub fn check(&self, bids: usize, fee: Decimal) -> Result<(), String> {
        let MarketSettings { deposit, most_locked, fees, .. } = self.settings;
        let (spent, cap) = (self.book.fees_last_hour(self.now).plus(fee), Coin::new(fees.most_per_hour, fees.denom()));
        if spent > cap.amount {
            return Err(format!("the last hour's fees would pass max-fees-per-hour, {cap}"));
        } else if bids == 0 {
            return Ok(());
        } else if spent.times(2) > cap.amount {
            // Each bid may need a close, and leases need withdrawals.
            return Err(format!("the last hour's fees have reached half of max-fees-per-hour, {cap}"));
        }
        let new = deposit.amount.times(bids);
        if self.book.open_bids().fold(new, |sum, (_, placed)| sum.plus(placed.deposit.amount)) > *most_locked {
            return Err(format!("open bids would lock more than bid-max-deposits, {most_locked}{}", deposit.denom));
        }
        let own_fees = fees.granter.is_none().then(|| Coin::new(fee.plus(fees.reserve), fees.denom()));
        let needed: Coins = own_fees.into_iter().chain([Coin::new(new, &deposit.denom)]).collect();
        let short = needed.each().find(|coin| self.balances.of(&coin.denom) < coin.amount);
        short.map_or(Ok(()), |coin| {
            let held = Coin::new(self.balances.of(&coin.denom), &coin.denom);
            Err(format!("the wallet has {held}, and a bid needs {coin} with minimum-balance; add funds"))
        })
    }
}
