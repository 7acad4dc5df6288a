//! The format number that each stored record carries.

use serde::Deserialize;
use serde_json::Value;

/// The format that this release writes. It rises with any change that an older release must not overwrite.
pub(crate) const FORMAT: u32 = 1;

/// A record was written by a newer release, and must be left to that one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it has format {format}, and this release reads up to {FORMAT}; run the newer release")]
pub(crate) struct NewerFormat {
    format: u32,
}

/// The one field that every format has, so that it can be read when the rest cannot.
#[derive(Deserialize)]
pub(super) struct Header {
    pub format: u32,
}

/// Refuses a format that this release does not know.
pub(crate) fn check(format: u32) -> Result<(), NewerFormat> {
    if format > FORMAT { Err(NewerFormat { format }) } else { Ok(()) }
}

/// Refuses a `spec` of a newer format. One with no readable format passes, and is found damaged when it is read.
pub(super) fn check_spec(spec: &Value) -> Result<(), NewerFormat> {
    Header::deserialize(spec).map_or(Ok(()), |header| check(header.format))
}
