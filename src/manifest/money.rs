//! Amounts as the chain has them: exact, with 18 places.

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{decimal, group_spec::Price};

/// In units of 10⁻¹⁸.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Decimal(pub u128);

impl Decimal {
    pub const ZERO: Self = Self(0);

    pub const fn whole(units: u64) -> Self {
        Self(units as u128 * Price::ONE)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn times(self, count: impl TryInto<u128>) -> Self {
        Self(self.0.saturating_mul(count.try_into().unwrap_or(u128::MAX)))
    }

    pub fn floor(self) -> u128 {
        self.0 / Price::ONE
    }

    pub fn ceiling(self) -> Self {
        Self(self.0.div_ceil(Price::ONE).saturating_mul(Price::ONE))
    }

    pub fn with_all_places(self) -> String {
        format!("{}.{:018}", self.floor(), self.0 % Price::ONE)
    }
}

impl FromStr for Decimal {
    type Err = String;

    /// Only digits, with at most one dot between them.
    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = text.splitn(2, '.').all(|part| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit()));
        let scaled = decimal::scale(text, Price::ONE).filter(|scaled| is_plain && scaled.exact);
        scaled
            .map(|scaled| Self(scaled.rounded_up))
            .ok_or_else(|| "write a decimal of up to 18 places, such as 0.004".into())
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.with_all_places().trim_end_matches('0').trim_end_matches('.'))
    }
}

/// Written as `0.025uakt`.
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

    pub fn is_denom(text: &str) -> bool {
        (3..=128).contains(&text.len())
            && text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "/:._-".contains(c))
    }
}

impl FromStr for Coin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.find(|c: char| c.is_ascii_alphabetic()).and_then(|start| text.split_at_checked(start));
        let coin = parts
            .filter(|(_, denom)| Self::is_denom(denom))
            .and_then(|(amount, denom)| Some(Self::new(amount.parse().ok()?, denom)));
        coin.ok_or_else(|| "write an amount and its denomination, such as 500000uakt".into())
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
    pub fn of(&self, denom: &str) -> Decimal {
        self.0.get(denom).copied().unwrap_or_default()
    }

    pub fn add(&mut self, coin: &Coin) {
        self.0.insert(coin.denom.clone(), self.of(&coin.denom).plus(coin.amount));
    }

    pub fn each(&self) -> impl Iterator<Item = Coin> {
        self.0.iter().map(|(denom, amount)| Coin::new(*amount, denom))
    }
}

impl FromIterator<Coin> for Coins {
    fn from_iter<I: IntoIterator<Item = Coin>>(coins: I) -> Self {
        let mut sum = Self::default();
        coins.into_iter().for_each(|coin| sum.add(&coin));
        sum
    }
}

macro_rules! stored_as_text {
    ($($kind:ident),*) => {$(
        impl TryFrom<String> for $kind {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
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
