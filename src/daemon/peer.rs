//! Forwards writes from a follower to the leader.
//!
//! The leader is known by the certificate that it publishes in the election's Lease. A follower is known by a
//! token in a Secret of the manifests namespace, which the first follower to need it creates.

use std::{sync::Arc, time::Duration};

use data_encoding::BASE64;
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::{net::TcpListener, sync::Mutex, time::Instant};
use tonic::{
    Response, Status,
    transport::{
        Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig, server::TcpIncoming,
    },
};
use wire::{
    Envelope,
    peer_client::PeerClient,
    peer_server::{Peer, PeerServer},
};

use super::{
    Daemon,
    writes::{Write, Written},
};
use crate::{
    base::{errors::root_cause, json::text_at, rejection::Rejection, request_id::new_request_id},
    builder::object::Kind,
    cluster::{
        client::{self, ResourceType},
        election::Contact,
    },
};

#[allow(clippy::pedantic, reason = "generated")]
mod wire {
    tonic::include_proto!("leasehold.peer.v1");
}

const SERVER_NAME: &str = "leasehold-peer";
const SECRET: &str = "leasehold-peers";
const TOKEN_HEADER: &str = "leasehold-peer-token";
/// A wrong token makes the leader read the Secret again, but no more often than this.
const TOKEN_REFRESH: Duration = Duration::from_secs(1);
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
const REPLY_DEADLINE: Duration = Duration::from_mins(1);
/// A document of 1 MiB, with every byte escaped.
const MAX_MESSAGE_BYTES: usize = 8 << 20;

pub(crate) type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Default)]
pub(super) struct Peers {
    token: Mutex<Option<(String, Instant)>>,
    channel: Mutex<Option<(Contact, Channel)>>,
}

/// Makes a certificate for this process, and serves on `listener` until the returned future is dropped.
pub(crate) fn serve(
    daemon: Arc<Daemon>,
    listener: TcpListener,
) -> Result<(Contact, impl Future<Output = Result<(), Error>>), Error> {
    let pair = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()])?;
    let contact = Contact { address: listener.local_addr()?.to_string(), certificate: pair.cert.pem() };
    let tls =
        ServerTlsConfig::new().identity(Identity::from_pem(&contact.certificate, pair.signing_key.serialize_pem()));
    let service = PeerServer::new(PeerService(daemon)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let server = Server::builder().tls_config(tls.timeout(CONNECT_DEADLINE))?.add_service(service);
    Ok((contact, async { Ok(server.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))).await?) }))
}

struct PeerService(Arc<Daemon>);

#[tonic::async_trait]
impl Peer for PeerService {
    async fn forward(&self, call: tonic::Request<Envelope>) -> Result<Response<Envelope>, Status> {
        let given = call.metadata().get(TOKEN_HEADER).map(|token| token.as_bytes().to_vec()).unwrap_or_default();
        if !self.0.admits(&given).await {
            return Err(Status::unauthenticated("not a replica of this daemon"));
        }
        let reply = match serde_json::from_slice(&call.get_ref().json) {
            Ok(request) => self.0.accept(request).await,
            Err(_) => Err(Rejection::Unavailable(
                "the leader runs a release that does not know this request; finish the upgrade, and send it again"
                    .into(),
            )),
        };
        Ok(Response::new(Envelope { json: serde_json::to_vec(&reply).unwrap_or_default() }))
    }
}

impl Daemon {
    pub(super) async fn forward(&self, leader: &Contact, request: &Write) -> Result<Written, Rejection> {
        self.call(leader, request).await.unwrap_or_else(|error| {
            let (address, cause) = (&leader.address, root_cause(&*error));
            Err(Rejection::Unavailable(format!(
                "cannot reach the replica that writes, at {address}; check its --peer-listen: {cause}"
            )))
        })
    }

    async fn call(&self, leader: &Contact, request: &Write) -> Result<Result<Written, Rejection>, Error> {
        let mut call = tonic::Request::new(Envelope { json: serde_json::to_vec(request)? });
        call.metadata_mut().insert(TOKEN_HEADER, self.own_token().await?.parse()?);
        let reply = PeerClient::new(self.channel_to(leader).await?).forward(call).await;
        if reply.as_ref().is_err_and(|status| status.code() == tonic::Code::Unauthenticated) {
            *self.peers.token.lock().await = None;
        }
        Ok(serde_json::from_slice(&reply?.into_inner().json)?)
    }

    async fn channel_to(&self, leader: &Contact) -> Result<Channel, Error> {
        let mut cached = self.peers.channel.lock().await;
        if let Some((_, channel)) = cached.as_ref().filter(|(contact, _)| contact == leader) {
            return Ok(channel.clone());
        }
        let tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&leader.certificate)).domain_name(SERVER_NAME);
        let endpoint = Endpoint::from_shared(format!("https://{}", leader.address))?.tls_config(tls)?;
        let channel = endpoint.connect_timeout(CONNECT_DEADLINE).timeout(REPLY_DEADLINE).connect_lazy();
        Ok(cached.insert((leader.clone(), channel)).1.clone())
    }

    async fn stored_token(&self) -> Result<Option<String>, client::KubeError> {
        let secret = self
            .cluster
            .client
            .get(&ResourceType::from(Kind::Secret).of(Some(&self.cluster.manifest_namespace)).join(SECRET))
            .await?;
        Ok(secret.and_then(|secret| text_at(&secret, &["data", "token"]).map(Into::into)))
    }

    async fn own_token(&self) -> Result<String, client::KubeError> {
        let mut cached = self.peers.token.lock().await;
        if let Some((token, _)) = cached.as_ref().filter(|(token, _)| !token.is_empty()) {
            return Ok(token.clone());
        }
        let token = if let Some(token) = self.stored_token().await? {
            token
        } else {
            let token = BASE64.encode((new_request_id() + &new_request_id()).as_bytes());
            let secret =
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "data": {"token": token}});
            self.cluster
                .client
                .create(&ResourceType::from(Kind::Secret).of(Some(&self.cluster.manifest_namespace)), &secret)
                .await?;
            token
        };
        Ok(cached.insert((token, Instant::now())).0.clone())
    }

    async fn admits(&self, given: &[u8]) -> bool {
        let matches = |token: &str| !token.is_empty() && bool::from(token.as_bytes().ct_eq(given));
        let mut cached = self.peers.token.lock().await;
        if cached.as_ref().is_none_or(|(token, read)| !matches(token) && read.elapsed() >= TOKEN_REFRESH) {
            *cached = Some((self.stored_token().await.ok().flatten().unwrap_or_default(), Instant::now()));
        }
        cached.as_ref().is_some_and(|(token, _)| matches(token))
    }
}

#[cfg(test)]
mod tests;
