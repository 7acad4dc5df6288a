//! The ids that make a repeated request harmless.

/// Makes a random id, for a request whose caller gave none.
pub(crate) fn new_request_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
