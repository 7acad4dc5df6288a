//! When the daemon burns ACT to get the AKT that its fees and deposits are paid in.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::message::{UACT, UAKT};
use crate::{
    base::time::has_passed,
    manifest::money::{Coin, Coins, Decimal},
    record::market::{Burn, MarketSpec},
    settings::provider::TopUpSettings,
};

/// The period that `burn-max-per-day` applies to.
const LIMIT_PERIOD: Duration = Duration::from_hours(24);
/// How long after a burn no other is made. The chain queues each, and pays its AKT later.
const PAYOUT_WAIT: Duration = Duration::from_mins(10);
/// The least that is worth a transaction's fee: one ACT.
const MIN_BURN: Decimal = Decimal::whole(1_000_000);

/// Why nothing is burnt although the AKT is low.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum TopUpError {
    #[error("the wallet has less AKT than burn-below, and burn-max-per-day is used up; raise it, or send AKT")]
    LimitReached,
    #[error("the wallet has less AKT than burn-below, and less than one ACT; send AKT")]
    NothingToBurn,
}

impl MarketSpec {
    /// Decides on a burn and counts it, or gives `None` if none is needed now. It is counted before it is sent, so that
    /// no crash can take the daemon past the limit.
    pub fn begin_burn(
        &mut self,
        balances: &Coins,
        settings: &TopUpSettings,
        now: Timestamp,
    ) -> Result<Option<Coin>, TopUpError> {
        self.burns.retain(|burn| !has_passed(burn.at.0, LIMIT_PERIOD, now));
        let awaits_payout = self.burns.iter().any(|burn| !has_passed(burn.at.0, PAYOUT_WAIT, now));
        if balances.amount_of(UAKT) >= settings.below || awaits_payout {
            return Ok(None);
        }
        let burnt: Decimal = self.burns.iter().map(|burn| burn.amount).sum();
        let allowed = Decimal(settings.max_per_day.0.saturating_sub(burnt.0));
        let least = MIN_BURN.min(settings.amount).min(settings.max_per_day).max(Decimal::whole(1));
        if allowed < least {
            return Err(TopUpError::LimitReached);
        }
        if balances.amount_of(UACT) < least {
            return Err(TopUpError::NothingToBurn);
        }
        let amount =
            Decimal::whole(1).times(settings.amount.max(least).min(allowed).min(balances.amount_of(UACT)).floor());
        self.burns.push(Burn { at: Time(now), amount });
        Ok(Some(Coin::new(amount, UACT)))
    }

    /// Takes back the latest burn, which is certain to have had no effect.
    pub fn cancel_burn(&mut self) {
        self.burns.pop();
    }
}
