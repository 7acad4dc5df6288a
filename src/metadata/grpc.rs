//! Serves the documents over gRPC.

use std::{iter::once, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::Instant;
use tonic::{Request, Response, Status, service::Routes};
use tonic_reflection::server as reflection;

use super::{
    call::PodCall,
    connection::PodConnection,
    documents::{self, PeerFilter, timeless::Timeless},
    error::MetadataError,
    query::{BAD_AUDIENCE, MAX_WAIT},
    service::MetadataService,
    wire::{
        self,
        metadata_server::{Metadata, MetadataServer},
    },
};
use crate::{
    base::json::non_empty,
    manifest::metadata_files::{Until, is_audience},
    net::limits::Slot,
};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/metadata.descriptors"));
const MAX_REQUEST_BYTES: usize = 4 << 10;

/// The routes of the metadata service and of reflection.
pub(super) fn routes(service: Arc<MetadataService>) -> Result<Routes, reflection::Error> {
    let reflection = || reflection::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    let routes = Routes::new(MetadataServer::new(MetadataGrpc(service)).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_REQUEST_BYTES));
    Ok(routes.prepare())
}

impl From<MetadataError> for Status {
    fn from(error: MetadataError) -> Self {
        let text = error.to_string();
        match error {
            MetadataError::BadRequest(_) => Self::invalid_argument(text),
            MetadataError::Unauthenticated(_) => Self::unauthenticated(text),
            MetadataError::NotFound(_) => Self::not_found(text),
            MetadataError::OverLimit(_) | MetadataError::TooManyTokens => Self::resource_exhausted(text),
            MetadataError::NotYet(_) | MetadataError::ChainUnread | MetadataError::NoKey => Self::unavailable(text),
            MetadataError::PeersMissing | MetadataError::NoNotice => Self::deadline_exceeded(text),
        }
    }
}

/// Serves `leasehold.metadata.v1.Metadata`.
struct MetadataGrpc(Arc<MetadataService>);

impl MetadataGrpc {
    /// Admits a call. The slot that comes with it keeps the connection from counting as idle.
    async fn admit<T>(&self, request: &Request<T>) -> Result<(PodCall, Option<Slot>), Status> {
        let connection: &Arc<PodConnection> =
            request.extensions().get().ok_or_else(|| Status::internal("no connection"))?;
        let busy = connection.begin_call();
        let call = PodCall::admit(&self.0, request.metadata().as_ref(), connection).await?;
        Ok((call, busy))
    }
}

#[tonic::async_trait]
impl Metadata for MetadataGrpc {
    type WatchStream = BoxStream<'static, Result<wire::Update, Status>>;

    async fn get_lease(&self, request: Request<wire::GetLeaseRequest>) -> Result<Response<wire::Lease>, Status> {
        let (call, _busy) = self.admit(&request).await?;
        let (snapshot, _) = call.read_lease()?;
        Ok(Response::new(snapshot.documents()?.lease.clone()))
    }

    async fn get_self(&self, request: Request<wire::GetSelfRequest>) -> Result<Response<wire::Caller>, Status> {
        let (call, _busy) = self.admit(&request).await?;
        let (snapshot, pod) = call.read_lease()?;
        Ok(Response::new(snapshot.documents()?.caller(&snapshot.observed, pod)))
    }

    async fn get_peers(&self, request: Request<wire::PeersRequest>) -> Result<Response<wire::Peers>, Status> {
        let (mut call, _busy) = self.admit(&request).await?;
        let asked = request.get_ref();
        let wait = Duration::from_secs(asked.wait_seconds.into());
        if wait > MAX_WAIT {
            return Err(MetadataError::BadRequest("wait_seconds is at most 600").into());
        }
        let deadline = Instant::now() + wait;
        let filter = PeerFilter {
            services: non_empty(&asked.service).map(Into::into).into_iter().collect(),
            only_ready: asked.ready,
            until: asked.until_all.then_some(Until::All),
            role: call.read_lease()?.1.role,
        };
        loop {
            let peers = call.read_lease()?.0.documents()?.peers(&filter);
            if peers != Err(MetadataError::PeersMissing) || !call.wait_for_change(deadline).await? {
                return Ok(Response::new(peers?));
            }
        }
    }

