//! Whether a transaction's fee and deposits may be spent.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    base::time::has_passed,
    manifest::money::{Coin, Coins, Decimal},
    record::market::{FeesSpent, MarketSpec, MessageSummary, PaidFee},
    settings::market::MarketSettings,
};

/// The market record sums the fees of this period in one entry.
const FEE_ENTRY_PERIOD: Duration = Duration::from_mins(1);
/// How long an entry counts. A minute's fees are dated by its first, and must count for a whole hour after its last.
const FEE_ENTRY_LIFETIME: Duration = Duration::from_mins(61);
/// The most fees that wait for the books. While those cannot be written, the market record must not grow for ever.
const MAX_UNBOOKED_FEES: usize = 100;

/// What holds a transaction back.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum BudgetError {
    #[error("the last hour's fees would pass max-fees-per-hour, {max}; raise it, or wait")]
    FeesSpent { max: Coin },
    #[error("the last hour's bids and closes have used half of max-fees-per-hour, {max}; raise it, or wait")]
    BidShareSpent { max: Coin },
    #[error("the last hour's withdrawals have used a quarter of max-fees-per-hour, {max}; raise it, or wait")]
    WithdrawalShareSpent { max: Coin },
    #[error("open bids would lock more than bid-max-deposits, {max}; raise it, or wait")]
    TooMuchLocked { max: Coin },
    #[error("the wallet has {held}, and a bid needs {needed} with minimum-balance; add funds")]
    LowBalance { held: Coin, needed: Coin },
}

impl MarketSpec {
    /// All fees of the last hour.
    pub fn fees_last_hour(&self, now: Timestamp) -> Decimal {
        self.fees_last_hour_where(now, |_| true)
    }

    fn fees_last_hour_where(&self, now: Timestamp, counts: impl Fn(&FeesSpent) -> bool) -> Decimal {
        let recent = self.fees.iter().filter(|spent| !has_passed(spent.at.0, FEE_ENTRY_LIFETIME, now));
        recent.filter(|spent| counts(spent)).map(|spent| spent.amount).sum()
    }

    /// Counts a transaction's fee. It is `routine` if the transaction is part of a round of withdrawals.
    pub fn spend(&mut self, amount: Decimal, routine: bool, now: Timestamp) {
        self.fees.retain(|spent| !has_passed(spent.at.0, FEE_ENTRY_LIFETIME, now));
        let is_current = |spent: &FeesSpent| spent.routine == routine && !has_passed(spent.at.0, FEE_ENTRY_PERIOD, now);
        match self.fees.iter_mut().rfind(|spent| is_current(spent)) {
            Some(current) => current.amount = current.amount.plus(amount),
            None => self.fees.push(FeesSpent { at: Time(now), amount, routine }),
        }
    }

    /// Lists the `fee` of a transaction that is in a block for the books, with the leases that its `messages` were about.
    pub fn note_paid(&mut self, hash: &str, fee: Coin, messages: &[MessageSummary], now: Timestamp) {
        let mut by_owner = BTreeMap::<String, u32>::new();
        for message in messages {
            *by_owner.entry(message.id.owner().to_string()).or_default() += 1;
        }
        self.unbooked_fees.push(PaidFee { hash: hash.into(), at: Time(now), fee, messages: by_owner });
        self.unbooked_fees.drain(..self.unbooked_fees.len().saturating_sub(MAX_UNBOOKED_FEES));
    }

    /// Ends the pending transaction if it has this hash, and takes back its fee: it was in no block, so it cost
    /// nothing.
    pub fn drop_pending(&mut self, hash: &str) {
        let Some(pending) = self.pending.take_if(|pending| pending.hash == hash) else { return };
        let was_routine = pending.sweep.is_some();
        if let Some(spent) = self.fees.iter_mut().rfind(|spent| spent.routine == was_routine) {
            spent.amount = spent.amount.minus(pending.fee);
        }
    }
}

/// The operator's limits on spending, with what has been spent and what is in the wallet.
pub(crate) struct Budget<'a> {
    /// The market record, which has the last hour's fees and the open bids.
    pub record: &'a MarketSpec,
    pub balances: &'a Coins,
    pub settings: &'a MarketSettings,
    pub now: Timestamp,
}

impl Budget<'_> {
    /// Checks a transaction that costs `fee`, has this many `bids`, and may also have `routine` withdrawals.
    pub fn check(&self, bids: usize, routine: bool, fee: Decimal) -> Result<(), BudgetError> {
        self.check_fees(bids, routine, fee)?;
        if bids > 0 {
            let new_deposits = self.settings.deposit.amount.times(bids);
            self.check_deposits(new_deposits)?;
            self.check_balances(new_deposits, fee)?;
        }
        Ok(())
    }

    /// Checks the hourly limit on fees. Bids and routine withdrawals each have only a share of it, so that some is
    /// always left for closes and for leases whose funds have run out.
    fn check_fees(&self, bids: usize, routine: bool, fee: Decimal) -> Result<(), BudgetError> {
        let max = Coin::new(self.settings.fees.max_per_hour, self.settings.fees.denom());
        let all_fees = self.record.fees_last_hour(self.now).plus(fee);
        let routine_fees = self.record.fees_last_hour_where(self.now, |spent| spent.routine).plus(fee);
        let other_fees = self.record.fees_last_hour_where(self.now, |spent| !spent.routine).plus(fee);
        if all_fees > max.amount {
            Err(BudgetError::FeesSpent { max })
        } else if bids > 0 && other_fees.times(2) > max.amount {
            Err(BudgetError::BidShareSpent { max })
        } else if routine && routine_fees.times(4) > max.amount {
            Err(BudgetError::WithdrawalShareSpent { max })
        } else {
            Ok(())
        }
    }

    /// Checks the limit on what open bids may lock.
    fn check_deposits(&self, new_deposits: Decimal) -> Result<(), BudgetError> {
        let MarketSettings { deposit, max_deposits: max_locked, .. } = self.settings;
        let locked = self.record.open_bids().fold(new_deposits, |sum, (_, placed)| sum.plus(placed.deposit.amount));
        if locked > *max_locked {
            return Err(BudgetError::TooMuchLocked { max: Coin::new(*max_locked, &deposit.denom) });
        }
        Ok(())
    }

    /// Checks that the wallet has what [`needed_for_bids`] says.
    fn check_balances(&self, new_deposits: Decimal, fee: Decimal) -> Result<(), BudgetError> {
        for needed in needed_for_bids(self.settings, new_deposits, fee).each() {
            let held = Coin::new(self.balances.amount_of(&needed.denom), &needed.denom);
            if held.amount < needed.amount {
                return Err(BudgetError::LowBalance { held, needed });
            }
        }
        Ok(())
    }
}

/// What the wallet must have for bids: their deposits and, unless a granter pays the fees, the fee and the minimum
/// balance.
fn needed_for_bids(settings: &MarketSettings, deposits: Decimal, fee: Decimal) -> Coins {
    let MarketSettings { deposit, fees, .. } = settings;
    let mut needs = Coins::default();
    needs.add(&Coin::new(deposits, &deposit.denom));
    if fees.granter.is_none() {
        needs.add(&Coin::new(fee.plus(fees.minimum_balance), fees.denom()));
    }
    needs
}

/// The balance under which no bid is made.
pub(crate) fn needed_for_one_bid(settings: &MarketSettings) -> Coins {
    needed_for_bids(settings, settings.deposit.amount, Decimal::ZERO)
}
