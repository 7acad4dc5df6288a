//! Makes sure that the CRDs and the manifests namespace exist.

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    client::{KubeError, ResourceType},
    handle::Cluster,
};
use crate::{
    base::decode,
    builder::object::Kind,
    observed::metadata::Metadata,
    record::crds::{self, SCHEMA, SCHEMA_ANNOTATION},
};

/// Why the CRDs or the manifests namespace could not be installed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InstallError {
    #[error(
        "the CRD {0} is missing or out of date, and this account may not write it; have an administrator run `leasehold crds | kubectl apply --server-side -f -`"
    )]
    CrdForbidden(String),
    #[error(
        "the namespace {0} is missing, and this account may not create it; have an administrator run `kubectl create namespace {0}`"
    )]
    NamespaceForbidden(String),
    #[error(transparent)]
    Api(#[from] KubeError),
}

impl InstallError {
    /// Whether trying again is of no use until someone changes the account or the cluster.
    pub fn needs_an_administrator(&self) -> bool {
        match self {
            Self::CrdForbidden(_) | Self::NamespaceForbidden(_) => true,
            Self::Api(error) => matches!(error.code(), Some(401 | 403)),
        }
    }
}

/// Checks the reply to a write, with `forbidden` as the error for a 403.
fn check_write(reply: Result<Value, KubeError>, forbidden: InstallError) -> Result<(), InstallError> {
    match reply {
        Ok(_) => Ok(()),
        // Another replica was first.
        Err(error) if error.code() == Some(409) => Ok(()),
        Err(error) if error.code() == Some(403) => Err(forbidden),
        Err(error) => Err(error.into()),
    }
}

/// The number of a CRD's schema. Only our own CRDs have one.
fn schema_of(crd: &Value) -> Option<u32> {
    Metadata::read(crd).annotation(SCHEMA_ANNOTATION)?.parse().ok()
}

/// The parts of a `CustomResourceDefinitionSpec` that say where its resource is served.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdLocation {
    group: String,
    names: CrdNames,
    versions: Vec<CrdVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdNames {
    plural: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdVersion {
    name: String,
}

impl Cluster {
    /// Installs the CRDs and the manifests namespace, writing only what is missing or out of date. Akash's CRDs are
    /// never changed, as the Go provider's may be newer.
    pub async fn install(&self) -> Result<(), InstallError> {
        try_join_all(crds::crds().iter().map(|crd| self.install_crd(crd))).await?;
        let namespaces = ResourceType::from(Kind::Namespace).collection(None);
        let name = &*self.manifest_namespace;
        if self.client.get(&namespaces.join(name)).await?.is_some() {
            return Ok(());
        }
        tracing::info!(namespace = name, "creating the manifests namespace");
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let reply = self.client.create(&namespaces, &namespace).await;
        check_write(reply, InstallError::NamespaceForbidden(name.into()))
    }

    async fn install_crd(&self, crd: &Value) -> Result<(), InstallError> {
        let name = Metadata::read(crd).name;
        let path = ResourceType::CRD.collection(None).join(&name);
        let is_current = match self.client.get(&path).await {
            Ok(found) => found.is_some_and(|found| schema_of(crd).is_none() || schema_of(&found) >= Some(SCHEMA)),
            Err(error) if error.code() == Some(403) => self.is_served(crd).await?,
            Err(error) => return Err(error.into()),
        };
        if is_current {
            return Ok(());
        }
        tracing::info!(crd = name, "installing a CRD");
        let reply = self.client.apply(&path, crd).await;
        check_write(reply, InstallError::CrdForbidden(name))
    }

    /// Whether a CRD's resource is served. It asks discovery, which even an account that may not read CRDs can do.
    async fn is_served(&self, crd: &Value) -> Result<bool, KubeError> {
        let CrdLocation { group, names, versions } = decode::spec(crd).value;
        let version = versions.first().map_or("", |version| &version.name);
        self.client.serves(&format!("{group}/{version}"), &names.plural).await
    }
}
