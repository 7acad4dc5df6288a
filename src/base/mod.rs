//! What every other module may use: diagnostics, YAML and JSON documents, helpers for errors, JSON and time, request
//! ids, types for names and digests, and the reason for refusing a request.

pub(crate) mod decode;
pub(crate) mod diagnostic;
pub(crate) mod document;
pub(crate) mod errors;
pub(crate) mod identity;
pub(crate) mod json;
pub(crate) mod lenient;
pub(crate) mod notes;
pub(crate) mod number;
pub(crate) mod rejection;
pub(crate) mod request_id;
pub(crate) mod text_type;
pub(crate) mod time;
