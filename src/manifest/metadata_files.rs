//! A policy's `files`: what a pod wants of the metadata service on its disk, and the templates that are filled from it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DEFAULT_PATH: &str = "/var/run/akash";
/// The longest audience of an identity token. AWS takes no longer one.
pub(crate) const MAX_AUDIENCE_BYTES: usize = 255;
/// The routes under `/v1` that each have a file, whose name is the route's with `.json`.
pub(crate) const DOCUMENTS: [&str; 7] = ["self", "lease", "peers", "ranks", "notices", "provider", "deployment"];
/// The file with the reply of `/v1/env`.
pub(crate) const ENV_FILE: &str = "env";
/// The file with the identity token.
pub(crate) const IDENTITY_FILE: &str = "identity.jwt";
/// The variable that gives the sidecar its [`MetadataFiles`], as JSON.
pub(crate) const FILES_VARIABLE: &str = "LEASEHOLD_FILES";

/// Mounts the metadata service's documents as files, and keeps them current.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct MetadataFiles {
    /// The directory; /var/run/akash by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The container does not start before its peers are there, or are ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Until>,
    /// The services whose pods are its peers, with commas between them; by default its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// The file identity.jwt has an identity token for this audience.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
    /// More files, by name. In each text, `$(AKASH_…)` is a variable of /v1/env, and `$(peers:TEXT)` is TEXT for each
    /// peer, with its `{pod}`, `{dns}`, `{ip}` and `{rank}`, joined by commas.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub templates: BTreeMap<String, String>,
}

/// What a pod waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Until {
    /// Every rank has a pod with an address.
    All,
    /// Every rank has a pod that is ready.
    Ready,
}

impl MetadataFiles {
    /// The directory that the files are mounted at.
    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(DEFAULT_PATH)
    }

    /// The services that `service` names.
    pub fn services(&self) -> impl Iterator<Item = &str> {
        self.service.iter().flat_map(|list| list.split(','))
    }

    /// Whether a template may not be called `name`, as another file is.
    pub fn is_taken(name: &str) -> bool {
        [ENV_FILE, IDENTITY_FILE].contains(&name)
            || name.strip_suffix(".json").is_some_and(|route| DOCUMENTS.contains(&route))
    }
}

/// Whether `text` may be the audience of an identity token.
pub(crate) fn is_audience(text: &str) -> bool {
    (1..=MAX_AUDIENCE_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// One part of a template.
#[derive(Debug, PartialEq)]
pub(crate) enum Piece<'a> {
    Text(&'a str),
    /// A variable of `/v1/env`, by its whole name.
    Variable(&'a str),
    /// A text that is repeated for each peer.
    EachPeer(&'a str),
}

/// Splits a template. Any other `$(…)` is text, since a configuration file may have its own use for that.
pub(crate) fn pieces(template: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut parts = template.split("$(");
    pieces.extend(parts.next().map(Piece::Text));
    for part in parts {
        let (inside, after) = part.split_once(')').unwrap_or_default();
        match inside.strip_prefix("peers:") {
            Some(text) => pieces.extend([Piece::EachPeer(text), Piece::Text(after)]),
            None if inside.starts_with("AKASH_") => pieces.extend([Piece::Variable(inside), Piece::Text(after)]),
            None => pieces.extend([Piece::Text("$("), Piece::Text(part)]),
        }
    }
    pieces
}

/// The variables of `/v1/env`, without the one that each forwarded port has.
pub(crate) const VARIABLES: [&str; 14] = [
    "AKASH_SERVICE",
    "AKASH_RANK",
    "AKASH_WORLD_SIZE",
    "AKASH_FIRST_PEER",
    "AKASH_FIRST_PEER_IP",
    "AKASH_PUBLIC_HOST",
    "AKASH_PUBLIC_URL",
    "AKASH_FORWARDED_HOST",
    "AKASH_LEASED_IP",
    "AKASH_PEERS",
    "AKASH_POD",
    "AKASH_POD_IP",
    "AKASH_POD_DNS",
    "AKASH_CANARY",
];

/// The name of the variable that has the public number of a container's forwarded `port`.
pub(crate) fn forwarded_port_variable(port: u32, protocol: &str) -> String {
    format!("AKASH_FORWARDED_PORT_{port}_{protocol}")
}
