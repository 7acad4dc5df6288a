//! The Secrets in the manifests namespace that hold the usage history, one for each block.
//!
//! They are in no watch, so that a replica that is never asked for advice never holds them.

use data_encoding::BASE64;
use serde_json::json;

use crate::{
    base::json::text_at,
    builder::object::Kind,
    cluster::{
        Cluster,
        client::{ApiPath, KubeError, ResourceType},
    },
    usage::schedule::Schedule,
};

const LABEL: &str = "leasehold.dev/usage";
const KEY: &str = "block";

fn name(block: i64) -> String {
    format!("leasehold-usage-{}", Schedule::place_of(block))
}

fn path(cluster: &Cluster, block: i64) -> ApiPath {
    ResourceType::from(Kind::Secret).collection(Some(&cluster.manifest_namespace)).join(&name(block))
}

/// What is stored in the place of the block with this number. It may still be an older block.
pub(crate) async fn read(cluster: &Cluster, block: i64) -> Result<Option<Box<[u8]>>, KubeError> {
    let Some(secret) = cluster.client.get(&path(cluster, block)).await? else { return Ok(None) };
    let encoded = text_at(&secret, &["data", KEY]).unwrap_or_default();
    Ok(Some(BASE64.decode(encoded.as_bytes()).unwrap_or_default().into()))
}

/// Stores a `packed` block in the place of the block with this number.
pub(crate) async fn write(cluster: &Cluster, block: i64, packed: &[u8]) -> Result<(), KubeError> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name(block), "labels": {LABEL: "true"}},
        "data": {KEY: BASE64.encode(packed)},
    });
    cluster.client.apply(&path(cluster, block), &secret).await.map(drop)
}
