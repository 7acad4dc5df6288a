//! Fleet releases, each in a Secret. No watch covers them, as most daemons have none.

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::{Cluster, client::KubeError};
use crate::{
    base::json::{metadata, number_at, text_at},
    record::{fleet::Release, format, versioned::Versioned},
};

const LABEL: &str = "leasehold.dev/release";
/// A Secret holds 1 MiB, and a record grows a little as its waves go on.
pub(crate) const MAX_RELEASE_BYTES: usize = 900 << 10;

/// The error says why it cannot be read.
pub(crate) type StoredRelease = Result<Versioned<Release>, String>;

pub(super) fn read(secret: &Value) -> StoredRelease {
    // A parser's message could quote a credential.
    let damaged = || "it is damaged; delete it, and submit the version again".to_owned();
    let bytes = text_at(secret, &["data", "release"]).and_then(|text| BASE64.decode(text.as_bytes()).ok());
    let content = bytes.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok()).ok_or_else(damaged);
    let spec = content.and_then(|content| {
        format::check(number_at(&content, &["format"]))?;
        serde_json::from_value(content).map_err(|_| damaged())
    });
    let spec =
        spec.map_err(|cause| format!("the Secret {} is left untouched, as {cause}", metadata(secret, "name")))?;
    Ok(Versioned { resource_version: metadata(secret, "resourceVersion"), spec })
}

fn secret_name(release: &str) -> String {
    format!("fleet-{release}")
}

impl Cluster {
    pub async fn releases(&self) -> Result<Vec<StoredRelease>, KubeError> {
        Ok(self.client.list_all(&self.secrets(), LABEL).await?.iter().map(read).collect())
    }

    /// `name` must be a label.
    pub async fn release(&self, name: &str) -> Result<Option<StoredRelease>, KubeError> {
        Ok(self.client.get(&self.secrets().join(&secret_name(name))).await?.as_ref().map(read))
    }

    /// Unless it has moved on from `version`, which is empty for a new one. Gives its new version.
    pub async fn store_release(&self, release: &Release, version: &str) -> Result<String, KubeError> {
        let (name, data) =
            (secret_name(&release.name), json!({"release": BASE64.encode(json!(release).to_string().as_bytes())}));
        let stored = if version.is_empty() {
            let own = json!({"name": name, "labels": {LABEL: release.name}});
            self.client
                .create(
                    &self.secrets(),
                    &json!({"apiVersion": "v1", "kind": "Secret", "type": LABEL, "metadata": own, "data": data}),
                )
                .await?
        } else {
            self.client.patch_if_version(&self.secrets().join(&name), version, &[("/data", &data)]).await?
        };
        Ok(metadata(&stored, "resourceVersion"))
    }
}
