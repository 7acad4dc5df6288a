//! `leasehold backup` and `leasehold restore`. Both talk to the API server, and need no daemon.

mod report;
pub(super) mod restore;
mod restorer;
pub(super) mod save;

use std::sync::Arc;

use super::common::error::CliError;
use crate::{
    cluster::{Cluster, client::KubeClient, index::Index},
    settings::Settings,
};

/// Connects to the cluster that `settings` name. Its index starts empty.
async fn connect(settings: Settings) -> Result<Cluster, CliError> {
    let client = KubeClient::connect(&settings.daemon).await?;
    let manifest_namespace = settings.manifest_namespace.as_str().into();
    Ok(Cluster { client, index: Arc::new(Index::new(settings, |_| {})), manifest_namespace })
}
