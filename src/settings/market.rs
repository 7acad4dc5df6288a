//! The settings of bidding, prices and transactions.

use std::{collections::BTreeMap, time::Duration};

use super::{
    value::{self, Bidding, PriceStrategy, ShowValue},
    value_error::ValueError,
};
use crate::{
    base::time::parse_duration,
    lease::Address,
    manifest::{
        decimal,
        money::{Coin, Decimal},
    },
};

/// The storage class under which all storage that is not persistent is priced.
pub(crate) const EPHEMERAL: &str = "ephemeral";
/// The shortest `close-unhealthy-after`.
pub(crate) const MIN_CLOSE_UNHEALTHY_AFTER: Duration = Duration::from_mins(5);

/// When the provider bids, withdraws and closes. A duration of zero means "never" throughout.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MarketSettings {
    pub bidding: Bidding,
    /// The path of the provider's mnemonic or armored key.
    pub key_file: String,
    /// The path of an armored key's password.
    pub password_file: String,
    /// The path of a YAML file with the provider's `attributes`.
    pub provider_config: String,
    /// How often to look for a new block, and then list the open orders.
    pub poll: Duration,
    /// What each bid locks until it or its lease ends.
    pub deposit: Coin,
    /// The most that open bids may lock together, in the deposit's denomination.
    pub max_deposits: Decimal,
    /// How old an order may be to get a bid.
    pub max_order_age: Duration,
    pub bid_timeout: Duration,
    pub manifest_timeout: Duration,
    /// The notice that each bid offers before the provider closes its lease.
    pub reclamation_window: Duration,
    pub close_unhealthy_after: Duration,
    /// How often a deployment's funds are read.
    pub funds_interval: Duration,
    /// How often every lease is withdrawn from.
    pub withdrawal_period: Duration,
    pub prices: PriceSettings,
    pub fees: FeeSettings,
}

/// How an order is priced. Each price is for one block.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PriceSettings {
    pub strategy: PriceStrategy,
    /// The price of a millicore.
    pub cpu: Decimal,
    /// The price of a MiB of memory.
    pub memory: Decimal,
    /// The price of a MiB, by storage class.
    pub storage: PriceList,
    /// The price of a GPU, by model.
    pub gpu: PriceList,
    pub endpoint: Decimal,
    pub ip: Decimal,
    /// The path of the program that prices an order.
    pub script: String,
    /// How many price scripts may run at once.
    pub max_scripts: usize,
    pub script_timeout: Duration,
}

/// What the provider pays for its transactions.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FeeSettings {
    /// The gas limit of each message, or `None` to take it from a simulation.
    pub gas: Option<usize>,
    /// What the simulated gas is multiplied by.
    pub adjustment: Decimal,
    pub gas_price: Coin,
    /// A fee for each message, which replaces `gas_price`.
    pub fixed: Option<Coin>,
    /// The account that pays the fees, if it is not the provider's.
    pub granter: Option<Address>,
    pub max_per_hour: Decimal,
    /// What bids must leave in the wallet for withdrawals and closes.
    pub minimum_balance: Decimal,
}

/// Prices by lower-case name, such as a storage class or a GPU model.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct PriceList(pub BTreeMap<String, Decimal>);

impl Default for MarketSettings {
    fn default() -> Self {
        let thousandths = |count: u128| Decimal(count * 10_u128.pow(15));
        Self {
            bidding: Bidding::Off,
            key_file: String::new(),
            password_file: String::new(),
            provider_config: String::new(),
            poll: Duration::from_secs(3),
            deposit: Coin::new(Decimal::whole(500_000), "uakt"),
            max_deposits: Decimal::whole(50_000_000),
            max_order_age: Duration::from_mins(10),
            bid_timeout: Duration::from_mins(5),
            manifest_timeout: Duration::from_mins(5),
            reclamation_window: Duration::ZERO,
            close_unhealthy_after: Duration::ZERO,
            funds_interval: Duration::from_mins(10),
            withdrawal_period: Duration::from_hours(24),
            prices: PriceSettings {
                strategy: PriceStrategy::Scale,
                cpu: Decimal::ZERO,
                memory: Decimal::ZERO,
                storage: PriceList([(EPHEMERAL.into(), Decimal::ZERO)].into()),
                gpu: PriceList::default(),
                endpoint: Decimal::ZERO,
                ip: Decimal::ZERO,
                script: String::new(),
                max_scripts: 32,
                script_timeout: Duration::from_secs(10),
            },
            fees: FeeSettings {
                gas: None,
                adjustment: thousandths(1500),
                gas_price: Coin::new(thousandths(25), "uakt"),
                fixed: None,
                granter: None,
                max_per_hour: Decimal::whole(10_000_000),
                minimum_balance: Decimal::whole(1_000_000),
            },
        }
    }
}

