//! Fleet releases, each in a Secret. No watch covers them, as most daemons have none.

use data_encoding::BASE64;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{client::KubeError, handle::Cluster};
use crate::{
    base::{decode, identity::ObjectIdentity},
    record::{
        fleet::Release,
        format::{self, NewerFormat},
        versioned::Versioned,
    },
};

/// The label that holds a release's name. It is also the `type` of its Secret.
const RELEASE_LABEL: &str = "leasehold.dev/release";
/// The size of the largest release that is accepted. A Secret holds 1 MiB, and a record grows a little as its waves go
/// on.
pub(crate) const MAX_RELEASE_BYTES: usize = 900 << 10;

/// A stored release, or the reason why it cannot be read.
pub(crate) type StoredRelease = Result<Versioned<Release>, UnreadableRelease>;

/// Why the Secret of a release is left untouched.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UnreadableRelease {
    /// The parser's message is dropped, since it could quote a credential.
    #[error("the Secret {secret} is left untouched, as it is damaged; delete it, and submit the version again")]
    Damaged { secret: String },
    #[error("the Secret {secret} is left untouched, as {cause}")]
    Newer {
        secret: String,
        #[source]
        cause: NewerFormat,
    },
}

/// The `data` of a release's Secret.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReleaseData {
    /// The release as JSON, in base64.
    release: String,
}

/// The one field of a release that can be read in every format.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReleaseHeader {
    format: u32,
}

/// Reads a release from its Secret.
pub(super) fn read(secret: &Value) -> StoredRelease {
    let ObjectIdentity { name, resource_version, .. } = ObjectIdentity::read(secret);
    let damaged = || UnreadableRelease::Damaged { secret: name.clone() };
    let data: ReleaseData = decode::field(secret, "data").value;
    let bytes = BASE64.decode(data.release.as_bytes()).map_err(|_| damaged())?;
    let content: Value = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
    let header: ReleaseHeader = decode::whole(&content).value;
    format::check(header.format).map_err(|cause| UnreadableRelease::Newer { secret: name.clone(), cause })?;
    let spec = serde_json::from_value(content).map_err(|_| damaged())?;
    Ok(Versioned { resource_version, spec })
}

fn secret_name(release: &str) -> String {
    format!("fleet-{release}")
}

impl Cluster {
    /// Reads every release from the API server.
    pub async fn releases(&self) -> Result<Vec<StoredRelease>, KubeError> {
        Ok(self.client.list_all(&self.secrets(), RELEASE_LABEL).await?.iter().map(read).collect())
    }

    /// Reads one release from the API server. `name` must be a DNS label.
    pub async fn release(&self, name: &str) -> Result<Option<StoredRelease>, KubeError> {
        Ok(self.client.get(&self.secrets().join(&secret_name(name))).await?.as_ref().map(read))
    }

    /// Stores a release unless it has moved on from `version`, which is empty for a new one. Gives its new version.
    pub async fn store_release(&self, release: &Release, version: &str) -> Result<String, KubeError> {
        let name = secret_name(&release.name);
        let data = json!({"release": BASE64.encode(json!(release).to_string().as_bytes())});
        let stored = if version.is_empty() {
            let secret = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "type": RELEASE_LABEL,
                "metadata": {"name": name, "labels": {RELEASE_LABEL: release.name}},
                "data": data,
            });
            self.client.create(&self.secrets(), &secret).await?
        } else {
            self.client.patch_if_version(&self.secrets().join(&name), version, &[("/data", &data)]).await?
        };
        Ok(ObjectIdentity::read(&stored).resource_version)
    }
}
