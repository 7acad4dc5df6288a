//! `ProviderRPC` and `LeaseRPC`.

use std::{collections::BTreeMap, sync::Arc};

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http_body_util::Full;
use hyper::body::Incoming;
use tonic::{Request, Response, Status, body::Body, service::Routes};

use super::{
    Gateway, Refusal,
    caller::{Caller, LeaseAccess, Peer, Sequence, Streams},
    grants::Scope,
    grpc_manifest, lease_status, provider_status,
    wire::akash::{
        market::v1::LeaseId as WireLeaseId,
        provider::{
            lease::v1::{
                self as lease,
                lease_rpc_server::{LeaseRpc, LeaseRpcServer},
            },
            v1::{
                self as provider,
                provider_rpc_server::{ProviderRpc, ProviderRpcServer},
            },
        },
    },
};
use crate::{base::document::MAX_FILE_BYTES, cluster::logs::LogOptions};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/akash.descriptors"));
const MAX_QUESTION_BYTES: usize = 16 << 10;
const FRAME_HEADER: usize = 5;
const LOG_TAIL: u32 = 1000;
/// Clients refuse a message of over 4 MiB.
const MAX_LOGS_BYTES: usize = 3 << 20;
/// The text travels in a header.
const MAX_ERROR: usize = 2000;

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

/// Who the server found the caller to be, before any of the request's body was read.
#[derive(Clone)]
struct Identity(Option<Caller>, Peer);

#[derive(Clone)]
struct Grpc(Arc<Gateway>);

pub(super) fn routes(gateway: Arc<Gateway>) -> Result<Routes, tonic_reflection::server::Error> {
    let reflection =
        || tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    let routes = Routes::new(LeaseRpcServer::new(Grpc(gateway.clone())).max_decoding_message_size(MAX_FILE_BYTES));
    let routes =
        routes.add_service(ProviderRpcServer::new(Grpc(gateway)).max_decoding_message_size(MAX_QUESTION_BYTES));
    let routes = routes.add_service(reflection().build_v1()?.max_decoding_message_size(MAX_QUESTION_BYTES));
    Ok(routes.add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_QUESTION_BYTES)).prepare())
}

/// A call about a lease is read only for a known caller, and then whole and in time.
pub(super) async fn admit(
    gateway: &Gateway,
    request: http::Request<Incoming>,
    peer: Peer,
) -> Result<http::Request<Body>, Refusal> {
    let (mut head, body) = request.into_parts();
    let caller = gateway.identify(&head.headers, &peer, true).await?;
    let body = if head.uri.path().contains(lease::lease_rpc_server::SERVICE_NAME) {
        caller.as_ref().ok_or(Refusal::Unauthorized)?;
        let bytes = crate::gateway::rest::body(body).await?;
        if head.uri.path().ends_with("/SendManifest") {
            grpc_manifest::check_outline(bytes.get(FRAME_HEADER..).unwrap_or_default())?;
        }
        Body::new(Full::new(bytes))
    } else {
        Body::new(body)
    };
    head.extensions.insert(Identity(caller, peer));
    Ok(http::Request::from_parts(head, body))
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let mut text = refusal.to_string();
        text.truncate(text.floor_char_boundary(MAX_ERROR));
        match refusal {
            Refusal::BadCredentials(_) | Refusal::Unauthenticated(_) | Refusal::Unauthorized => {
                Self::unauthenticated(text)
            }
            Refusal::BadRequest(_) | Refusal::Unprocessable(_) | Refusal::TooLarge => Self::invalid_argument(text),
            Refusal::NotFound(_) => Self::not_found(text),
            Refusal::Conflict(_) => Self::failed_precondition(text),
            Refusal::OverLimit(_) => Self::resource_exhausted(text),
            Refusal::NotImplemented => Self::unimplemented(text),
            Refusal::Unavailable(_) => Self::unavailable(text),
        }
    }
}

impl Grpc {
    /// The owner and provider in `id` may be left out, and must otherwise be the caller and us.
    fn caller<T>(&self, request: &Request<T>, id: Option<&WireLeaseId>) -> Result<(Option<Caller>, Sequence), Refusal> {
        let caller = request
            .extensions()
            .get::<Identity>()
            .and_then(|identity| identity.0.clone())
            .ok_or(Refusal::Unauthorized)?;
        let id = id.ok_or_else(|| Refusal::BadRequest("the request has no lease_id".into()))?;
        let is_own = ["", caller.owner.as_str()].contains(&id.owner.as_str())
            && ["", self.0.chain.provider.as_str()].contains(&id.provider.as_str());
        Ok((is_own.then_some(caller), (id.dseq, id.gseq, id.oseq)))
    }

    fn access<T>(
        &self,
        request: &Request<T>,
        id: Option<&WireLeaseId>,
        services: &[String],
        scope: Scope,
    ) -> Result<LeaseAccess, Refusal> {
        let (caller, sequence) = self.caller(request, id)?;
        self.0.access(caller, sequence, scope)?.narrowed(services.into())
    }

    /// Holds `places` until the stream ends.
    fn streaming<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T, Refusal>> + Send + 'static,
        caller: Option<Caller>,
        places: Streams,
    ) -> Response<Items<T>> {
        let gateway = self.0.clone();
        let dismissed = async move {
            match &caller {
                Some(caller) => gateway.until_revoked(caller).await,
                None => gateway.reader.shutdown().cancelled().await,
            }
            drop(places);
        };
        Response::new(items.err_into().take_until(dismissed).boxed())
    }
}

