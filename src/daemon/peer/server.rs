//! The port on which the leader takes its followers' writes.

use std::{io, sync::Arc};

use tokio::net::TcpListener;
use tonic::{
    Response, Status,
    transport::{self, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use super::{
    protocol::{
        CONNECT_DEADLINE, SERVER_NAME, TOKEN_HEADER,
        wire::{
            Envelope,
            peer_server::{Peer, PeerServer},
        },
    },
    token::PeerToken,
};
use crate::{
    base::rejection::Rejection,
    cluster::{Cluster, election::Contact},
    daemon::{leadership::Leadership, store::Store},
};

/// Enough for a document of 1 MiB with every byte escaped.
const MAX_MESSAGE_BYTES: usize = 8 << 20;

/// Why the peer port cannot be served.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerServerError {
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
    #[error(transparent)]
    Listener(#[from] io::Error),
    #[error(transparent)]
    Transport(#[from] transport::Error),
}

/// Performs the writes that other replicas send, if this one leads.
pub(crate) struct PeerService {
    token: PeerToken,
    leadership: Leadership,
    store: Arc<Store>,
}

impl PeerService {
    pub fn new(cluster: Cluster, leadership: Leadership, store: Arc<Store>) -> Self {
        Self { token: PeerToken::new(cluster), leadership, store }
    }

    /// Makes a certificate for this process. Gives what others need to reach it, and a future that serves until dropped.
    pub fn serve(
        self,
        listener: TcpListener,
    ) -> Result<(Contact, impl Future<Output = Result<(), transport::Error>>), PeerServerError> {
        let pair = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()])?;
        let contact = Contact { address: listener.local_addr()?.to_string(), certificate: pair.cert.pem() };
        let identity = Identity::from_pem(&contact.certificate, pair.signing_key.serialize_pem());
        let tls = ServerTlsConfig::new().identity(identity).timeout(CONNECT_DEADLINE);
        let service = PeerServer::new(self).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let server = Server::builder().tls_config(tls)?.add_service(service);
        Ok((contact, server.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))))
    }
}

#[tonic::async_trait]
impl Peer for PeerService {
    async fn forward(&self, call: tonic::Request<Envelope>) -> Result<Response<Envelope>, Status> {
        let given = call.metadata().get(TOKEN_HEADER).map(|token| token.as_bytes().to_vec()).unwrap_or_default();
        if !self.token.matches(&given).await {
            return Err(Status::unauthenticated("not a replica of this daemon"));
        }
        let reply = match serde_json::from_slice(&call.get_ref().json) {
            Ok(write) => self.store.accept(write, self.leadership.term()).await,
            Err(_) => Err(Rejection::Unavailable(
                "the leader runs a release that does not know this request; finish the upgrade, and send it again"
                    .into(),
            )),
        };
        Ok(Response::new(Envelope { json: serde_json::to_vec(&reply).unwrap_or_default() }))
    }
}
