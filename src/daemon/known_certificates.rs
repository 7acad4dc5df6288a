//! Tenants' certificates that the chain has shown as valid, kept in the cluster for the times when it is down.
//!
//! Each owner that has any has a Secret in the manifests namespace, which maps each fingerprint to the time at which
//! the chain last confirmed it. Any replica may write it, as each write is a patch of single entries.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use data_encoding::HEXLOWER;
use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest, Sha256};
use x509_parser::pem::parse_x509_pem;

use crate::{
    base::{identity::ObjectIdentity, time::has_passed},
    builder::object::Kind,
    cluster::{
        client::{KubeClient, KubeError, ResourceType},
        text_secret::TextSecret,
    },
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

/// The Secrets that hold the confirmations.
pub(crate) struct KnownCertificates {
    client: KubeClient,
    namespace: String,
}

impl KnownCertificates {
    pub fn new(client: KubeClient, manifest_namespace: &str) -> Self {
        Self { client, namespace: manifest_namespace.into() }
    }

    fn secret_of(&self, owner: &Address) -> TextSecret {
        TextSecret::new(self.client.clone(), &self.namespace, format!("{NAME_PREFIX}{owner}"), LABEL)
    }

    /// What is stored for `owner`. An entry that cannot be read confirms nothing.
    pub async fn of(&self, owner: &Address) -> Result<Confirmations, KubeError> {
        let entries = self.secret_of(owner).read().await?.into_iter();
        Ok(entries.filter_map(|(fingerprint, time)| Some((Fingerprint(fingerprint), time.parse().ok()?))).collect())
    }

    /// The owners that have a Secret.
    pub async fn owners(&self) -> Result<Vec<Address>, KubeError> {
        let secrets = ResourceType::from(Kind::Secret).collection(Some(&self.namespace));
        let owner_of = |secret: &Value| ObjectIdentity::read(secret).name.strip_prefix(NAME_PREFIX)?.parse().ok();
        Ok(self.client.list_all(&secrets, LABEL).await?.iter().filter_map(owner_of).collect())
    }

    /// Gives each certificate in `changes` its new time, or removes it if it has none.
    pub async fn update(
        &self,
        owner: &Address,
        changes: BTreeMap<Fingerprint, Option<Timestamp>>,
    ) -> Result<(), KubeError> {
        let texts: Vec<_> = changes.into_iter().map(|(key, time)| (key.0, time.map(|time| time.to_string()))).collect();
        let entries: Vec<_> = texts.iter().map(|(key, time)| (key.as_str(), time.as_deref())).collect();
        self.secret_of(owner).update(&entries).await
    }

    /// Deletes what is stored for `owner`.
    pub async fn forget(&self, owner: &Address) -> Result<(), KubeError> {
        self.secret_of(owner).delete().await
    }
}
