//! What a transaction costs, and whether it may be spent. Each error says what holds it back.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    base::time::has_passed,
    manifest::money::{Coin, Coins, Decimal},
    record::market::{FeesSpent, MarketSpec},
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

impl MarketSpec {
    fn fees_of(&self, now: Timestamp, counts: impl Fn(&FeesSpent) -> bool) -> Decimal {
        let counted = self.fees.iter().filter(|spent| counts(spent) && !has_passed(spent.at.0, KEPT, now));
        counted.fold(Decimal::ZERO, |sum, spent| sum.plus(spent.amount))
    }

    pub fn fees_last_hour(&self, now: Timestamp) -> Decimal {
        self.fees_of(now, |_| true)
    }

    pub fn spend(&mut self, amount: Decimal, routine: bool, now: Timestamp) {
        self.fees.retain(|spent| !has_passed(spent.at.0, KEPT, now));
        match self.fees.iter_mut().rfind(|spent| spent.routine == routine && !has_passed(spent.at.0, MINUTE, now)) {
            Some(last) => last.amount = last.amount.plus(amount),
            None => self.fees.push(FeesSpent { at: Time(now), amount, routine }),
        }
    }

    /// Ends the transaction with this hash, which was in no block and so cost nothing.
    pub fn drop_pending(&mut self, hash: &str) {
        if let Some(pending) = self.pending.take_if(|pending| pending.hash == hash)
            && let Some(spent) = self.fees.iter_mut().rfind(|spent| spent.routine == pending.sweep.is_some())
        {
            spent.amount.0 = spent.amount.0.saturating_sub(pending.fee.0);
        }
    }
}

pub(crate) struct Budget<'a> {
    pub book: &'a MarketSpec,
    pub balances: &'a Coins,
    pub settings: &'a MarketSettings,
    pub now: Timestamp,
}

impl Budget<'_> {
    /// For a transaction with this many `bids`, which may also have `routine` withdrawals. Each of the two has a share of
    /// the fees, so that some are always left for closes and for leases whose funds have run out.
    pub fn check(&self, bids: usize, routine: bool, fee: Decimal) -> Result<(), String> {
        let MarketSettings { deposit, max_locked, fees, .. } = self.settings;
        let spent = |routine| self.book.fees_of(self.now, |spent| spent.routine == routine).plus(fee);
        let shares = [
            (true, self.book.fees_last_hour(self.now).plus(fee), "fees would pass"),
            (bids > 0, spent(false).times(2), "bids and closes have used half of"),
            (routine, spent(true).times(4), "withdrawals have used a quarter of"),
        ];
        if let Some((.., words)) = shares.into_iter().find(|(applies, spent, _)| *applies && *spent > fees.max_per_hour)
        {
            return Err(format!(
                "the last hour's {words} max-fees-per-hour, {}{}; raise it, or wait",
                fees.max_per_hour,
                fees.denom()
            ));
        } else if bids == 0 {
            return Ok(());
        }
        let new = deposit.amount.times(bids);
        if self.book.open_bids().fold(new, |sum, (_, placed)| sum.plus(placed.deposit.amount)) > *max_locked {
            return Err(format!(
                "open bids would lock more than bid-max-deposits, {max_locked}{}; raise it, or wait",
                deposit.denom
            ));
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
