//! What the chain says of the provider itself, and of its own API. Only a node that is up to date is used.

use std::collections::BTreeMap;

use super::{
    error::ChainError,
    nodes::Chain,
    queries::{CERTIFICATES_PATH, certificates_query},
    replies::{discovery, market, provider},
};
use crate::{
    lease::Address,
    manifest::resources::Attribute,
    market::facts::ProviderProfile,
    provider::{certificate::ChainCertificate, record::ProviderRecord},
};

/// A module of the chain whose API the node serves in another version than the one that is used.
#[derive(Debug, PartialEq)]
pub(crate) struct VersionMismatch {
    pub module: &'static str,
    pub used: String,
    /// The versions that the node has. There are none if the module is gone.
    pub served: Vec<String>,
}

impl Chain {
    /// The provider's record, or `None` if it has not registered.
    pub async fn record(&self) -> Result<Option<ProviderRecord>, ChainError> {
        self.record_of(&self.provider).await
    }

    /// Any provider's record, or `None` if it has none.
    pub async fn record_of(&self, address: &Address) -> Result<Option<ProviderRecord>, ChainError> {
        self.get(&format!("/akash/provider/v1beta4/providers/{address}"), &[], provider::record).await
    }

    /// The attributes that each auditor has signed for the provider.
    pub async fn audits(&self) -> Result<BTreeMap<String, Vec<Attribute>>, ChainError> {
        let path = format!("/akash/audit/v1/audit/attributes/{}/list", self.provider);
        match self.get(&path, &[], provider::audits).await {
            // Akash plans to retire the module. Orders that name no auditor must still get bids then.
            Err(error) if error.is_unknown_api() => Ok(BTreeMap::new()),
            audits => Ok(audits?.unwrap_or_default()),
        }
    }

    /// The provider's record and audits, and the market's parameters.
    pub async fn profile(&self) -> Result<ProviderProfile, ChainError> {
        let (host, attributes) = self.record().await?.map(|record| (record.host_uri, record.attributes)).unzip();
        let audited = self.audits().await?;
        let parameters = self.get(&self.market_path("params"), &[], market::parameters).await?;
        Ok(ProviderProfile {
            host,
            attributes: attributes.unwrap_or_default(),
            audited,
            parameters: parameters.unwrap_or_default(),
        })
    }

    /// The provider's own certificates, revoked ones too: the newest hundred, or the one with this serial.
    pub async fn own_certificates(&self, serial: Option<&str>) -> Result<Vec<ChainCertificate>, ChainError> {
        let query = certificates_query(&self.provider, serial);
        Ok(self
            .get(CERTIFICATES_PATH, &query, |reply| provider::certificates(reply, serial))
            .await?
            .unwrap_or_default())
    }

    /// Compares the versions of the modules that are used with those that the node says it serves. A node that is too
    /// old to say has no mismatch.
    pub async fn version_mismatches(&self) -> Result<Vec<VersionMismatch>, ChainError> {
        let served = match self.get("/akash/discovery/v1/info", &[], discovery::module_versions).await {
            Err(error) if error.is_unknown_api() => None,
            served => served?,
        };
        let used = [
            ("market", self.settings.market_version.as_str()),
            ("deployment", self.settings.deployment_version.as_str()),
            ("provider", "v1beta4"),
            ("cert", "v1"),
            ("audit", "v1"),
            ("bme", "v1"),
        ];
        Ok(served.filter(|served| !served.is_empty()).map(|served| mismatches(&used, served)).unwrap_or_default())
    }
}

fn mismatches(used: &[(&'static str, &str)], mut served: BTreeMap<String, Vec<String>>) -> Vec<VersionMismatch> {
    let compared = used.iter().map(|(module, version)| VersionMismatch {
        module,
        used: (*version).into(),
        served: served.remove(*module).unwrap_or_default(),
    });
    compared.filter(|versions| !versions.served.contains(&versions.used)).collect()
}
