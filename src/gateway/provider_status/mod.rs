//! The provider's public status, in the shapes of REST and of gRPC.

pub(super) mod hardware;
mod json;
mod overview;
mod wire;

use std::sync::Arc;

use axum::body::Bytes;
use hardware::ReportedHardware;
use jiff::Timestamp;
use overview::{ProviderOverview, ResourceSum};
use prost::Message;

use super::error::GatewayError;
use crate::{chain::wire::akash::provider::v1::Status, daemon::reader::Reader};

/// The provider's status at one moment, ready to be sent.
pub(super) struct ProviderStatus {
    /// The body of the REST reply.
    pub json: Bytes,
    /// The gRPC reply.
    pub wire: Status,
    /// The gRPC reply without its time, encoded, by which a stream tells whether anything has changed.
    pub content: Bytes,
}

impl ProviderStatus {
    /// Makes the status from the index, off the async threads.
    pub async fn read(reader: &Reader, hardware: Arc<ReportedHardware>) -> Result<Self, GatewayError> {
        reader.wait_until_synced().await?;
        let (inventory, reservations) = reader.inventory(false).await?;
        let status = reader.compute(move |reader, settings| {
            let pending =
                reservations.iter().map(|reserved| ResourceSum::leased_by(&reserved.demand.services)).collect();
            let overview = ProviderOverview::new(reader.index(), &inventory, &hardware, pending);
            let timeless = wire::status(&overview, settings);
            let timestamp = Some(prost_types::Timestamp { seconds: Timestamp::now().as_second(), nanos: 0 });
            Ok(Self {
                json: format!("{}\n", json::status(&overview, settings)).into(),
                content: timeless.encode_to_vec().into(),
                wire: Status { timestamp, ..timeless },
            })
        });
        Ok(status.await?)
    }
}
