//! Parses the API server's replies. Most of the daemon's CPU at its start goes here, so what is not needed is skipped.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

use super::error::KubeError;

/// Parses a reply's JSON. The parser's own error is dropped, as it could quote the reply.
pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, KubeError> {
    serde_json::from_slice(json).map_err(|_| KubeError::Unreachable("its reply was cut short".into()))
}

/// An object without its `metadata.managedFields`, which are often most of it.
pub(super) struct Trimmed(pub Value);

impl<'de> Deserialize<'de> for Trimmed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Level::Object.deserialize(deserializer).map(Self)
    }
}

/// The level of an object that is being read.
#[derive(Clone, Copy)]
enum Level {
    Object,
    Metadata,
}

impl<'de> DeserializeSeed<'de> for Level {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Level {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let value = match (self, key.as_str()) {
                (Self::Metadata, "managedFields") => {
                    access.next_value::<IgnoredAny>()?;
                    continue;
                }
                (Self::Object, "metadata") => access.next_value_seed(Self::Metadata)?,
                _ => access.next_value()?,
            };
            fields.insert(key, value);
        }
        Ok(Value::Object(fields))
    }
}

/// One page of a list.
#[derive(Deserialize)]
pub(super) struct Page<Item> {
    #[serde(default)]
    pub metadata: PageMetadata,
    /// It is null in an empty list from some aggregated APIs.
    pub items: Option<Vec<Item>>,
}

/// The `metadata` of a [`Page`].
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageMetadata {
    pub resource_version: String,
    /// The token of the next page. It is empty on the last.
    pub r#continue: String,
}

/// One line of a watch. Its object is left as text until it is known to be news.
#[derive(Deserialize)]
pub(super) struct WatchEvent<'a> {
    pub r#type: WatchEventType,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

/// What a [`WatchEvent`] tells of.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum WatchEventType {
    Added,
    Modified,
    Deleted,
    /// Only the resource version has moved on.
    Bookmark,
    /// The watch has ended, and the object is a `Status`.
    Error,
}

/// What is read of an object to tell whether the index has it already.
#[derive(Deserialize)]
pub(super) struct Header {
    pub metadata: HeaderMetadata,
}

/// The `metadata` of a [`Header`].
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct HeaderMetadata {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
}
