//! `ProviderRPC`: the provider's public status.

use std::sync::Arc;

use axum::body::Bytes;
use futures::{Stream, stream};
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use super::reply::{GrpcResult, GrpcStream, streaming};
use crate::{
    chain::wire::akash::provider::v1::{self as wire, provider_rpc_server::ProviderRpc},
    gateway::{
        caller::TlsClient,
        error::GatewayError,
        state::{Gateway, STATUS_LIFETIME},
    },
};

/// Serves `ProviderRPC`, which needs no credentials.
pub(super) struct ProviderService(pub Arc<Gateway>);

#[tonic::async_trait]
impl ProviderRpc for ProviderService {
    type StreamStatusStream = GrpcStream<wire::Status>;

    async fn get_status(&self, _: Request<()>) -> GrpcResult<wire::Status> {
        Ok(Response::new(self.0.provider_status().await?.wire.clone()))
    }

    async fn stream_status(&self, request: Request<()>) -> GrpcResult<Self::StreamStatusStream> {
        let gateway = &self.0;
        let client: &TlsClient = request.extensions().get().ok_or_else(|| Status::internal("no connection"))?;
        let slots = gateway.take_status_stream_slots(&client.connection)?;
        let shutdown = gateway.reader.shutdown().clone().cancelled_owned();
        Ok(streaming(status_changes(gateway.clone()), slots, shutdown))
    }
}

/// Yields the provider's status, and then each status that differs from the last.
fn status_changes(gateway: Arc<Gateway>) -> impl Stream<Item = Result<wire::Status, GatewayError>> {
    stream::try_unfold((gateway, None::<Bytes>), |(gateway, last)| async move {
        loop {
            let status = gateway.provider_status().await?;
            if last.as_ref() != Some(&status.content) {
                return Ok(Some((status.wire.clone(), (gateway, Some(status.content.clone())))));
            }
            sleep(STATUS_LIFETIME).await;
        }
    })
}
