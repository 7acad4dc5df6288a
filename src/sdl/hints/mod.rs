//! The fixes for an SDL whose shape is wrong. Each shows what to type, on one line, in the place of the mistake.
//!
//! [`wrong_type`] is for a value of the wrong type, [`missing_key`] for a key that is not there, and [`foreign_key`] for
//! a key from Docker Compose or Kubernetes. `tests/offline/hints.rs` types each fix into a file, which must then pass.

mod foreign_key;
mod missing_key;
mod written;
mod wrong_type;

pub(super) use missing_key::deployment_of;
pub(super) use written::{first_name, word};

use crate::base::document::reader::{Field, Fields, Hints};

/// The [`Hints`] of the SDL.
pub(super) struct SdlHints;

impl Hints for SdlHints {
    fn for_wrong_type(&self, field: Field<'_>) -> Option<String> {
        wrong_type::fix(field)
    }

    fn for_missing_key(&self, owner: Field<'_>, key: &str) -> Option<String> {
        missing_key::entry(owner, key).map(|entry| format!("`{entry}`"))
    }

    fn for_unknown_key(&self, mapping: Fields<'_>, field: Field<'_>, known: &[&str]) -> Option<String> {
        foreign_key::fix(mapping, field, known)
    }
}
