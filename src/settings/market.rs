//! The settings of bidding, prices and transactions.

use std::{collections::BTreeMap, time::Duration};

use super::value::{Bidding, Show, Strategy};
use crate::{
    base::time::duration,
    lease::Address,
    manifest::{
        decimal,
        money::{Coin, Decimal},
    },
};

/// The storage class of all that is not persistent.
pub(crate) const EPHEMERAL: &str = "ephemeral";

/// A duration of zero means "never" throughout.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MarketSettings {
    pub bidding: Bidding,
    pub key_file: String,
    pub password_file: String,
    pub provider_config: String,
    pub poll: Duration,
    pub deposit: Coin,
    pub max_locked: Decimal,
    pub bid_timeout: Duration,
    pub manifest_timeout: Duration,
    pub reclamation_window: Duration,
    pub close_unhealthy_after: Duration,
    pub funds_interval: Duration,
    pub withdrawal_period: Duration,
    pub prices: PriceSettings,
    pub fees: FeeSettings,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PriceSettings {
    pub strategy: Strategy,
    pub cpu: Decimal,
    pub memory: Decimal,
    pub storage: PriceList,
    pub gpu: PriceList,
    pub endpoint: Decimal,
    pub ip: Decimal,
    pub script: String,
    pub max_scripts: usize,
    pub script_timeout: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FeeSettings {
    /// `None` to take it from a simulation.
    pub gas: Option<usize>,
    pub adjustment: Decimal,
    pub gas_price: Coin,
    pub fixed: Option<Coin>,
    pub granter: Option<Address>,
    pub max_per_hour: Decimal,
    pub reserve: Decimal,
}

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
            max_locked: Decimal::whole(50_000_000),
            bid_timeout: Duration::from_mins(5),
            manifest_timeout: Duration::from_mins(5),
            reclamation_window: Duration::ZERO,
            close_unhealthy_after: Duration::ZERO,
            funds_interval: Duration::from_mins(10),
            withdrawal_period: Duration::from_hours(24),
            prices: PriceSettings {
                strategy: Strategy::Scale,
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
                reserve: Decimal::whole(1_000_000),
            },
        }
    }
}

impl MarketSettings {
    /// Each with whether it is so.
    pub(super) fn conflicts(&self, has_chain: bool) -> [(bool, &'static str); 5] {
        let (prices, bids) = (&self.prices, self.bidding != Bidding::Off);
        let listed = prices.storage.0.values().chain(prices.gpu.0.values());
        let is_free =
            listed.chain([&prices.cpu, &prices.memory, &prices.endpoint, &prices.ip]).all(|price| price.0 == 0);
        [
            (bids && !has_chain, "bidding needs the chain: set provider and chain-rest"),
            (
                self.bidding == Bidding::On && self.key_file.is_empty(),
                "bidding needs the provider's key: set wallet-key-file, or try `--bidding dry-run`",
            ),
            (
                bids && prices.strategy == Strategy::Scale && is_free,
                "every price is 0: set bid-price-cpu-scale and the other scales",
            ),
            (
                bids && prices.strategy == Strategy::Script && prices.script.is_empty(),
                "the shellScript strategy needs a script: set bid-price-script-path",
            ),
            (bids && self.max_locked < self.deposit.amount, "bid-max-deposits is below one bid-deposit: raise it"),
        ]
    }
}

impl FeeSettings {
    pub fn denom(&self) -> &str {
        &self.fixed.as_ref().unwrap_or(&self.gas_price).denom
    }
}

impl Show for PriceList {
    fn show(&self) -> String {
        self.0.iter().map(|(name, price)| format!("{name}={price}")).collect::<Vec<_>>().join(",")
    }
}

/// Also with an exponent, which Helm gives small numbers.
pub(super) fn amount(text: &str) -> Result<Decimal, String> {
    let scaled = decimal::scale(text, Decimal::whole(1).0).filter(|scaled| scaled.exact);
    scaled.map_or_else(|| text.parse(), |scaled| Ok(Decimal(scaled.rounded_up)))
}

/// A price with no name is that of `unnamed`.
pub(super) fn price_list(unnamed: &'static str) -> impl Fn(&str) -> Result<PriceList, String> {
    let entry = move |text: &str| {
        let (name, price) = text.split_once('=').unwrap_or((unnamed, text));
        Ok((name.trim().to_lowercase(), amount(price.trim())?))
    };
    move |text| crate::settings::value::list(entry)(text).map(|entries| PriceList(entries.into_iter().collect()))
}

pub(super) fn whole_coin(text: &str) -> Result<Coin, String> {
    let coin = text.parse().ok().filter(|coin: &Coin| coin.amount.0 > 0 && coin.amount == coin.amount.ceiling());
    coin.ok_or_else(|| "write a whole amount and its denomination, such as 500000uakt".into())
}

pub(super) fn optional_coin(text: &str) -> Result<Option<Coin>, String> {
    (!text.is_empty()).then(|| whole_coin(text)).transpose()
}

pub(super) fn gas(text: &str) -> Result<Option<usize>, String> {
    let limit = || text.parse().ok().filter(|limit| *limit > 0).ok_or_else(|| "write auto or a number".into());
    (!["", "auto"].contains(&text)).then(limit).transpose()
}

pub(super) fn adjustment(text: &str) -> Result<Decimal, String> {
    let factor = text.parse().ok().filter(|factor| (Decimal::whole(1)..=Decimal::whole(10)).contains(factor));
    factor.ok_or_else(|| "write a factor from 1 to 10".into())
}

pub(super) fn never_or_at_least(least: Duration) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| {
        let given = Some(duration(text)?).filter(|given| given.is_zero() || *given >= least);
        given.ok_or_else(|| format!("write 0 for never, or {} or more", least.show()))
    }
}

/// The other words for true and false are what YAML makes of `on` and `off`.
pub(super) fn bidding(text: &str) -> Result<Bidding, String> {
    crate::settings::value::boolean(text)
        .map(|is_on| if is_on { Bidding::On } else { Bidding::Off })
        .or_else(|_| Bidding::parse(text))
}
