//! Amounts as the chain has them: exact, with 18 places.

use std::{borrow::Cow, collections::BTreeMap, fmt, iter::Sum, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::decimal;

/// The number 1, in the units of a [`Decimal`].
pub(super) const ONE: u128 = 10_u128.pow(18);

/// The blocks in a month, as the price script in Akash's Helm chart counts them.
pub(crate) const BLOCKS_PER_MONTH: u32 = 429_909;

/// Why a text is not an amount. Each variant is named for what was expected, and its text is the fix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AmountError {
    #[error("write a decimal of up to 18 places, such as 0.004")]
    Decimal,
    #[error("write an amount and its denomination, such as 500000uakt")]
    Coin,
}

/// An exact amount that is not negative, in units of 10⁻¹⁸. Its arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Decimal(pub u128);

impl Decimal {
    pub const ZERO: Self = Self(0);

    pub const fn whole(units: u64) -> Self {
        Self(units as u128 * ONE)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn times(self, count: impl TryInto<u128>) -> Self {
        Self(self.0.saturating_mul(count.try_into().unwrap_or(u128::MAX)))
    }

    /// Returns the nearest float, for metrics and for display.
    pub fn to_float(self) -> f64 {
        self.to_string().parse().unwrap_or_default()
    }

    /// Returns the number of whole units.
    pub fn floor(self) -> u128 {
        self.0 / ONE
    }

    /// Rounds up to a whole number.
    pub fn ceiling(self) -> Self {
        Self(self.0.div_ceil(ONE).saturating_mul(ONE))
    }

    /// Writes the amount with all 18 decimal places, as the chain does.
    pub fn with_all_places(self) -> String {
        format!("{}.{:018}", self.floor(), self.0 % ONE)
    }
}

impl Sum for Decimal {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Self::plus)
    }
}

impl FromStr for Decimal {
    type Err = AmountError;

    /// Parses digits with at most one dot between them, and no sign or exponent.
    fn from_str(text: &str) -> Result<Self, AmountError> {
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let is_plain = text.splitn(2, '.').all(is_digits);
        match decimal::scale(text, ONE) {
            Some(scaled) if is_plain && scaled.exact => Ok(Self(scaled.rounded_up)),
            _ => Err(AmountError::Decimal),
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.with_all_places().trim_end_matches('0').trim_end_matches('.'))
    }
}

/// An amount in one denomination, written as `0.025uakt`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Coin {
    pub amount: Decimal,
    pub denom: String,
}

impl Coin {
    pub fn new(amount: Decimal, denom: &str) -> Self {
        Self { amount, denom: denom.into() }
    }

    /// Returns what this price per block comes to in a month.
    pub fn per_month(&self) -> Self {
        Self::new(self.amount.times(BLOCKS_PER_MONTH), &self.denom)
    }

    /// Whether the chain takes `text` as a denomination.
    pub fn is_denom(text: &str) -> bool {
        (3..=128).contains(&text.len())
            && text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "/:._-".contains(c))
    }
}

impl FromStr for Coin {
    type Err = AmountError;

    fn from_str(text: &str) -> Result<Self, AmountError> {
        let denom_start = text.find(|c: char| c.is_ascii_alphabetic()).ok_or(AmountError::Coin)?;
        let (amount, denom) = text.split_at(denom_start);
        match amount.parse() {
            Ok(amount) if Self::is_denom(denom) => Ok(Self::new(amount, denom)),
            _ => Err(AmountError::Coin),
        }
    }
}

impl fmt::Display for Coin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.amount, self.denom)
    }
}

/// Amounts by denomination.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Coins(pub BTreeMap<String, Decimal>);

impl Coins {
    /// Returns the amount in `denom`, which is zero if there is none.
    pub fn amount_of(&self, denom: &str) -> Decimal {
        self.0.get(denom).copied().unwrap_or_default()
    }

    pub fn add(&mut self, coin: &Coin) {
        self.0.insert(coin.denom.clone(), self.amount_of(&coin.denom).plus(coin.amount));
    }

    /// Returns a number to sort by: the sum of all denominations, as if they were worth the same. New leases have only one.
    pub fn rank(&self) -> Decimal {
        self.0.values().copied().sum()
    }

    /// Returns one coin for each denomination.
    pub fn each(&self) -> impl Iterator<Item = Coin> {
        self.0.iter().map(|(denom, amount)| Coin::new(*amount, denom))
    }
}

impl FromIterator<Coin> for Coins {
    fn from_iter<I: IntoIterator<Item = Coin>>(coins: I) -> Self {
        let mut sum = Self::default();
        for coin in coins {
            sum.add(&coin);
        }
        sum
    }
}

/// Makes serde and the schemas treat each type as a string.
macro_rules! stored_as_text {
    ($($kind:ident),*) => {$(
        impl TryFrom<String> for $kind {
            type Error = AmountError;

            fn try_from(text: String) -> Result<Self, AmountError> {
                text.parse()
            }
        }

        impl From<$kind> for String {
            fn from(value: $kind) -> Self {
                value.to_string()
            }
        }

        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                stringify!($kind).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    )*};
}
stored_as_text!(Decimal, Coin);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_exact_decimals_are_read() {
        for good in ["0", "10", "0.000000000000000001", "1250.5"] {
            assert_eq!(good.parse::<Decimal>().unwrap().to_string(), good);
        }
        for bad in
            ["", ".5", "5.", "-1", "+1", "1e3", "1_0", "1 2", "1.2.3", "NaN", "0.0000000000000000001", &"9".repeat(30)]
        {
            assert!(bad.parse::<Decimal>().is_err(), "{bad}");
        }
        assert_eq!("0.025uakt".parse(), Ok(Coin::new(Decimal(25 * 10_u128.pow(15)), "uakt")));
        assert!(["uakt", "5", "5u", "5 uakt"].iter().all(|bad| bad.parse::<Coin>().is_err()));
    }
}
