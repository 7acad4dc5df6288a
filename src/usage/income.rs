//! What room brings in a month, once it is sold.

use super::resource::Measured;
use crate::{
    manifest::money::{BLOCKS_PER_MONTH, Decimal},
    resources::amounts::to_float,
    settings::{market::PriceSettings, value::PriceStrategy},
};

/// What the price script in Akash's Helm chart asks by default for a core, in USD a month.
const CHART_CPU_PRICE: f64 = 1.6;
/// The same for a GiB of memory.
const CHART_MEMORY_PRICE: f64 = 0.8;
const UACT_PER_ACT: f64 = 1e6;
const GIBIBYTE: f64 = 1_073_741_824.0;

/// A price that is not a number of zero or more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("write a number of zero or more, such as 1.60")]
pub(crate) struct PriceError;

/// What a core or a GiB brings in a month.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct MonthlyPrice {
    pub amount: f64,
    /// Empty if it is not known.
    pub currency: &'static str,
    /// Where the price is from.
    pub source: &'static str,
}

impl MonthlyPrice {
    /// A price that the operator has given.
    pub fn given(amount: f64) -> Result<Self, PriceError> {
        if amount.is_finite() && amount >= 0.0 {
            Ok(Self { amount, currency: "", source: "as given" })
        } else {
            Err(PriceError)
        }
    }

    pub fn parse(text: &str) -> Result<Self, PriceError> {
        Self::given(text.parse().map_err(|_| PriceError)?)
    }

    /// The price by the operator's scales, if those price its bids. A script's prices cannot be read.
    pub fn by_scale(resource: Measured, prices: &PriceSettings) -> Option<Self> {
        if prices.strategy != PriceStrategy::Scale || (prices.cpu == Decimal::ZERO && prices.memory == Decimal::ZERO) {
            return None;
        }
        // The scales are for a millicore and for a MiB.
        let per_block = resource.pick(prices.cpu.times(1000), prices.memory.times(1024)).to_float();
        Some(Self {
            amount: per_block * f64::from(BLOCKS_PER_MONTH) / UACT_PER_ACT,
            currency: "ACT",
            source: "by the price scales",
        })
    }

    /// The price that most providers start from.
    pub fn usual(resource: Measured) -> Self {
        let amount = resource.pick(CHART_CPU_PRICE, CHART_MEMORY_PRICE);
        Self { amount, currency: "USD", source: "the default of Akash's price script" }
    }

    /// What `room` brings in a month. It is in millicores or in bytes.
    pub fn income(self, resource: Measured, room: i64) -> f64 {
        to_float(room) / resource.pick(1000.0, GIBIBYTE) * self.amount
    }
}
