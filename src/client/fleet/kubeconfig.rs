//! Makes a kubeconfig that can be sent to a fleet's driving daemon, and checks one that was sent.

use std::{fs, io, path::Path};

use data_encoding::BASE64;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The only keys of a cluster that the daemon takes. Others would have it read its own files, or run a program.
const CLUSTER_KEYS: [&str; 4] = ["server", "certificate-authority-data", "tls-server-name", "insecure-skip-tls-verify"];
/// The only keys of a user that the daemon takes, for the same reason.
const USER_KEYS: [&str; 7] =
    ["token", "client-certificate-data", "client-key-data", "username", "password", "as", "as-groups"];

/// Why a location's kubeconfig cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LocationKubeconfigError {
    /// The cause is left out, because it may quote the file.
    #[error("its kubeconfig is missing or cannot be read")]
    Unreadable,
    #[error("its kubeconfig has no such context")]
    NoContext,
    #[error("its context has no cluster")]
    NoCluster,
    /// A certificate, key or token file that the kubeconfig names cannot be read.
    #[error("cannot read {path}: {source}")]
    UnreadableCredential { path: String, source: io::Error },
    #[error("kube:NAMESPACE needs a kubeconfig")]
    NotGiven,
    #[error(
        "its kubeconfig has `{key}`, which the driving daemon cannot use; give it one with a token or a certificate"
    )]
    ForbiddenKey { key: String },
}

/// Returns one context of a kubeconfig as JSON, with the contents of the files that it names written in.
///
/// `path` defaults to the user's kubeconfig, and `context` to its current context.
pub(crate) fn flattened(path: Option<&Path>, context: Option<&str>) -> Result<String, LocationKubeconfigError> {
    let config = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let config = config.map_err(|_| LocationKubeconfigError::Unreadable)?;

    let context_name = context.or(config.current_context.as_deref());
    let context = config.contexts.iter().find(|named| Some(named.name.as_str()) == context_name);
    let context = context.and_then(|named| named.context.as_ref()).ok_or(LocationKubeconfigError::NoContext)?;
    let cluster = config.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.clone()).ok_or(LocationKubeconfigError::NoCluster)?;
    let user = config.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    let user = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();

    let cluster = flatten_cluster(cluster)?;
    let user = flatten_user(user)?;
    let config = json!({
        "current-context": "fleet",
        "contexts": [{"name": "fleet", "context": {"cluster": "fleet", "user": "fleet"}}],
        "clusters": [{"name": "fleet", "cluster": cluster}],
        "users": [{"name": "fleet", "user": user}],
    });
    Ok(config.to_string())
}

/// Writes in the authority's file, and drops the keys that make no difference to a connection.
fn flatten_cluster(mut cluster: Cluster) -> Result<Cluster, LocationKubeconfigError> {
    inline(cluster.certificate_authority.take(), &mut cluster.certificate_authority_data, base64)?;
    cluster.extensions = None;
    cluster.disable_compression = None;
    cluster.other.retain(|_, value| !value.is_null());
    Ok(cluster)
}

/// Writes in the certificate, key and token files, and drops the keys that make no difference to a connection.
fn flatten_user(mut user: AuthInfo) -> Result<AuthInfo, LocationKubeconfigError> {
    inline(user.client_certificate.take(), &mut user.client_certificate_data, base64)?;
    inline(user.client_key.take(), &mut user.client_key_data, base64)?;
    inline(user.token_file.take(), &mut user.token, trimmed_text)?;
    user.extensions = None;
    user.other.retain(|key, value| !value.is_null() && key != "disable-compression");
    Ok(user)
}

/// Fills `data` from the file at `path`, unless it is filled already.
fn inline<T: From<String>>(
    path: Option<String>,
    data: &mut Option<T>,
    encode: fn(&[u8]) -> String,
) -> Result<(), LocationKubeconfigError> {
    if let Some(path) = path
        && data.is_none()
    {
        let bytes = fs::read(&path).map_err(|source| LocationKubeconfigError::UnreadableCredential { path, source })?;
        *data = Some(encode(&bytes).into());
    }
    Ok(())
}

