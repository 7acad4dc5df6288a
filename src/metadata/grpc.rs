//! Serves the documents over gRPC.

use std::{sync::Arc, time::Duration};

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
    documents::{PeerFilter, all_present},
    error::MetadataError,
    query::{MAX_WAIT, NO_SUCH_SERVICE},
    service::MetadataService,
    wire::{
        self,
        metadata_server::{Metadata, MetadataServer},
    },
};
use crate::{base::json::non_empty, net::limits::Slot};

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
            MetadataError::OverLimit(_) => Self::resource_exhausted(text),
            MetadataError::NotYet(_) => Self::unavailable(text),
            MetadataError::PeersMissing => Self::deadline_exceeded(text),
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
        Ok(Response::new(snapshot.documents()?.caller(&snapshot.observed, &pod)))
    }

    async fn get_peers(&self, request: Request<wire::PeersRequest>) -> Result<Response<wire::Peers>, Status> {
        let (mut call, _busy) = self.admit(&request).await?;
        let asked = request.get_ref();
        let wait = Duration::from_secs(asked.wait_seconds.into());
        if wait > MAX_WAIT {
            return Err(MetadataError::BadRequest("wait_seconds is at most 600").into());
        }
        let deadline = Instant::now() + wait;
        let filter = PeerFilter { service: non_empty(&asked.service).map(Into::into), only_ready: asked.ready };
        loop {
            let peers = current_peers(&call, &filter)?;
            if !asked.until_all || all_present(&peers) {
                return Ok(Response::new(peers));
            }
            if !call.wait_for_change(deadline).await? {
                return Err(MetadataError::PeersMissing.into());
            }
        }
    }

    async fn watch(&self, request: Request<wire::WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let (call, busy) = self.admit(&request).await?;
        let watch = DocumentWatch { call, _busy: busy, last_sent: None };
        Ok(Response::new(stream::try_unfold(watch, DocumentWatch::next).boxed()))
    }
}

fn current_peers(call: &PodCall, filter: &PeerFilter) -> Result<wire::Peers, MetadataError> {
    let (snapshot, _) = call.read_lease()?;
    snapshot.documents()?.peers(filter).ok_or(NO_SUCH_SERVICE)
}

/// All three documents as they are now.
fn current_update(call: &PodCall) -> Result<wire::Update, MetadataError> {
    let (snapshot, pod) = call.read_lease()?;
    let documents = snapshot.documents()?;
    Ok(wire::Update {
        lease: Some(documents.lease.clone()),
        caller: Some(documents.caller(&snapshot.observed, &pod)),
        peers: Some(documents.peers.clone()),
    })
}

/// The state of a `Watch` stream.
struct DocumentWatch {
    call: PodCall,
    _busy: Option<Slot>,
    last_sent: Option<wire::Update>,
}

impl DocumentWatch {
    /// Waits for an update that differs from the last one sent.
    async fn next(mut self) -> Result<Option<(wire::Update, Self)>, Status> {
        loop {
            let update = current_update(&self.call)?;
            if self.last_sent.as_ref() != Some(&update) {
                self.last_sent = Some(update.clone());
                return Ok(Some((update, self)));
            }
            self.call.wait_for_change(Instant::now() + MAX_WAIT).await?;
        }
    }
}
