//! Reads JSON that another program wrote, where a field that is missing or of another type counts as its default.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

/// Reads `value` as a `T`, or gives the default if it is none.
pub(crate) fn read<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

/// Deserializes a field, for `deserialize_with`, so that an odd value does not spoil the fields beside it.
pub(crate) fn field<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(read(&Value::deserialize(deserializer)?))
}

/// Deserializes a list, for `deserialize_with`, so that an odd item does not spoil the items beside it.
pub(crate) fn list<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let items: Vec<Value> = field(deserializer)?;
    Ok(items.iter().map(read).collect())
}
