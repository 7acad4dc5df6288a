//! Tenants' certificates that the chain has shown as valid, kept in the cluster for the times when it is down.
//!
//! Each owner that has any has a Secret in the manifests namespace, which maps each fingerprint to the time at which
//! the chain last confirmed it. Any replica may write it, as each write is a patch of single entries.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use data_encoding::{BASE64, HEXLOWER};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use x509_parser::pem::parse_x509_pem;

use crate::{
    base::{decode, identity::ObjectIdentity, time::has_passed},
    builder::object::Kind,
    cluster::client::{ApiPath, KubeClient, KubeError, ResourceType},
    lease::Address,
};

const NAME_PREFIX: &str = "leasehold-certificates-";
const LABEL: &str = "leasehold.dev/known-certificates";
/// The longest that a confirmation goes without being stored again.
const MAX_RENEWAL_PERIOD: Duration = Duration::from_mins(30);

/// The SHA-256 of a certificate's DER, in hex.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Fingerprint(String);

impl Fingerprint {
    pub fn of_der(der: &[u8]) -> Self {
        Self(HEXLOWER.encode(&Sha256::digest(der)))
    }

    /// The fingerprints of certificates in PEM, as the chain has them. One that cannot be read has none.
    pub fn of_each_pem(certificates: &[Vec<u8>]) -> HashSet<Self> {
        let parsed = certificates.iter().filter_map(|pem| parse_x509_pem(pem).ok());
        parsed.map(|(_, pem)| Self::of_der(&pem.contents)).collect()
    }
}

/// When the chain last showed each of an owner's certificates as valid.
pub(crate) type Confirmations = BTreeMap<Fingerprint, Timestamp>;

/// Whether a confirmation from `confirmed_at` is old enough to be stored anew, given the `grace` that it buys.
pub(crate) fn is_worth_renewing(confirmed_at: Timestamp, grace: Duration, now: Timestamp) -> bool {
    has_passed(confirmed_at, MAX_RENEWAL_PERIOD.min(grace / 4), now)
}

/// The part of a Secret that has its entries.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SecretData {
    data: BTreeMap<String, String>,
}

/// The Secrets that hold the confirmations.
pub(crate) struct KnownCertificates {
    client: KubeClient,
    secrets: ApiPath,
}

impl KnownCertificates {
    pub fn new(client: KubeClient, manifest_namespace: &str) -> Self {
        Self { client, secrets: ResourceType::from(Kind::Secret).collection(Some(manifest_namespace)) }
    }

    fn path_of(&self, owner: &Address) -> ApiPath {
        self.secrets.join(&format!("{NAME_PREFIX}{owner}"))
    }

    /// What is stored for `owner`.
    pub async fn of(&self, owner: &Address) -> Result<Confirmations, KubeError> {
        Ok(self.client.get(&self.path_of(owner)).await?.as_ref().map(confirmations_in).unwrap_or_default())
    }

    /// The owners that have a Secret.
    pub async fn owners(&self) -> Result<Vec<Address>, KubeError> {
        let owner_of = |secret: &Value| ObjectIdentity::read(secret).name.strip_prefix(NAME_PREFIX)?.parse().ok();
        Ok(self.client.list_all(&self.secrets, LABEL).await?.iter().filter_map(owner_of).collect())
    }

    /// Gives each certificate in `changes` its new time, or removes it if it has none.
    pub async fn update(
        &self,
        owner: &Address,
        changes: BTreeMap<Fingerprint, Option<Timestamp>>,
    ) -> Result<(), KubeError> {
        let encode = |time: Timestamp| BASE64.encode(time.to_string().as_bytes());
        let data: Map<_, _> = changes.into_iter().map(|(key, time)| (key.0, time.map(encode).into())).collect();
        let patch = json!({"data": data});
        match self.client.merge_patch(&self.path_of(owner), &patch).await {
            Err(error) if error.code() == Some(404) => {}
            patched => return patched.map(drop),
        }
        let metadata = json!({"name": format!("{NAME_PREFIX}{owner}"), "labels": {LABEL: "true"}});
        let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        match self.client.create(&self.secrets, &empty).await {
            // With a conflict, another replica was first.
            Err(error) if error.code() != Some(409) => Err(error),
            _ => self.client.merge_patch(&self.path_of(owner), &patch).await.map(drop),
        }
    }

    /// Deletes what is stored for `owner`.
    pub async fn forget(&self, owner: &Address) -> Result<(), KubeError> {
        self.client.delete_with(&self.path_of(owner), &json!({})).await
    }
}

/// The entries of a Secret. One that cannot be read confirms nothing.
fn confirmations_in(secret: &Value) -> Confirmations {
    let read = |(fingerprint, encoded): (String, String)| {
        let time = String::from_utf8(BASE64.decode(encoded.as_bytes()).ok()?).ok()?.parse().ok()?;
        Some((Fingerprint(fingerprint), time))
    };
    decode::whole::<SecretData>(secret).value.data.into_iter().filter_map(read).collect()
}
