//! The token by which the replicas of one daemon know each other.

use std::time::Duration;

use data_encoding::BASE64;
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    base::request_id::new_request_id,
    builder::object::Kind,
    cluster::{
        Cluster,
        client::{ApiPath, KubeError, ResourceType},
    },
};

pub(super) const SECRET: &str = "leasehold-peers";
/// A wrong token makes the leader read the Secret again, but no more often than this.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);

/// The token in its Secret, with a copy in memory.
pub(super) struct PeerToken {
    cluster: Cluster,
    cached: Mutex<Option<CachedToken>>,
}

struct CachedToken {
    /// Empty if the Secret could not be read.
    token: String,
    read_at: Instant,
}

impl CachedToken {
    fn new(token: String) -> Self {
        Self { token, read_at: Instant::now() }
    }

    fn matches(&self, given: &[u8]) -> bool {
        !self.token.is_empty() && bool::from(self.token.as_bytes().ct_eq(given))
    }
}

impl PeerToken {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, cached: Mutex::default() }
    }

    /// The token for a follower to send. It is made if there is none yet.
    pub async fn get_or_create(&self) -> Result<String, KubeError> {
        let mut cached = self.cached.lock().await;
        if let Some(known) = &*cached {
            return Ok(known.token.clone());
        }
        let token = match self.read().await? {
            Some(token) => token,
            None => self.create().await?,
        };
        *cached = Some(CachedToken::new(token.clone()));
        Ok(token)
    }

    /// Drops the copy in memory, after the leader has refused it.
    pub async fn forget(&self) {
        *self.cached.lock().await = None;
    }

    /// Whether `given` is the token.
    pub async fn matches(&self, given: &[u8]) -> bool {
        let mut cached = self.cached.lock().await;
        let is_stale =
            cached.as_ref().is_none_or(|known| !known.matches(given) && known.read_at.elapsed() >= REFRESH_PAUSE);
        if is_stale {
            *cached = Some(CachedToken::new(self.read().await.ok().flatten().unwrap_or_default()));
        }
        cached.as_ref().is_some_and(|known| known.matches(given))
    }

    fn secrets(&self) -> ApiPath {
        ResourceType::from(Kind::Secret).collection(Some(&self.cluster.manifest_namespace))
    }

    /// The token as the Secret has it, which is in base64.
    async fn read(&self) -> Result<Option<String>, KubeError> {
        let secret = self.cluster.client.get(&self.secrets().join(SECRET)).await?;
        Ok(secret.and_then(|secret| Some(crate::base::json::text_at(&secret, &["data", "token"])?.into())))
    }

    async fn create(&self) -> Result<String, KubeError> {
        let token = BASE64.encode((new_request_id() + &new_request_id()).as_bytes());
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "data": {"token": token}});
        self.cluster.client.create(&self.secrets(), &secret).await?;
        Ok(token)
    }
}
