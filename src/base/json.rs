//! Reads and writes places in a JSON tree, with no panic on any shape.

use serde_json::Value;

/// Returns the value at `path`, or null if there is none. A list's items are reached by their index.
pub(crate) fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    let step = |value: &'a Value, key: &&str| match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    };
    path.iter().try_fold(value, step).unwrap_or(&Value::Null)
}

/// Returns the string at `path`, if there is one.
pub(crate) fn text_at<'a>(value: &'a Value, path: &[&str]) -> Option<&'a str> {
    at(value, path).as_str()
}

/// Returns the items of the list at `path`, or none if there is no list.
pub(crate) fn items_at<'a>(value: &'a Value, path: &[&str]) -> &'a [Value] {
    at(value, path).as_array().map_or(&[], Vec::as_slice)
}

/// Returns the whole number at `path`, or zero if there is none that fits a `u32`.
pub(crate) fn number_at(value: &Value, path: &[&str]) -> u32 {
    at(value, path).as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0)
}

/// Sets the value at `path`, making the objects on the way.
pub(crate) fn put(target: &mut Value, path: &[&str], value: impl Into<Value>) {
    let Some((key, rest)) = path.split_first() else {
        *target = value.into();
        return;
    };
    if !target.is_object() {
        *target = Value::Object(serde_json::Map::new());
    }
    if let Some(members) = target.as_object_mut() {
        put(members.entry(*key).or_insert(Value::Null), rest, value);
    }
}

/// Makes an object of these members. Unlike `json!`, it does not copy them, which counts when they are large.
pub(crate) fn object_of<const N: usize>(members: [(&str, Value); N]) -> Value {
    let mut object = serde_json::Map::new();
    for (key, value) in members {
        object.insert(key.into(), value);
    }
    Value::Object(object)
}

/// Drops nulls and empty lists at every depth, so that builders can write optional fields in place.
pub(crate) fn compact(mut value: Value) -> Value {
    drop_empty_members(&mut value);
    value
}

fn drop_empty_members(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.values_mut().for_each(drop_empty_members);
            members.retain(|_, member| !member.is_null() && !member.as_array().is_some_and(Vec::is_empty));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_empty_members),
        _ => {}
    }
}

/// Turns empty text into `None`, which [`compact`] then drops.
pub(crate) fn non_empty(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}

/// The length of `value` as compact JSON.
pub(crate) fn json_len(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}
