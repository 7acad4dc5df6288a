//! Reads and writes places in a JSON tree, with no panic on any shape.

use jiff::Timestamp;
use serde_json::Value;

/// The value at `path`; null if there is none. A list's items are reached by their index.
pub(crate) fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    let step = |value: &'a Value, key: &&str| match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    };
    path.iter().try_fold(value, step).unwrap_or(&Value::Null)
}

pub(crate) fn text_at<'a>(value: &'a Value, path: &[&str]) -> Option<&'a str> {
    at(value, path).as_str()
}

pub(crate) fn items_at<'a>(value: &'a Value, path: &[&str]) -> &'a [Value] {
    at(value, path).as_array().map_or(&[], Vec::as_slice)
}

/// Zero if there is none.
pub(crate) fn number_at(value: &Value, path: &[&str]) -> u32 {
    at(value, path).as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0)
}

/// Sets the value at `path`, making the objects on the way.
pub(crate) fn put(target: &mut Value, path: &[&str], value: impl Into<Value>) {
    let Some((key, rest)) = path.split_first() else { return *target = value.into() };
    if !target.is_object() {
        *target = Value::Object(serde_json::Map::new());
    }
    if let Some(members) = target.as_object_mut() {
        put(members.entry(*key).or_insert(Value::Null), rest, value);
    }
}

/// Drops nulls and empty lists at every depth, so that builders can write optional fields in place.
pub(crate) fn compact(mut value: Value) -> Value {
    fn visit(value: &mut Value) {
        match value {
            Value::Object(members) => members.retain(|_, member| {
                visit(member);
                !member.is_null() && member.as_array().is_none_or(|items| !items.is_empty())
            }),
            Value::Array(items) => items.iter_mut().for_each(visit),
            _ => {}
        }
    }
    visit(&mut value);
    value
}

/// `None` for empty text, which [`compact`] then drops.
pub(crate) fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

pub(crate) fn metadata(object: &Value, field: &str) -> String {
    text_at(object, &["metadata", field]).unwrap_or_default().into()
}

pub(crate) fn time_at(object: &Value, path: &[&str]) -> Option<Timestamp> {
    text_at(object, path)?.parse().ok()
}
