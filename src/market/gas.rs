//! The gas limit and the fee of a transaction.

use crate::{
    manifest::money::{Coin, Decimal},
    settings::market::FeeSettings,
};

/// What is allowed for each message that may overdraw its deployment's account in a block although it did not in the
/// simulation. The chain then also closes the deployment, which takes 187,000 with one group, and 53,000 for each
/// further one. If that is too little, the next attempt gets more.
const OVERDRAFT_GAS: u64 = 400_000;
/// The share of the simulated gas, as a divisor, that is added to it whatever the settings say. The real fee and
/// signature are longer than those of a simulation, and so are amounts at a later height.
const MIN_MARGIN_DIVISOR: u64 = 20;
/// A limit that an earlier failure asks for is cut to this many times what the simulation has used.
const MAX_RAISE: u64 = 20;

/// What is known of the gas that a transaction needs.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct GasNeed {
    /// What its simulation has used.
    pub simulated: u64,
    pub messages: usize,
    /// How many of its messages may overdraw an account that the simulation did not.
    pub possible_overdrafts: usize,
    /// What the last attempt had used when it ran out of gas, or 0.
    pub used_by_last_attempt: u64,
}

/// The gas limit and the fee. A fixed `gas` is raised if it is known to be too low, and a fixed fee along with it, as
/// the chain takes the fee of a transaction that fails.
pub(crate) fn limit_and_fee(need: GasNeed, settings: &FeeSettings) -> (u64, Coin) {
    let fixed_gas = settings.gas.map(|per_message| per_message.saturating_mul(need.messages) as u64);
    let configured =
        fixed_gas.unwrap_or_else(|| settings.adjustment.times(need.simulated).floor().try_into().unwrap_or(u64::MAX));
    let with_margin = need.simulated.saturating_add(need.simulated / MIN_MARGIN_DIVISOR);
    let with_overdrafts = with_margin.saturating_add(OVERDRAFT_GAS.saturating_mul(need.possible_overdrafts as u64));
    let after_failure = need.used_by_last_attempt.saturating_mul(2).min(need.simulated.saturating_mul(MAX_RAISE));
    let limit = configured.max(with_overdrafts).max(after_failure);

    let amount = match &settings.fixed {
        Some(per_message) => {
            let at_configured = per_message.amount.times(need.messages);
            Decimal(at_configured.times(limit).0.div_ceil(configured.max(1).into()))
        }
        None => settings.gas_price.amount.times(limit),
    };
    (limit, Coin::new(amount.ceiling(), settings.denom()))
}

/// The fee to simulate with. It is the least that makes the node count the gas of paying one, as the wallet may not have
/// the real fee.
pub(crate) fn simulation_fee(settings: &FeeSettings) -> Coin {
    let is_free = settings.fixed.is_none() && settings.gas_price.amount == Decimal::ZERO;
    Coin::new(Decimal::whole((!is_free).into()), settings.denom())
}
