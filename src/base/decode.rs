//! Deserializes the JSON of a Kubernetes object into `k8s_openapi` types, or into small structs of their parts.
//!
//! Decoding never fails. An object that was dropped for one odd field would look deleted, so a field that does not fit
//! its type is read as absent, and the rest is kept. An absent field can look healthy, as an absent taint does, so the
//! result also says whether anything was lost. A pod, a workload, a Job or a node that has lost a field is never taken
//! to be ready, and is not taken to have failed for it either.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json::{at, compact};

/// What could be read of some JSON.
pub(crate) struct Decoded<T> {
    pub value: T,
    /// False if a field had to be left out because it does not fit its type.
    pub is_intact: bool,
}

/// Decodes all of `json`. Null reads as an empty object. `T` must accept an object that lacks any of its fields, as
/// every `k8s_openapi` type does.
pub(crate) fn whole<T: DeserializeOwned + Default>(json: &Value) -> Decoded<T> {
    if json.is_null() {
        return Decoded { value: T::default(), is_intact: true };
    }
    if !json.is_object() {
        return Decoded { value: T::default(), is_intact: false };
    }
    if let Ok(value) = T::deserialize(json) {
        return Decoded { value, is_intact: true };
    }
    // A null is an absent field, so nothing is lost with it.
    let json = compact(json.clone());
    let readable = readable_part(&json, &|candidate| T::deserialize(&candidate).is_ok()).unwrap_or_default();
    Decoded { value: T::deserialize(&readable).unwrap_or_default(), is_intact: readable == json }
}

/// Decodes one of an object's top-level fields.
pub(crate) fn field<T: DeserializeOwned + Default>(object: &Value, name: &str) -> Decoded<T> {
    let Decoded { value, is_intact } = whole(at(object, &[name]));
    Decoded { value, is_intact: is_intact && object.is_object() }
}

/// Decodes an object's `spec`.
pub(crate) fn spec<T: DeserializeOwned + Default>(object: &Value) -> Decoded<T> {
    field(object, "spec")
}

/// Decodes an object's `status`.
pub(crate) fn status<T: DeserializeOwned + Default>(object: &Value) -> Decoded<T> {
    field(object, "status")
}

/// Converts one of the API's signed counts. One that is absent or out of range is zero.
pub(crate) fn count(number: Option<impl TryInto<u32>>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}

/// Gives `json` without the fields and items that do not fit, found by trying each of them alone.
fn readable_part(json: &Value, fits: &dyn Fn(Value) -> bool) -> Option<Value> {
    if fits(json.clone()) {
        return Some(json.clone());
    }
    let readable: Value = match json {
        Value::Object(fields) => fields
            .iter()
            .filter_map(|(key, field)| Some((key.clone(), readable_part(field, &|part| fits(json!({key: part})))?)))
            .collect(),
        Value::Array(items) => {
            items.iter().filter_map(|item| readable_part(item, &|part| fits(json!([part])))).collect()
        }
        _ => return None,
    };
    fits(readable.clone()).then_some(readable)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;

    #[test]
    fn missing_and_null_fields_are_no_loss() {
        for json in [Value::Null, json!({}), json!({"metadata": {"labels": {"a": null}}, "spec": {"taints": [{}]}})] {
            assert!(whole::<Node>(&json).is_intact, "{json}");
        }
    }

    #[test]
    fn only_the_fields_that_do_not_fit_are_left_out() {
        let odd = json!({
            "kind": "Other",
            "metadata": {"name": "a", "labels": {"good": "1", "odd": 1}},
            "spec": {"taints": [7, {"key": "k", "timeAdded": "soon"}]},
            "status": [1],
        });
        let readable = json!({"metadata": {"name": "a", "labels": {"good": "1"}}, "spec": {"taints": [{"key": "k"}]}});
        let decoded = whole::<Node>(&odd);
        assert!(!decoded.is_intact);
        assert_eq!(decoded.value, whole::<Node>(&readable).value);
    }

    #[test]
    fn what_is_no_object_reads_as_an_empty_one() {
        for json in [json!(7), json!("node"), json!([[{}]])] {
            let decoded = whole::<Node>(&json);
            assert!(!decoded.is_intact, "{json}");
            assert_eq!(decoded.value, Node::default());
        }
    }
}
