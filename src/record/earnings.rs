//! The provider's books, as Secrets store them: JSON, compressed with zlib.
//!
//! One Secret has the [`Books`], with the days that can still change. Each earlier day has a Secret of its own, since a
//! year of many owners would not fit in one.

use std::collections::{BTreeMap, BTreeSet};

use data_encoding::BASE64;
use jiff::{Timestamp, civil::Date};
use miniz_oxide::{deflate, inflate};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::format::{self, FORMAT, Header, NewerFormat};
use crate::{
    base::json::text_at,
    lease::LeaseId,
    manifest::money::{Coin, Coins},
};

/// The `type` of these Secrets, and the key of their label. Its value is [`BOOKS`], or a day's month.
pub(crate) const SECRET_TYPE: &str = "leasehold.dev/earnings";
/// The name of the Secret that has the [`Books`].
pub(crate) const BOOKS_SECRET: &str = "leasehold-earnings";
const BOOKS: &str = "books";
const KEY: &str = "earnings";
const MAX_JSON_BYTES: usize = 32 << 20;
const COMPRESSION_LEVEL: u8 = 6;

/// Why a Secret of the books cannot be read.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum EarningsError {
    #[error("the Secret {0} is damaged; restore it from a backup, or delete it")]
    Damaged(String),
    #[error("the Secret {name} is left untouched, as {cause}")]
    Newer { name: String, cause: NewerFormat },
}

/// The running account of what leases pay.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Books {
    /// Where the books begin. Nothing earlier is counted.
    pub start: ChainPoint,
    /// How far they have come.
    pub reached: ChainPoint,
    /// The earliest day that can still change. Those before it are in Secrets of their own.
    pub first_open_day: Date,
    pub days: BTreeMap<Date, Day>,
    pub leases: BTreeMap<LeaseId, BookedLease>,
    /// The hashes of the fees that are booked, and that the `Market` may still list.
    pub booked_fees: BTreeSet<String>,
}

/// A height of the chain, and its time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChainPoint {
    pub height: u64,
    pub time: Timestamp,
}

/// A lease that is open, or has just ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BookedLease {
    /// The last height whose price is in the books.
    pub booked_through: u64,
    /// Whether its end is booked. It is kept for a while, as a node that lags may list it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_ended: bool,
    /// Whether a node has not known it. It is kept for good, so that it is booked on from here if it is listed again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unknown: bool,
}

/// One day's figures, by the owner's address. Those of no owner have an empty one.
pub(crate) type Day = BTreeMap<String, Figures>;

/// What one owner's leases have brought and cost.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Figures {
    pub income: Coins,
    /// The income that leases left unpaid when their funds ran out.
    pub unpaid: Coins,
    pub fees: Coins,
    pub opened: u32,
    /// How many leases have ended, by the chain's reason.
    pub closes: BTreeMap<String, u32>,
}

impl Figures {
    pub fn add(&mut self, other: &Self) {
        let add_all = |sum: &mut Coins, more: &Coins| more.each().for_each(|coin: Coin| sum.add(&coin));
        add_all(&mut self.income, &other.income);
        add_all(&mut self.unpaid, &other.unpaid);
        add_all(&mut self.fees, &other.fees);
        self.opened = self.opened.saturating_add(other.opened);
        for (reason, count) in &other.closes {
            let sum = self.closes.entry(reason.clone()).or_default();
            *sum = sum.saturating_add(*count);
        }
    }
}

/// A day that can no longer change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClosedDay {
    pub date: Date,
    pub owners: Day,
}

/// The value of the label that the Secrets of the days in `date`'s month have.
pub(crate) fn month_label(date: Date) -> String {
    date.strftime("%Y-%m").to_string()
}

impl Books {
    pub fn to_secret(&self) -> Value {
        secret(BOOKS_SECRET, BOOKS, self)
    }
}

impl ClosedDay {
    pub fn secret_name(&self) -> String {
        format!("{BOOKS_SECRET}-{}", self.date)
    }

    pub fn to_secret(&self) -> Value {
        secret(&self.secret_name(), &month_label(self.date), self)
    }
}

/// The JSON in a Secret.
#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    content: T,
}

fn secret(name: &str, label: &str, content: &impl Serialize) -> Value {
    let text = serde_json::to_vec(&Stored { format: FORMAT, content }).unwrap_or_default();
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": SECRET_TYPE,
        "metadata": {"name": name, "labels": {SECRET_TYPE: label}},
        "data": {KEY: BASE64.encode(&deflate::compress_to_vec_zlib(&text, COMPRESSION_LEVEL))},
    })
}

fn unpack(secret: &Value) -> Option<Vec<u8>> {
    let packed = BASE64.decode(text_at(secret, &["data", KEY])?.as_bytes()).ok()?;
    inflate::decompress_to_vec_zlib_with_limit(&packed, MAX_JSON_BYTES).ok()
}

/// Reads the [`Books`] or the [`ClosedDay`] in `secret`.
pub(crate) fn read<T: DeserializeOwned>(secret: &Value) -> Result<T, EarningsError> {
    let name = || text_at(secret, &["metadata", "name"]).unwrap_or_default().to_owned();
    check_format(secret).map_err(|cause| EarningsError::Newer { name: name(), cause })?;
    let stored: Option<Stored<T>> = unpack(secret).and_then(|text| serde_json::from_slice(&text).ok());
    stored.map(|stored| stored.content).ok_or_else(|| EarningsError::Damaged(name()))
}

/// Refuses a Secret that a newer release has written. One that is only damaged passes.
pub(crate) fn check_format(secret: &Value) -> Result<(), NewerFormat> {
    let header: Option<Header> = unpack(secret).and_then(|text| serde_json::from_slice(&text).ok());
    header.map_or(Ok(()), |header| format::check(header.format))
}