impl PriceSettings {
    /// Whether the scale strategy would price every order at 0.
    pub(super) fn are_all_zero(&self) -> bool {
        let listed = self.storage.0.values().chain(self.gpu.0.values());
        listed.chain([&self.cpu, &self.memory, &self.endpoint, &self.ip]).all(|price| *price == Decimal::ZERO)
    }
}

impl FeeSettings {
    /// Returns the denomination that fees are paid in.
    pub fn denom(&self) -> &str {
        &self.fixed.as_ref().unwrap_or(&self.gas_price).denom
    }
}

impl ShowValue for PriceList {
    fn show(&self) -> String {
        self.0.iter().map(|(name, price)| format!("{name}={price}")).collect::<Vec<_>>().join(",")
    }
}

/// Parses a decimal amount. It may have an exponent, which Helm gives small numbers.
pub(super) fn amount(text: &str) -> Result<Decimal, ValueError> {
    match decimal::scale(text, Decimal::whole(1).0) {
        Some(scaled) if scaled.exact => Ok(Decimal(scaled.rounded_up)),
        _ => Ok(text.parse()?),
    }
}

/// Makes a parser of `NAME=PRICE,...`. A price with no name is that of `default_name`.
pub(super) fn price_list(default_name: &'static str) -> impl Fn(&str) -> Result<PriceList, ValueError> {
    let parse_entries = value::list(move |entry| {
        let (name, price) = entry.split_once('=').unwrap_or((default_name, entry));
        Ok((price_key(name), amount(price.trim())?))
    });
    move |text| Ok(PriceList(parse_entries(text)?.into_iter().collect()))
}

/// Spells the name of a price as it is looked up: in lower case, and with `sxm` for each generation of that socket.
fn price_key(name: &str) -> String {
    let name = name.trim().to_lowercase();
    match name.rsplit_once('.') {
        Some((model, interface)) if interface.starts_with("sxm") => format!("{model}.sxm"),
        _ => name,
    }
}

/// Parses a coin whose amount is a whole number above 0.
pub(crate) fn whole_coin(text: &str) -> Result<Coin, ValueError> {
    match text.parse::<Coin>() {
        Ok(coin) if coin.amount > Decimal::ZERO && coin.amount == coin.amount.ceiling() => Ok(coin),
        _ => Err(ValueError::WholeCoin),
    }
}

pub(super) fn optional_coin(text: &str) -> Result<Option<Coin>, ValueError> {
    if text.is_empty() { Ok(None) } else { whole_coin(text).map(Some) }
}

/// Parses a gas limit. `auto` and empty text leave it to a simulation.
pub(super) fn gas(text: &str) -> Result<Option<usize>, ValueError> {
    if matches!(text, "" | "auto") {
        return Ok(None);
    }
    match text.parse() {
        Ok(limit) if limit > 0 => Ok(Some(limit)),
        _ => Err(ValueError::Gas),
    }
}

/// Parses the factor that simulated gas is multiplied by.
pub(super) fn adjustment(text: &str) -> Result<Decimal, ValueError> {
    const MIN: u64 = 1;
    const MAX: u64 = 10;
    match text.parse() {
        Ok(factor) if (Decimal::whole(MIN)..=Decimal::whole(MAX)).contains(&factor) => Ok(factor),
        _ => Err(ValueError::Factor { min: MIN, max: MAX }),
    }
}

/// Makes a parser of durations that are either zero or at least `min`.
pub(super) fn never_or_at_least(min: Duration) -> impl Fn(&str) -> Result<Duration, ValueError> {
    move |text| {
        let given = parse_duration(text)?;
        if given.is_zero() || given >= min { Ok(given) } else { Err(ValueError::TooShortAndNotZero { min }) }
    }
}

/// Parses the bidding mode. Any boolean is taken too, since YAML turns `on` and `off` into booleans.
pub(super) fn bidding(text: &str) -> Result<Bidding, ValueError> {
    match value::boolean(text) {
        Ok(true) => Ok(Bidding::On),
        Ok(false) => Ok(Bidding::Off),
        Err(_) => Bidding::parse(text),
    }
}