async fn statuses(gateway: &Gateway, access: &LeaseAccess) -> Result<lease::ServiceStatusResponse, Refusal> {
    let views = lease_status::services(
        &*gateway.observe(access).await?,
        &access.services,
        &gateway.reader.environment().settings,
    );
    Ok(lease::ServiceStatusResponse { services: views.into_iter().map(|view| view.wire).collect() })
}

#[tonic::async_trait]
impl LeaseRpc for Grpc {
    type StreamServiceStatusStream = Items<lease::ServiceStatusResponse>;
    type StreamServiceLogsStream = Items<lease::ServiceLogsResponse>;

    async fn send_manifest(&self, request: Request<lease::SendManifestRequest>) -> Reply<lease::SendManifestResponse> {
        let (caller, (dseq, ..)) = self.caller(&request, request.get_ref().lease_id.as_ref())?;
        let (caller, manifest) =
            (self.0.admit_manifest(caller, dseq)?, grpc_manifest::read(request.into_inner().manifest)?);
        self.0
            .receive_manifest(&caller, dseq, Box::new(move |version| grpc_manifest::to_json(&manifest, version)))
            .await?;
        Ok(Response::new(lease::SendManifestResponse {}))
    }

    async fn service_status(
        &self,
        request: Request<lease::ServiceStatusRequest>,
    ) -> Reply<lease::ServiceStatusResponse> {
        let access =
            self.access(&request, request.get_ref().lease_id.as_ref(), &request.get_ref().services, Scope::Status)?;
        Ok(Response::new(statuses(&self.0, &access).await?))
    }

    async fn stream_service_status(
        &self,
        request: Request<lease::ServiceStatusRequest>,
    ) -> Reply<Self::StreamServiceStatusStream> {
        let access =
            self.access(&request, request.get_ref().lease_id.as_ref(), &request.get_ref().services, Scope::Status)?;
        self.0.observe(&access).await?;
        let (caller, places) = (access.caller.clone(), access.open_streams(&self.0, 1)?);
        let start = (self.0.clone(), self.0.reader.index().subscribe(&access.namespace), access, None);
        let updates = stream::try_unfold(start, |(gateway, mut changes, access, last)| async move {
            loop {
                let status = statuses(&gateway, &access).await?;
                if last.as_ref() != Some(&status) {
                    return Ok(Some((status.clone(), (gateway, changes, access, Some(status)))));
                } else if changes.changed().await.is_err() {
                    return Ok(None);
                }
            }
        });
        Ok(self.streaming(updates, Some(caller), places))
    }

    async fn service_logs(&self, request: Request<lease::ServiceLogsRequest>) -> Reply<lease::ServiceLogsResponse> {
        let access =
            self.access(&request, request.get_ref().lease_id.as_ref(), &request.get_ref().services, Scope::Logs)?;
        let (_places, lines) =
            self.0.log_lines(&access, LogOptions { tail: Some(LOG_TAIL), ..LogOptions::default() }).await?;
        let (mut lines, mut logs, mut size) = (stream::iter(lines).flatten(), BTreeMap::<String, Vec<u8>>::new(), 0);
        while let Some(line) =
            lines.try_next().await.map_err(Refusal::from)?.filter(|line| size + line.text.len() < MAX_LOGS_BYTES)
        {
            size += line.text.len() + 1;
            logs.entry(line.service).or_default().extend(line.text.bytes().chain([b'\n']));
        }
        Ok(Response::new(lease::ServiceLogsResponse {
            services: logs.into_iter().map(|(name, logs)| lease::ServiceLogs { name, logs }).collect(),
        }))
    }

    async fn stream_service_logs(
        &self,
        request: Request<lease::ServiceLogsRequest>,
    ) -> Reply<Self::StreamServiceLogsStream> {
        let access =
            self.access(&request, request.get_ref().lease_id.as_ref(), &request.get_ref().services, Scope::Logs)?;
        let (places, lines) = self.0.log_lines(&access, LogOptions { follow: true, ..LogOptions::default() }).await?;
        let messages = lines.ok_or_else(|| Status::failed_precondition("no running pods"))?.err_into().map_ok(|line| {
            lease::ServiceLogsResponse {
                services: vec![lease::ServiceLogs { name: line.service, logs: (line.text + "\n").into_bytes() }],
            }
        });
        Ok(self.streaming(messages, Some(access.caller), places))
    }
}

#[tonic::async_trait]
impl ProviderRpc for Grpc {
    type StreamStatusStream = Items<provider::Status>;

    async fn get_status(&self, _: Request<()>) -> Reply<provider::Status> {
        Ok(Response::new(self.0.provider_status().await?.wire.clone()))
    }

    async fn stream_status(&self, request: Request<()>) -> Reply<Self::StreamStatusStream> {
        let Identity(_, peer) = request.extensions().get().ok_or_else(|| Status::internal("no connection"))?;
        let places = self.0.open_streams(&self.0.sources.get(&peer.address).usage, &self.0.public_streams, 1)?;
        let updates = stream::try_unfold((self.0.clone(), None), |(gateway, last)| async move {
            loop {
                let status = gateway.provider_status().await?;
                if last.as_ref() != Some(&status.json) {
                    return Ok(Some((status.wire.clone(), (gateway, Some(status.json.clone())))));
                }
                tokio::time::sleep(provider_status::LIFETIME).await;
            }
        });
        Ok(self.streaming(updates, None, places))
    }
}
