//! Finds what holds up the deletion of an object.

use serde_json::Value;

use crate::base::json::{items_at, text_at};

/// The finalizers that Kubernetes removes by itself once the pods are gone.
const ROUTINE_FINALIZERS: [&str; 3] =
    ["kubernetes.io/pvc-protection", "foregroundDeletion", "batch.kubernetes.io/job-tracking"];

/// What keeps `object`, which is being deleted, from going: a finalizer of its own, or for a namespace one on its content
/// or a failure to delete that.
pub(super) fn obstacle(object: &Value) -> Option<String> {
    let own = items_at(object, &["metadata", "finalizers"]).iter().filter_map(Value::as_str);
    if let Some(finalizer) = first_unusual(own) {
        return Some(format!("its finalizer {finalizer}"));
    }
    let conditions = items_at(object, &["status", "conditions"]).iter();
    conditions.filter(|condition| text_at(condition, &["status"]) == Some("True")).find_map(|condition| {
        let message = text_at(condition, &["message"])?;
        match text_at(condition, &["type"])? {
            // The message ends in a list of "NAME in N resource instances".
            "NamespaceFinalizersRemaining" => {
                let (_, list) = message.split_once(": ")?;
                let finalizer = first_unusual(list.split(", ").filter_map(|item| item.split(' ').next()))?;
                Some(format!("the finalizer {finalizer} on an object in it"))
            }
            "NamespaceDeletionDiscoveryFailure" | "NamespaceDeletionContentFailure" => {
                Some(format!("an error: {message}"))
            }
            _ => None,
        }
    })
}

fn first_unusual<'a>(mut finalizers: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    finalizers.find(|finalizer| !ROUTINE_FINALIZERS.contains(finalizer))
}