    async fn get_rank(&self, request: Request<wire::RankRequest>) -> Result<Response<wire::Peer>, Status> {
        let (call, _busy) = self.admit(&request).await?;
        let wire::RankRequest { service, rank } = request.into_inner();
        let (snapshot, pod) = call.read_lease()?;
        let filter = PeerFilter { services: vec![service], role: pod.role, ..PeerFilter::default() };
        let peer =
            snapshot.documents()?.ranks(&filter)?.into_iter().find_map(|(_, ranks)| ranks.pods.get(&rank).cloned());
        Ok(Response::new(peer.ok_or(MetadataError::NotFound("no pod has that rank now"))?))
    }

    async fn get_deployment(
        &self,
        request: Request<wire::GetDeploymentRequest>,
    ) -> Result<Response<wire::Deployment>, Status> {
        let (call, _busy) = self.admit(&request).await?;
        let (snapshot, _) = call.read_lease()?;
        Ok(Response::new(snapshot.documents()?.deployment()?.clone()))
    }

    async fn get_provider(
        &self,
        request: Request<wire::GetProviderRequest>,
    ) -> Result<Response<wire::Provider>, Status> {
        let (call, _busy) = self.admit(&request).await?;
        let (snapshot, _) = call.read_lease()?;
        Ok(Response::new(snapshot.documents()?.provider.clone()))
    }

    async fn get_notices(&self, request: Request<wire::GetNoticesRequest>) -> Result<Response<wire::Notices>, Status> {
        let (call, _busy) = self.admit(&request).await?;
        let (snapshot, pod) = call.read_lease()?;
        Ok(Response::new(documents::notices(&snapshot.observed, pod)))
    }

    async fn get_identity(&self, request: Request<wire::IdentityRequest>) -> Result<Response<wire::Identity>, Status> {
        let (call, _busy) = self.admit(&request).await?;
        let audience = &request.get_ref().audience;
        if !is_audience(audience) {
            return Err(BAD_AUDIENCE.into());
        }
        Ok(Response::new(wire::Identity { token: call.identity(audience)?.text }))
    }

    async fn get(&self, request: Request<wire::GetRequest>) -> Result<Response<wire::GetReply>, Status> {
        let (mut call, _busy) = self.admit(&request).await?;
        let wire::GetRequest { path, if_none_match } = request.into_inner();
        let uri = path.parse().map_err(|_| MetadataError::BadRequest("`path` is one such as /v1/lease"))?;
        let (answer, not_modified) = call.fetch(&uri, |answer| answer.is_among(once(&*if_none_match))).await?;
        Ok(Response::new(wire::GetReply {
            body: if not_modified { String::new() } else { answer.text() },
            etag: answer.etag.to_str().unwrap_or_default().into(),
            not_modified,
        }))
    }

    async fn watch(&self, request: Request<wire::WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let (call, busy) = self.admit(&request).await?;
        let watch = DocumentWatch { call, _busy: busy, last_sent: None };
        Ok(Response::new(stream::try_unfold(watch, DocumentWatch::next).boxed()))
    }
}

/// The documents as they are now.
fn current_update(call: &PodCall) -> Result<wire::Update, MetadataError> {
    let (snapshot, pod) = call.read_lease()?;
    let documents = snapshot.documents()?;
    Ok(wire::Update {
        lease: Some(documents.lease.clone()),
        caller: Some(documents.caller(&snapshot.observed, pod)),
        peers: Some(documents.peers(&PeerFilter::default()).unwrap_or_default()),
        deployment: documents.deployment().ok().cloned(),
        provider: Some(documents.provider.clone()),
        notices: Some(documents::notices(&snapshot.observed, pod)),
    })
}

/// The state of a `Watch` stream.
struct DocumentWatch {
    call: PodCall,
    _busy: Option<Slot>,
    /// The last update, without its heights.
    last_sent: Option<wire::Update>,
}

impl DocumentWatch {
    /// Waits for an update that differs from the last one sent.
    async fn next(mut self) -> Result<Option<(wire::Update, Self)>, Status> {
        loop {
            let update = current_update(&self.call)?;
            let compared = Some(update.clone().timeless());
            if self.last_sent != compared {
                self.last_sent = compared;
                return Ok(Some((update, self)));
            }
            self.call.wait_for_change(Instant::now() + MAX_WAIT).await?;
        }
    }
}
