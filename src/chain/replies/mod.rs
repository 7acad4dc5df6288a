//! Reads the nodes' JSON into plain data. Each function gives `None` for a reply that is damaged.
//!
//! The structs here mirror the JSON, and the type of a field says what happens when it is missing or odd:
//!
//! | Type | Missing or null | Of another shape |
//! |---|---|---|
//! | `T` | The reply is damaged | The reply is damaged |
//! | `Lenient<T>` | No value | No value |
//! | `Option<Lenient<T>>` | `None` | `Some`, with no value |
//! | `Items<T>` | An empty list | An empty list; a damaged item is left out |

pub(super) mod cosmos;
pub(super) mod deployment;
pub(super) mod discovery;
pub(super) mod events;
pub(super) mod market;
pub(super) mod provider;
#[cfg(test)]
mod tests;
pub(super) mod values;
