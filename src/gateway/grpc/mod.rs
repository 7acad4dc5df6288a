//! The gateway's gRPC API: Akash's `LeaseRPC` and `ProviderRPC`, and reflection.

mod attestation;
mod lease;
mod manifest;
mod manifest_forms;
mod provider;
mod reply;

use std::sync::Arc;

use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use lease::LeaseService;
use provider::ProviderService;
use tonic::{Status, body::Body, service::Routes};
use tonic_reflection::server as reflection;
use tower::Service;

use super::{
    body::read_body,
    caller::{BearerScheme, Purpose, TlsClient},
    error::GatewayError,
    state::Gateway,
};
use crate::{
    base::document::MAX_FILE_BYTES,
    chain::wire::akash::provider::{
        lease::v1::lease_rpc_server::{self, LeaseRpcServer},
        v1::provider_rpc_server::ProviderRpcServer,
    },
};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/akash.descriptors"));
/// The largest message of a call that needs no credentials.
const MAX_PUBLIC_REQUEST_BYTES: usize = 16 << 10;
/// The size of the prefix that gRPC puts before each message.
const FRAME_HEADER_BYTES: usize = 5;

/// Answers the calls that arrive on the gRPC port.
#[derive(Clone)]
pub(super) struct GrpcApi {
    gateway: Arc<Gateway>,
    routes: Routes,
}

impl GrpcApi {
    pub fn new(gateway: Arc<Gateway>) -> Result<Self, reflection::Error> {
        let reflection = || reflection::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        let lease = LeaseRpcServer::new(LeaseService(gateway.clone()));
        let provider = ProviderRpcServer::new(ProviderService(gateway.clone()));
        let routes = Routes::new(lease.max_decoding_message_size(MAX_FILE_BYTES))
            .add_service(provider.max_decoding_message_size(MAX_PUBLIC_REQUEST_BYTES))
            .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_PUBLIC_REQUEST_BYTES))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_PUBLIC_REQUEST_BYTES))
            .prepare();
        Ok(Self { gateway, routes })
    }

    /// Answers one call of `client`'s.
    pub async fn respond(mut self, request: Request<Incoming>, client: TlsClient) -> Response<Body> {
        let request = match self.admit(request, client).await {
            Ok(request) => request,
            Err(error) => return Status::from(error).into_http(),
        };
        let Ok(response) = self.routes.call(request).await;
        response
    }

    /// Authenticates a call before any of its body is read, and puts the caller and the client in its extensions.
    ///
    /// The body of a call about a lease is read only for a known caller, and then whole and within a deadline.
    async fn admit(&self, request: Request<Incoming>, client: TlsClient) -> Result<Request<Body>, GatewayError> {
        let (mut head, body) = request.into_parts();
        let purpose = if head.uri.path().ends_with("/SendManifest") { Purpose::Manifest } else { Purpose::Other };
        let caller = self.gateway.identify(&head.headers, &client, BearerScheme::Optional, purpose).await?;
        let body = if head.uri.path().contains(lease_rpc_server::SERVICE_NAME) {
            head.extensions.insert(caller.ok_or(GatewayError::Unauthorized)?);
            let bytes = read_body(axum::body::Body::new(body)).await?;
            if purpose == Purpose::Manifest {
                manifest::check_outline(bytes.get(FRAME_HEADER_BYTES..).unwrap_or_default())?;
            }
            Body::new(Full::new(bytes))
        } else {
            Body::new(body)
        };
        head.extensions.insert(client);
        Ok(Request::from_parts(head, body))
    }
}
