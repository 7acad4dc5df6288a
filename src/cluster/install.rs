//! Makes sure that the CRDs and the manifests namespace exist.

use serde_json::{Value, json};

use super::{
    Cluster,
    client::{KubeError, ResourceType},
};
use crate::{
    base::json::{metadata, text_at},
    builder::object::Kind,
    record::crds::{self, SCHEMA, SCHEMA_ANNOTATION},
};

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
        !matches!(self, Self::Api(error) if !matches!(error.code(), Some(401 | 403)))
    }
}

fn unless_forbidden(reply: Result<Value, KubeError>, forbidden: InstallError) -> Result<(), InstallError> {
    match reply {
        Err(error) if error.code() == Some(403) => Err(forbidden),
        // Another replica was first.
        Err(error) if error.code() != Some(409) => Err(error.into()),
        _ => Ok(()),
    }
}

impl Cluster {
    /// Writes only what is missing. Akash's CRDs are never changed, as the Go provider's may be newer.
    pub async fn install(&self) -> Result<(), InstallError> {
        futures::future::try_join_all(crds::crds().iter().map(|crd| self.install_crd(crd))).await?;
        let (namespaces, name) = (ResourceType::from(Kind::Namespace).of(None), &*self.manifest_namespace);
        if self.client.get(&namespaces.join(name)).await?.is_none() {
            tracing::info!(namespace = name, "creating the manifests namespace");
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            unless_forbidden(
                self.client.create(&namespaces, &namespace).await,
                InstallError::NamespaceForbidden(name.into()),
            )?;
        }
        Ok(())
    }

    async fn install_crd(&self, crd: &Value) -> Result<(), InstallError> {
        let name = metadata(crd, "name");
        let path = ResourceType::CRD.of(None).join(&name);
        let schema = |crd: &Value| {
            text_at(crd, &["metadata", "annotations", SCHEMA_ANNOTATION]).and_then(|n| n.parse::<u32>().ok())
        };
        let is_current = match self.client.get(&path).await {
            Ok(found) => found.is_some_and(|found| schema(crd).is_none() || schema(&found) >= Some(SCHEMA)),
            Err(error) if error.code() == Some(403) => self.is_served(crd).await?,
            Err(error) => return Err(error.into()),
        };
        if is_current {
            return Ok(());
        }
        tracing::info!(crd = name, "installing a CRD");
        unless_forbidden(self.client.apply(&path, crd).await, InstallError::CrdForbidden(name))
    }

    /// Any account may read discovery.
    async fn is_served(&self, crd: &Value) -> Result<bool, KubeError> {
        let text = |path: &[&str]| text_at(crd, path).unwrap_or_default();
        let group = format!("{}/{}", text(&["spec", "group"]), text(&["spec", "versions", "0", "name"]));
        let served = self.client.get(&crate::cluster::client::Path::discovery(&group)).await?.unwrap_or_default();
        let mut resources = crate::base::json::items_at(&served, &["resources"]).iter();
        Ok(resources.any(|resource| text_at(resource, &["name"]) == Some(text(&["spec", "names", "plural"]))))
    }
}
