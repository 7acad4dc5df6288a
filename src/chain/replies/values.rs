//! The values that replies are made of, and the wrappers that forgive a damaged one.

use std::{str::FromStr, time::Duration};

use data_encoding::BASE64;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::Value;

use crate::manifest::money::{Coin, Coins, Decimal};

/// Reads `value` as a `T`, or gives `None` if it is not one.
pub(in crate::chain) fn read<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

/// A value that may be missing or damaged without harm to what holds it.
#[derive(Clone, Copy)]
pub(super) struct Lenient<T>(Option<T>);

impl<T> Lenient<T> {
    /// The value, if it is there and intact.
    pub fn intact(self) -> Option<T> {
        self.0
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asking for an `Option` is what makes serde accept a missing field.
        let value = Option::<Value>::deserialize(deserializer)?;
        Ok(Self(value.as_ref().and_then(read)))
    }
}

/// The intact items of a list. It is empty if there is no list.
pub(super) struct Items<T>(pub Vec<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Items<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = Lenient::<Vec<Value>>::deserialize(deserializer)?.intact().unwrap_or_default();
        Ok(Self(items.iter().filter_map(read).collect()))
    }
}

/// A value that travels as text, as every 64-bit number does.
pub(in crate::chain) struct Quoted<T>(pub T);

impl<'de, T: FromStr> Deserialize<'de> for Quoted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(|_| D::Error::custom("not a valid value"))
    }
}

/// A duration, written as `3600s`.
pub(in crate::chain) struct Seconds(pub Duration);

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let seconds = text.strip_suffix('s').and_then(|number| number.parse().ok());
        let seconds = seconds.ok_or_else(|| D::Error::custom("not a number of seconds"))?;
        Duration::try_from_secs_f64(seconds).map(Self).map_err(D::Error::custom)
    }
}

/// Bytes, written in base64.
pub(super) struct Base64Bytes(pub Vec<u8>);

impl<'de> Deserialize<'de> for Base64Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64.decode(String::deserialize(deserializer)?.as_bytes()).map(Self).map_err(D::Error::custom)
    }
}

/// A valid denomination, such as `uakt`.
struct Denom(String);

impl<'de> Deserialize<'de> for Denom {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if Coin::is_denom(&text) { Ok(Self(text)) } else { Err(D::Error::custom("not a denomination")) }
    }
}

/// An amount of one denomination. A negative one, such as an overdrawn account has, counts as damaged.
#[derive(Deserialize)]
pub(super) struct CoinJson {
    amount: Quoted<Decimal>,
    denom: Denom,
}

impl From<CoinJson> for Coin {
    fn from(coin: CoinJson) -> Self {
        Self { amount: coin.amount.0, denom: coin.denom.0 }
    }
}

impl From<Items<CoinJson>> for Coins {
    fn from(coins: Items<CoinJson>) -> Self {
        coins.0.into_iter().map(Coin::from).collect()
    }
}

/// Reads one coin.
pub(in crate::chain) fn coin(value: &Value) -> Option<Coin> {
    read::<CoinJson>(value).map(Coin::from)
}
