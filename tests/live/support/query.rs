//! Query strings and paged lists of the stand-in node's REST API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// How many items a page of a list has.
pub const PAGE_SIZE: usize = 100;

/// A request's query parameters, by name.
pub type Query = BTreeMap<String, String>;

/// The value of a query parameter, which is empty if it was not given.
pub fn parameter(query: &Query, name: &str) -> String {
    query.get(name).cloned().unwrap_or_default()
}

/// The page of `items` that `query` asks for, as a reply that lists them under `field`.
pub fn page_of(field: &str, items: &[Value], query: &Query) -> Value {
    // A key has characters that must be escaped in a query.
    let start: usize = query.get("pagination.key").map_or(0, |key| key.strip_prefix("+/=").unwrap().parse().unwrap());
    let rest = &items[start.min(items.len())..];
    let next_key = (rest.len() > PAGE_SIZE).then(|| format!("+/={}", start + PAGE_SIZE));
    json!({field: rest[..rest.len().min(PAGE_SIZE)], "pagination": {"next_key": next_key}})
}
