//! A blocking client of the metadata service, and the tokens that pods show it.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

use super::{
    cluster::{SHARED, name_of, uid_of},
    connect,
    daemon::Daemon,
    process::{cluster_script, run},
    unique,
};

/// The node's own address, in the network namespace that the tests run in.
pub const HOST: &str = "10.200.0.1";
/// The audience of the tokens that the metadata service accepts.
pub const AUDIENCE: &str = "leasehold.dev/metadata";
/// The start of a shell line with which a pod calls the metadata service. Append the path.
pub const ASK: &str = "wget -qO- --header \"Authorization: Bearer $(cat $AKASH_PROVIDER_METADATA_TOKEN_FILE)\" $AKASH_PROVIDER_METADATA_URL";

/// The flags of a daemon that serves metadata, behind a Service of its own.
pub fn metadata_flags() -> String {
    format!("--pod-metadata-url http://meta-{}.akash-services.svc:8443 --metadata-listen {HOST}:0", unique())
}

/// Has the API server issue a token that is bound to `pod`.
pub fn token(pod: &Value, audience: &str) -> String {
    let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": uid_of(pod)});
    let path =
        format!("/api/v1/namespaces/{}/serviceaccounts/default/token", pod["metadata"]["namespace"].as_str().unwrap());
    let reply = SHARED.send(
        "POST",
        &path,
        "application/json",
        &json!({"spec": {"audiences": [audience], "boundObjectRef": bound}}),
    );
    reply.unwrap()["status"]["token"].as_str().unwrap().into()
}

/// A request that has been sent, and whose reply has not been read.
pub struct Pending(TcpStream);

/// A reply of the metadata service.
pub struct Reply {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: String,
}

/// Sends a request such as `GET /v1/lease`. An empty `token` sends none, and each of `headers` ends in CRLF.
pub fn send(daemon: &Daemon, line: &str, token: &str, headers: &str) -> Pending {
    let mut connection = connect(daemon.address_of("metadata-listen"));
    let bearer = if token.is_empty() { String::new() } else { format!("Authorization: Bearer {token}\r\n") };
    write!(connection, "{line} HTTP/1.0\r\n{bearer}{headers}\r\n").unwrap();
    Pending(connection)
}

impl Pending {
    pub fn reply(mut self) -> Reply {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Reply { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.into() }
    }
}

/// Gets a path, and waits for the reply.
pub fn get(daemon: &Daemon, path: &str, token: &str) -> Reply {
    send(daemon, &format!("GET {path}"), token, "").reply()
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{}", self.body))
    }

    /// The header that sends this reply's ETag back.
    pub fn if_none_match(&self) -> String {
        format!("If-None-Match: {}\r\n", self.head.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap())
    }
}

/// Publishes the binary under test as an image for `metadata-sidecar-image`, and gives that image's name.
pub fn push_sidecar() -> String {
    let image = format!("leasehold:sidecar-{}", unique());
    run(cluster_script().args(["push-program", &image, env!("CARGO_BIN_EXE_leasehold")]), "").ok();
    image
}
