//! The provider's public status, in the shapes of REST and of gRPC.

mod json;
mod overview;
mod wire;

use axum::body::Bytes;
use overview::{ProviderOverview, ResourceSum};

use super::error::GatewayError;
use crate::{chain::wire::akash::provider::v1::Status, daemon::reader::Reader};

/// The provider's status at one moment, ready to be sent.
pub(super) struct ProviderStatus {
    /// The body of the REST reply.
    pub json: Bytes,
    /// The gRPC reply.
    pub wire: Status,
}

impl ProviderStatus {
    /// Makes the status from the index, off the async threads.
    pub async fn read(reader: &Reader) -> Result<Self, GatewayError> {
        reader.wait_until_synced().await?;
        let (inventory, reservations) = reader.inventory(false).await?;
        let status = reader.compute(move |reader, settings| {
            let pending =
                reservations.iter().map(|reserved| ResourceSum::leased_by(&reserved.demand.services)).collect();
            let overview = ProviderOverview::new(reader.index(), &inventory, pending);
            Ok(Self {
                json: format!("{}\n", json::status(&overview, settings)).into(),
                wire: wire::status(&overview, reader.index(), settings),
            })
        });
        Ok(status.await?)
    }
}
