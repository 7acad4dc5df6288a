//! Converts what kube's `watcher` gives, for the short watches that do not feed the index.

use kube::{api::DynamicObject, runtime::watcher};
use serde_json::Value;

use super::error::KubeError;
use crate::base::json::put;

/// Converts an error of kube's `watcher` into ours.
pub(super) fn explain(error: watcher::Error) -> KubeError {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
        other @ watcher::Error::NoResourceVersion => KubeError::Unreachable(other.to_string()),
    }
}

/// Converts an object to JSON without `apiVersion`, `kind` and `managedFields`.
pub(super) fn to_json(object: DynamicObject) -> Value {
    let DynamicObject { mut metadata, mut data, .. } = object;
    metadata.managed_fields = None;
    put(&mut data, &["metadata"], serde_json::to_value(metadata).unwrap_or_default());
    data
}
