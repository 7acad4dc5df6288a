//! The public documents of the provider as an issuer of identity tokens.

use jiff::Timestamp;
use serde_json::Value;

use super::Reader;
use crate::identity::discovery::{self, Unpublished};

impl Reader {
    /// The discovery document or the key set, whichever is at `path`.
    pub fn identity_document(&self, path: &str) -> Result<Value, Unpublished> {
        let environment = self.environment();
        discovery::document(path, &environment.identity_keys, &environment.settings, Timestamp::now())
    }
}
