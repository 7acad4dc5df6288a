//! Formats a list of leases, with a row for each.

use clap::ValueEnum;
use jiff::Timestamp;

use super::views;
use crate::{
    cli::common::{
        figures::{self, owner_and_sequences},
        output::{Format, or_dash, sanitize},
        table::Table,
    },
    client::proto::wire::{LeaseStatus, LeaseUpdate},
    resources::amounts::Unit,
};

const HEADER: [&str; 15] = [
    "LEASE",
    "OWNER",
    "SERVING",
    "STATE",
    "READY",
    "REASON",
    "REVISION",
    "CPU",
    "MEMORY",
    "GPU",
    "NODES",
    "PRICE",
    "AGE",
    "NAMESPACE",
    "MESSAGE",
];
/// The columns that only `-o wide` has.
const WIDE: [&str; 8] = ["REVISION", "CPU", "MEMORY", "GPU", "NODES", "PRICE", "AGE", "NAMESPACE"];

// How `status` prints its data.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum StatusFormat {
    #[default]
    Text,
    Wide,
    Json,
}

impl From<StatusFormat> for Format {
    fn from(format: StatusFormat) -> Self {
        if format == StatusFormat::Json { Self::Json } else { Self::Text }
    }
}

pub(super) fn table(leases: &[LeaseStatus], format: StatusFormat, now: Timestamp) -> Table {
    let table = Table::new(HEADER, leases.iter().map(|status| row(status, now))).cutting_last();
    if format == StatusFormat::Wide {
        table.optional(&["NAMESPACE", "REVISION", "READY", "REASON", "STATE", "OWNER"])
    } else {
        table.without(&WIDE).optional(&["READY"])
    }
}

fn row(status: &LeaseStatus, now: Timestamp) -> [String; 15] {
    let (owner, sequences) = owner_and_sequences(&status.lease);
    let leased = status.leased.clone().unwrap_or_default();
    let price: Vec<String> = [status.price.clone()].into_iter().filter(|price| !price.is_empty()).collect();
    [
        if sequences.is_empty() { status.namespace.clone() } else { sequences },
        or_dash(owner),
        or_dash(&status.serving),
        status.state.clone(),
        views::ready(&status.services),
        or_dash(&status.reason),
        or_dash(&status.revision.as_ref().map(|revision| revision.number.to_string()).unwrap_or_default()),
        Unit::Millicores.show(leased.millicores),
        Unit::Bytes.show(leased.memory_bytes),
        figures::gpus(&leased),
        nodes(&status.nodes),
        figures::prices(&price),
        status.created_at.parse().map_or("-".into(), |created_at| age(created_at, now)),
        status.namespace.clone(),
        remarks(status),
    ]
}

/// The lease's message, after what is about to stop its pods and whether it has long been unwell.
fn remarks(status: &LeaseStatus) -> String {
    // A suspension and a close are the state itself.
    let notices = status.notices.iter().filter(|notice| !["suspension", "close"].contains(&notice.kind.as_str()));
    let mut remarks: Vec<String> = notices.map(|notice| format!("{} notice", notice.kind)).collect();
    if !status.unhealthy_since.is_empty() {
        remarks.push("long unhealthy".into());
    }
    if !status.message.is_empty() {
        remarks.push(sanitize(&status.message));
    }
    remarks.join("; ")
}

fn nodes(names: &[String]) -> String {
    match names {
        [first, _, _, ..] => format!("{first} +{}", names.len() - 1),
        _ => or_dash(&names.join(",")),
    }
}

/// How long ago `since` was, in its largest unit of which two have passed.
fn age(since: Timestamp, now: Timestamp) -> String {
    let seconds = now.duration_since(since).as_secs().max(0);
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

/// One change that `status --watch` prints.
pub(super) fn update(update: &LeaseUpdate) -> String {
    let Some(status) = &update.status else { return update.r#type.clone() };
    let (_, sequences) = owner_and_sequences(&status.lease);
    let ready = if status.services.is_empty() { String::new() } else { views::ready(&status.services) };
    let line = format!(
        "{:8}  {sequences:12}  {:7}  {:9}  {ready:5}  {}",
        update.r#type, status.serving, status.state, status.reason
    );
    line.trim_end().into()
}
