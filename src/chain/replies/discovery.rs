//! The reply to `discovery/v1/info`: the versions of the API that a node serves.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::values::{Items, read};

#[derive(Deserialize)]
struct InfoReply {
    info: InfoJson,
}

#[derive(Deserialize)]
struct InfoJson {
    supported_versions: Items<ApiJson>,
}

#[derive(Deserialize)]
struct ApiJson {
    modules: Items<ModuleJson>,
}

#[derive(Deserialize)]
struct ModuleJson {
    module: String,
    version: String,
}

/// Reads the versions of each module, by its name.
pub(in crate::chain) fn module_versions(reply: &Value) -> Option<BTreeMap<String, Vec<String>>> {
    let mut versions = BTreeMap::<String, Vec<String>>::new();
    let apis = read::<InfoReply>(reply)?.info.supported_versions.0;
    for ModuleJson { module, version } in apis.into_iter().flat_map(|api| api.modules.0) {
        let known = versions.entry(module).or_default();
        if !known.contains(&version) {
            known.push(version);
        }
    }
    Some(versions)
}
