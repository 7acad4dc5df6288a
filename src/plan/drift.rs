//! How a live object differs from the wanted one, in the fields that we set. Defaults and other
//! managers' fields are no difference.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{base::json::at, builder::object::Kind};

/// One field that differs. A value is `None` where the field is absent.
pub(crate) struct Difference<'a> {
    pub path: String,
    pub live: Option<&'a Value>,
    pub wanted: Option<&'a Value>,
}

/// What applying `wanted` would change: its fields that are not so in `live`, and the items of `live`'s merged lists
/// that it lacks. Those items are ours to remove only if we once applied them.
pub(crate) fn differences<'a>(wanted: &'a Value, live: &'a Value) -> Vec<Difference<'a>> {
    Walk { found: Vec::new(), reports_extra_items: true }.compare_objects(wanted, live)
}

/// Whether every field of `wanted` is so in `live`.
pub(crate) fn holds(wanted: &Value, live: &Value) -> bool {
    Walk { found: Vec::new(), reports_extra_items: false }.compare_objects(wanted, live).is_empty()
}

/// A walk through a wanted and a live object, side by side.
struct Walk<'a> {
    found: Vec<Difference<'a>>,
    /// An item of a merged list that only the live object has is a difference.
    reports_extra_items: bool,
}

impl<'a> Walk<'a> {
    /// Compares two whole objects: their labels, their annotations and their content.
    fn compare_objects(mut self, wanted: &'a Value, live: &'a Value) -> Vec<Difference<'a>> {
        for field in ["labels", "annotations"] {
            let path = ["metadata", field];
            self.compare(path.join("."), at(wanted, &path), at(live, &path));
        }
        let is_policy = *at(wanted, &["kind"]) == Kind::NetworkPolicy.as_str();
        let fields = wanted.as_object().into_iter().flatten();
        for (key, wanted) in fields.filter(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&key.as_str())) {
            let live = at(live, &[key]);
            let found_before = self.found.len();
            self.compare(key.clone(), wanted, live);
            // In a policy, a field that someone added can widen it.
            if is_policy && self.found.len() == found_before && wanted != live {
                self.found.push(Difference { path: key.clone(), live: Some(live), wanted: Some(wanted) });
            }
        }
        self.found
    }

    /// Compares the two values at `path`, and all that is below them.
    fn compare(&mut self, path: String, wanted: &'a Value, live: &'a Value) {
        match (wanted, live) {
            (Value::Null, _) => {}
            (_, Value::Null) if is_omitted_by_the_api_server(&path, wanted) => {}
            (Value::Object(fields), Value::Object(_) | Value::Null) => {
                for (key, wanted) in fields {
                    let live = at(live, &[key]);
                    if wanted != live {
                        self.compare(format!("{path}.{key}"), wanted, live);
                    }
                }
            }
            (Value::Array(wanted), Value::Array(_) | Value::Null) if is_merged(&path) => {
                self.compare_merged(&path, wanted, live.as_array().map_or(&[], Vec::as_slice));
            }
            (Value::Array(wanted), Value::Array(live)) if wanted.len() == live.len() => {
                for (index, (wanted, live)) in wanted.iter().zip(live).enumerate() {
                    self.compare(format!("{path}[{index}]"), wanted, live);
                }
            }
            _ if wanted == live => {}
            _ => self.found.push(Difference {
                path,
                live: Some(live).filter(|live| !live.is_null()),
                wanted: Some(wanted),
            }),
        }
    }

    /// Compares two lists item by item, pairing the items by their [`merge_key`].
    fn compare_merged(&mut self, path: &str, wanted: &'a [Value], live: &'a [Value]) {
        let mut live: BTreeMap<String, &Value> = live.iter().map(|item| (merge_key(item), item)).collect();
        for item in wanted {
            let key = merge_key(item);
            match live.remove(&key) {
                Some(found) => self.compare(format!("{path}[{key}]"), item, found),
                None => self.found.push(Difference { path: format!("{path}[{key}]"), live: None, wanted: Some(item) }),
            }
        }
        if self.reports_extra_items {
            for (key, item) in live {
                self.found.push(Difference { path: format!("{path}[{key}]"), live: Some(item), wanted: None });
            }
        }
    }
}

/// Whether the API server stores this value as an absent field. It does so for zero and for empty text. It keeps a
/// `false` wherever absent could mean `true`, as for `automountServiceAccountToken`; a mount's `readOnly` is the one
/// field that we send as `false` and that is not of that kind.
fn is_omitted_by_the_api_server(path: &str, value: &Value) -> bool {
    *value == 0 || *value == "" || (*value == false && path.ends_with(".readOnly"))
}

/// Whether server-side apply merges the list at `path` by key, so that others may add to it.
fn is_merged(path: &str) -> bool {
    let in_pod = |list| path.starts_with("spec.template.") && path.ends_with(list);
    let lists = [".containers", ".initContainers", ".env", ".ports", ".volumes", ".volumeMounts", ".imagePullSecrets"];
    path == "spec.ports" || lists.into_iter().any(in_pod)
}

/// What tells an item of a merged list from the others: its port and protocol, its mount path, or its name.
fn merge_key(item: &Value) -> String {
    let text = |field| at(item, &[field]).as_str();
    match item.get("containerPort").or(item.get("port")) {
        Some(port) => format!("{port}/{}", text("protocol").unwrap_or("TCP")),
        None => text("mountPath").or(text("name")).unwrap_or_default().into(),
    }
}
