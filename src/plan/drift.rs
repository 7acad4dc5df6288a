//! How a live object differs from the wanted one, in the fields that we set. Defaults and other
//! managers' fields are no difference.

use serde_json::Value;

use crate::{base::json::at, builder::object::Kind};

/// One field. `None` is absent.
pub(crate) struct Difference<'a> {
    pub path: String,
    pub live: Option<&'a Value>,
    pub wanted: Option<&'a Value>,
}

/// With `removals`, also the items of `live`'s merged lists that `wanted` lacks. Those are ours to remove
/// only if we once applied them.
pub(crate) fn differences<'a>(wanted: &'a Value, live: &'a Value, removals: bool) -> Vec<Difference<'a>> {
    let mut walk = Walk { found: Vec::new(), removals };
    for field in ["labels", "annotations"] {
        walk.compare(format!("metadata.{field}"), at(wanted, &["metadata", field]), at(live, &["metadata", field]));
    }
    let content = wanted.as_object().into_iter().flatten();
    for (key, value) in content.filter(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&key.as_str())) {
        let (before, found) = (walk.found.len(), at(live, &[key]));
        walk.compare(key.clone(), value, found);
        // In a policy, a field that someone added can widen it.
        if *at(wanted, &["kind"]) == Kind::NetworkPolicy.as_str() && walk.found.len() == before && value != found {
            walk.found.push(Difference { path: key.clone(), live: Some(found), wanted: Some(value) });
        }
    }
    walk.found
}

/// Whether every field of `wanted` is so in `live`.
pub(crate) fn holds(wanted: &Value, live: &Value) -> bool {
    differences(wanted, live, false).is_empty()
}

struct Walk<'a> {
    found: Vec<Difference<'a>>,
    removals: bool,
}

impl<'a> Walk<'a> {
    fn compare(&mut self, path: String, wanted: &'a Value, live: &'a Value) {
        match (wanted, live) {
            (Value::Null, _) => {}
            (_, Value::Null) if is_omitted_by_the_api_server(&path, wanted) => {}
            (Value::Object(fields), Value::Object(_) | Value::Null) => {
                for (key, value) in fields.iter().filter(|(key, value)| *value != at(live, &[key])) {
                    self.compare(format!("{path}.{key}"), value, at(live, &[key]));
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

    fn compare_merged(&mut self, path: &str, wanted: &'a [Value], live: &'a [Value]) {
        let mut live: std::collections::BTreeMap<String, &Value> =
            live.iter().map(|item| (merge_key(item), item)).collect();
        for item in wanted {
            let key = merge_key(item);
            match live.remove(&key) {
                Some(found) => self.compare(format!("{path}[{key}]"), item, found),
                None => self.found.push(Difference { path: format!("{path}[{key}]"), live: None, wanted: Some(item) }),
            }
        }
        let removed = live.into_iter().filter(|_| self.removals);
        self.found.extend(removed.map(|(key, item)| Difference {
            path: format!("{path}[{key}]"),
            live: Some(item),
            wanted: None,
        }));
    }
}

/// Whether the API server stores this value as an absent field. It does so for zero and for empty text. It keeps a
/// `false` wherever absent could mean `true`, as for `automountServiceAccountToken`; a mount's `readOnly` is the one
/// field that we send as `false` and that is not of that kind.
fn is_omitted_by_the_api_server(path: &str, value: &Value) -> bool {
    *value == 0 || *value == "" || (*value == false && path.ends_with(".readOnly"))
}

/// The lists that server-side apply merges by key, so that others may add to them.
fn is_merged(path: &str) -> bool {
    let in_pod = |list| path.starts_with("spec.template.") && path.ends_with(list);
    path == "spec.ports"
        || [".containers", ".env", ".ports", ".volumes", ".volumeMounts", ".imagePullSecrets"].into_iter().any(in_pod)
}

fn merge_key(item: &Value) -> String {
    let text = |field| at(item, &[field]).as_str();
    match item.get("containerPort").or(item.get("port")) {
        Some(port) => format!("{port}/{}", text("protocol").unwrap_or("TCP")),
        None => text("mountPath").or(text("name")).unwrap_or_default().into(),
    }
}
