//! Fleet releases, each in a Secret. No watch covers them, as most daemons have none.

use super::{client::KubeError, handle::Cluster};
use crate::{
    base::{identity::ObjectIdentity, json::at},
    record::fleet::{RELEASE_SECRET_TYPE, Release, StoredRelease},
};

/// The size of the largest release that is accepted. A Secret holds 1 MiB, and a record grows a little as its waves go
/// on.
pub(crate) const MAX_RELEASE_BYTES: usize = 900 << 10;

impl Cluster {
    /// Reads every release from the API server.
    pub async fn releases(&self) -> Result<Vec<StoredRelease>, KubeError> {
        Ok(self.client.list_all(&self.secrets(), RELEASE_SECRET_TYPE).await?.iter().map(Release::read).collect())
    }

    /// Reads one release from the API server. `name` must be a DNS label.
    pub async fn release(&self, name: &str) -> Result<Option<StoredRelease>, KubeError> {
        Ok(self.client.get(&self.secrets().join(&Release::secret_name(name))).await?.as_ref().map(Release::read))
    }

    /// Stores a release unless it has moved on from `version`, which is empty for a new one. Gives its new version.
    pub async fn store_release(&self, release: &Release, version: &str) -> Result<String, KubeError> {
        let secret = release.to_secret();
        let stored = if version.is_empty() {
            self.client.create(&self.secrets(), &secret).await?
        } else {
            let path = self.secrets().join(&Release::secret_name(&release.name));
            self.client.patch_if_version(&path, version, &[("/data", at(&secret, &["data"]))]).await?
        };
        Ok(ObjectIdentity::read(&stored).resource_version)
    }
}
