//! A kubeconfig that can travel to the driving daemon.

use std::{fs, path::Path};

use data_encoding::BASE64;
use kube::config::Kubeconfig;
use serde_json::{Map, Value, json};

use crate::base::json::{at, text_at};

/// All that the daemon takes. Other keys would have it read its own files, or run a program.
const CLUSTER_KEYS: [&str; 4] = ["server", "certificate-authority-data", "tls-server-name", "insecure-skip-tls-verify"];
const USER_KEYS: [&str; 7] =
    ["token", "client-certificate-data", "client-key-data", "username", "password", "as", "as-groups"];

fn entry(config: &Value, kind: &str, name: Option<&str>) -> Option<Map<String, Value>> {
    let found =
        at(config, &[&format!("{kind}s")]).as_array()?.iter().find(|entry| text_at(entry, &["name"]) == name)?;
    at(found, &[kind]).as_object().cloned()
}

fn inline(fields: &mut Map<String, Value>, file: &str, key: &str, encode: fn(&[u8]) -> String) -> Result<(), String> {
    if let Some(Value::String(path)) = fields.remove(file).filter(|_| !fields.contains_key(key)) {
        let bytes = fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
        fields.insert(key.into(), encode(&bytes).into());
    }
    Ok(())
}

/// One context of the file, or of the default kubeconfig, with the files that it names written in.
pub(crate) fn flattened(path: Option<&Path>, context: Option<&str>) -> Result<String, String> {
    // Its errors may quote the file.
    let config = path
        .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
        .map_err(|_| "its kubeconfig is missing or cannot be read")?;
    let config = serde_json::to_value(config).unwrap_or_default();
    let chosen = entry(&config, "context", context.or(text_at(&config, &["current-context"])))
        .ok_or("its kubeconfig has no such context")?;
    let part = |kind: &str| entry(&config, kind, chosen.get(kind).and_then(Value::as_str));
    let (mut cluster, mut user) =
        (part("cluster").ok_or("its context has no cluster")?, part("user").unwrap_or_default());
    inline(&mut cluster, "certificate-authority", "certificate-authority-data", |bytes| BASE64.encode(bytes))?;
    inline(&mut user, "client-certificate", "client-certificate-data", |bytes| BASE64.encode(bytes))?;
    inline(&mut user, "client-key", "client-key-data", |bytes| BASE64.encode(bytes))?;
    inline(&mut user, "tokenFile", "token", |bytes| String::from_utf8_lossy(bytes).trim().into())?;
    for fields in [&mut cluster, &mut user] {
        fields.retain(|key, value| !value.is_null() && !["extensions", "disable-compression"].contains(&key.as_str()));
    }
    let config = json!({
        "current-context": "fleet",
        "contexts": [{"name": "fleet", "context": {"cluster": "fleet", "user": "fleet"}}],
        "clusters": [{"name": "fleet", "cluster": cluster}],
        "users": [{"name": "fleet", "user": user}],
    });
    Ok(config.to_string())
}

/// The API server's address.
pub(crate) fn server(flattened: &str) -> Option<String> {
    serde_json::from_str::<Value>(flattened).ok()?.pointer("/clusters/0/cluster/server")?.as_str().map(Into::into)
}

/// The error says why a daemon may not use it.
pub(crate) fn check(text: &str) -> Result<(), String> {
    // Read as the client will read it, so that no other spelling of a key slips by.
    let config = Kubeconfig::from_yaml(text)
        .ok()
        .filter(|config| !config.clusters.is_empty())
        .ok_or("kube:NAMESPACE needs a kubeconfig")?;
    let config = serde_json::to_value(config).unwrap_or_default();
    let foreign = |kind: &str, known: &[&str]| {
        let mut fields = at(&config, &[&format!("{kind}s")])
            .as_array()?
            .iter()
            .filter_map(|entry| at(entry, &[kind]).as_object())
            .flatten();
        fields.find(|(key, value)| !value.is_null() && !known.contains(&key.as_str())).map(|(key, _)| key.clone())
    };
    foreign("cluster", &CLUSTER_KEYS).or_else(|| foreign("user", &USER_KEYS)).map_or(Ok(()), |key| {
        Err(format!(
            "its kubeconfig has `{key}`, which the driving daemon cannot use; give it one with a token or a certificate"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_written_in_and_a_program_or_a_file_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let text = "{current-context: a, contexts: [{name: a, context: {cluster: c, user: file}}, {name: b, context: {cluster: c, user: program}}],
            clusters: [{name: c, cluster: {server: 'https://c.example'}}],
            users: [{name: file, user: {tokenFile: token}}, {name: program, user: {exec: {command: login}}}]}";
        let path = directory.path().join("config");
        fs::write(&path, text).and_then(|()| fs::write(directory.path().join("token"), "secret\n")).unwrap();
        let [plain, program] = [None, Some("b")].map(|context| flattened(Some(&path), context).unwrap());
        assert_eq!(
            (check(&plain), plain.contains(r#""token":"secret""#), server(&plain).as_deref()),
            (Ok(()), true, Some("https://c.example"))
        );
        assert!(check(&program).unwrap_err().contains("`exec`") && check(text).unwrap_err().contains("`tokenFile`"));
        assert_eq!(flattened(Some(&path), Some("z")), Err("its kubeconfig has no such context".into()));
    }
}
