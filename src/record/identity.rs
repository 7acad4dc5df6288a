//! A key that signs pods' identity tokens. Each has an immutable Secret in the manifests namespace, so a restore adds a
//! backup's keys to those that a new daemon has made meanwhile.

use data_encoding::BASE64;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::format::{self, FORMAT, Header, NewerFormat};
use crate::base::json::{put, text_at};

/// The `type` of a key's Secret, and the key of the label that it has.
pub(crate) const KEY_SECRET_TYPE: &str = "leasehold.dev/identity-key";

/// An RSA key. It has no `Debug`, so that no log can show it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct IdentityKey {
    /// The `kid` by which a token names it.
    pub id: String,
    /// When it starts to sign. It is published before that.
    pub active_from: Timestamp,
    /// The public modulus, in base64url.
    pub modulus: String,
    /// The public exponent, in base64url.
    pub exponent: String,
    /// The private key, as PKCS #8 in base64.
    pub private_key: String,
}

impl IdentityKey {
    /// Reads a key from its Secret. Gives `None` if that is damaged, or is from a newer release.
    pub fn read(secret: &Value) -> Option<Self> {
        let content = content(secret)?;
        format::check_spec(&content).ok()?;
        let key = Self::deserialize(content).ok()?;
        // A copy under another name could never be deleted by this one.
        (text_at(secret, &["metadata", "name"]) == Some(&key.secret_name())).then_some(key)
    }

    /// Refuses a key's Secret that a newer release wrote.
    pub fn check_format(secret: &Value) -> Result<(), NewerFormat> {
        let header = content(secret).and_then(|content| Header::deserialize(content).ok());
        header.map_or(Ok(()), |header| format::check(header.format))
    }

    pub fn secret_name(&self) -> String {
        format!("leasehold-identity-{}", self.id)
    }

    /// The Secret that stores it.
    pub fn to_secret(&self) -> Value {
        let mut content = json!(self);
        put(&mut content, &["format"], FORMAT);
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": KEY_SECRET_TYPE,
            "immutable": true,
            "metadata": {"name": self.secret_name(), "labels": {KEY_SECRET_TYPE: "true"}},
            "data": {"key": BASE64.encode(content.to_string().as_bytes())},
        })
    }
}

/// The JSON that a key's Secret holds.
fn content(secret: &Value) -> Option<Value> {
    let bytes = BASE64.decode(text_at(secret, &["data", "key"])?.as_bytes()).ok()?;
    serde_json::from_slice(&bytes).ok()
}
