//! The same documents over gRPC.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::Instant;
use tonic::{Request, Response, Status, service::Routes};

use super::{
    Refusal, Service,
    connection::Connection,
    documents::{Filter, all_present},
    identity::Call,
    query::{MAX_WAIT, NO_SUCH_SERVICE},
    wire::{self, metadata_server::MetadataServer},
};
use crate::base::json::non_empty;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/metadata.descriptors"));
const MAX_REQUEST_BYTES: usize = 4 << 10;

pub(super) fn routes(service: Arc<Service>) -> Result<Routes, tonic_reflection::server::Error> {
    let reflection =
        || tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    let routes = Routes::new(MetadataServer::new(Grpc(service)).max_decoding_message_size(MAX_REQUEST_BYTES));
    let routes = routes.add_service(reflection().build_v1()?.max_decoding_message_size(MAX_REQUEST_BYTES));
    Ok(routes.add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_REQUEST_BYTES)).prepare())
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let text = refusal.to_string();
        match refusal {
            Refusal::BadRequest(_) => Self::invalid_argument(text),
            Refusal::Unauthenticated(_) => Self::unauthenticated(text),
            Refusal::NotFound(_) => Self::not_found(text),
            Refusal::OverLimit(_) => Self::resource_exhausted(text),
            Refusal::NotYet(_) => Self::unavailable(text),
            Refusal::PeersMissing => Self::deadline_exceeded(text),
        }
    }
}

struct Grpc(Arc<Service>);

impl Grpc {
    /// The second value keeps the connection open while it lives.
    async fn admit<T>(&self, request: &Request<T>) -> Result<(Call, impl Sized + use<T>), Status> {
        let connection =
            request.extensions().get::<Arc<Connection>>().ok_or_else(|| Status::internal("no connection"))?;
        let busy = connection.busy();
        Ok((self.0.admit(request.metadata().as_ref(), connection).await?, busy))
    }
}

fn update(call: &Call) -> Result<wire::Update, Refusal> {
    let (snapshot, pod) = call.look()?;
    let documents = snapshot.documents()?;
    Ok(wire::Update {
        lease: Some(documents.lease.clone()),
        caller: Some(documents.caller(&snapshot.observed, &pod)),
        peers: Some(documents.peers.clone()),
    })
}

#[tonic::async_trait]
impl wire::metadata_server::Metadata for Grpc {
    type WatchStream = BoxStream<'static, Result<wire::Update, Status>>;

    async fn get_lease(&self, request: Request<wire::GetLeaseRequest>) -> Result<Response<wire::Lease>, Status> {
        let (snapshot, _) = self.admit(&request).await?.0.look()?;
        Ok(Response::new(snapshot.documents()?.lease.clone()))
    }

    async fn get_self(&self, request: Request<wire::GetSelfRequest>) -> Result<Response<wire::Caller>, Status> {
        let (snapshot, pod) = self.admit(&request).await?.0.look()?;
        Ok(Response::new(snapshot.documents()?.caller(&snapshot.observed, &pod)))
    }

    async fn get_peers(&self, request: Request<wire::PeersRequest>) -> Result<Response<wire::Peers>, Status> {
        let ((mut call, _busy), asked) = (self.admit(&request).await?, request.get_ref());
        let wait = Some(Duration::from_secs(asked.wait_seconds.into())).filter(|wait| *wait <= MAX_WAIT);
        let deadline = Instant::now() + wait.ok_or(Refusal::BadRequest("wait_seconds is at most 600"))?;
        let filter = Filter { service: non_empty(&asked.service).map(Into::into), ready: asked.ready };
        loop {
            let peers = call.look()?.0.documents()?.peers(&filter).ok_or(NO_SUCH_SERVICE)?;
            if !asked.until_all || all_present(&peers) {
                return Ok(Response::new(peers));
            }
            if !call.changed(deadline).await? {
                return Err(Refusal::PeersMissing.into());
            }
        }
    }

    async fn watch(&self, request: Request<wire::WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let (call, busy) = self.admit(&request).await?;
        let updates = stream::try_unfold((call, busy, None), async |(mut call, busy, last)| {
            loop {
                let current = update(&call)?;
                if last.as_ref() != Some(&current) {
                    return Ok(Some((current.clone(), (call, busy, Some(current)))));
                }
                call.changed(Instant::now() + MAX_WAIT).await?;
            }
        });
        Ok(Response::new(updates.boxed()))
    }
}