fn base64(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

fn trimmed_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().into()
}

/// The API server's address in a kubeconfig that [`flattened`] made.
pub(crate) fn server(flattened: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Flattened {
        clusters: [NamedServer; 1],
    }
    #[derive(Deserialize)]
    struct NamedServer {
        cluster: ServerAddress,
    }
    #[derive(Deserialize)]
    struct ServerAddress {
        server: String,
    }

    let Flattened { clusters: [only] } = serde_json::from_str(flattened).ok()?;
    Some(only.cluster.server)
}

/// Checks that a daemon may use the kubeconfig in `text`: it names no file and no program.
pub(crate) fn check(text: &str) -> Result<(), LocationKubeconfigError> {
    // Read as the client will read it, so that no other spelling of a key slips by.
    let config = match Kubeconfig::from_yaml(text) {
        Ok(config) if !config.clusters.is_empty() => config,
        _ => return Err(LocationKubeconfigError::NotGiven),
    };
    for named in &config.clusters {
        check_keys(&named.cluster, &CLUSTER_KEYS)?;
    }
    for named in &config.auth_infos {
        check_keys(&named.auth_info, &USER_KEYS)?;
    }
    Ok(())
}

/// Refuses a cluster or user that sets any key but the `allowed` ones.
///
/// It goes by the serialized keys, so that a field that `kube` adds later is refused until it is listed.
fn check_keys(section: &impl Serialize, allowed: &[&str]) -> Result<(), LocationKubeconfigError> {
    let Ok(Value::Object(fields)) = serde_json::to_value(section) else { return Ok(()) };
    match fields.into_iter().find(|(key, value)| !value.is_null() && !allowed.contains(&key.as_str())) {
        Some((key, _)) => Err(LocationKubeconfigError::ForbiddenKey { key }),
        None => Ok(()),
    }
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
        fs::write(&path, text).unwrap();
        fs::write(directory.path().join("token"), "secret\n").unwrap();

        let plain = flattened(Some(&path), None).unwrap();
        check(&plain).unwrap();
        assert!(plain.contains(r#""token":"secret""#));
        assert_eq!(server(&plain).as_deref(), Some("https://c.example"));

        let program = flattened(Some(&path), Some("b")).unwrap();
        assert!(check(&program).unwrap_err().to_string().contains("`exec`"));
        assert!(check(text).unwrap_err().to_string().contains("`tokenFile`"));
        assert_eq!(flattened(Some(&path), Some("z")).unwrap_err().to_string(), "its kubeconfig has no such context");
    }

    /// The text is stored in a release's record, where another spelling would count as a change.
    #[test]
    fn a_flattened_kubeconfig_has_sorted_keys_and_none_that_makes_no_difference() {
        let directory = tempfile::tempdir().unwrap();
        let text = "{current-context: a, contexts: [{name: a, context: {cluster: c, user: u}}],
            clusters: [{name: c, cluster: {server: 'https://c.example', certificate-authority: ca, disable-compression: true, extensions: [], unset: null}}],
            users: [{name: u, user: {token: given, tokenFile: missing, client-key: key, extensions: []}}]}";
        let path = directory.path().join("config");
        fs::write(&path, text).unwrap();
        fs::write(directory.path().join("ca"), "ca").unwrap();
        fs::write(directory.path().join("key"), "key").unwrap();

        let expected = concat!(
            r#"{"clusters":[{"cluster":{"certificate-authority-data":"Y2E=","server":"https://c.example"},"name":"fleet"}],"#,
            r#""contexts":[{"context":{"cluster":"fleet","user":"fleet"},"name":"fleet"}],"current-context":"fleet","#,
            r#""users":[{"name":"fleet","user":{"client-key-data":"a2V5","token":"given"}}]}"#,
        );
        assert_eq!(flattened(Some(&path), None).unwrap(), expected);
    }
}
