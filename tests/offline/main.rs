//! Tests that need neither a cluster nor the corpus.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a test fails by panicking"
)]

mod command_line;
mod diagnostics;
mod dialect;
mod docs;
mod hints;
mod isolation;
mod layers;
mod manifests;
mod objects;
mod policies;
mod policy_evaluator;
mod promises;
mod properties;
mod settings;
mod support;
