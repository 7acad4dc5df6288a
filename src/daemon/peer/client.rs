//! A follower's connection to the leader.

use std::time::Duration;

use tokio::sync::Mutex;
use tonic::{
    Code, Status,
    metadata::errors::InvalidMetadataValue,
    transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint},
};

use super::{
    protocol::{
        CONNECT_DEADLINE, SERVER_NAME, TOKEN_HEADER,
        wire::{Envelope, peer_client},
    },
    token::PeerToken,
};
use crate::{
    base::{errors::root_cause, rejection::Rejection},
    cluster::{Cluster, client::KubeError, election::Contact},
    daemon::write::{Write, Written},
};

const REPLY_DEADLINE: Duration = Duration::from_mins(1);

/// Why a forwarded write got no answer from the leader.
#[derive(Debug, thiserror::Error)]
enum ForwardError {
    #[error("cannot read the replicas' token")]
    Token(#[from] KubeError),
    #[error("the replicas' token cannot be sent in a header")]
    Header(#[from] InvalidMetadataValue),
    #[error("cannot connect")]
    Connect(#[from] transport::Error),
    #[error("the call failed")]
    Call(#[from] Status),
    #[error("the write or its answer is not valid JSON")]
    Json(#[from] serde_json::Error),
}

/// Sends writes to whichever replica it is told leads.
pub(in crate::daemon) struct PeerClient {
    token: PeerToken,
    /// The connection to the leader that was last called.
    pub(super) channel: Mutex<Option<(Contact, Channel)>>,
}

impl PeerClient {
    pub fn new(cluster: Cluster) -> Self {
        Self { token: PeerToken::new(cluster), channel: Mutex::default() }
    }

    /// Sends `write` once, and gives the leader's answer.
    pub async fn forward(&self, leader: &Contact, write: &Write) -> Result<Written, Rejection> {
        self.call(leader, write).await.unwrap_or_else(|error| {
            Err(Rejection::Unavailable(format!(
                "cannot reach the replica that writes, at {}; check its --peer-listen: {}",
                leader.address,
                root_cause(&error)
            )))
        })
    }

    async fn call(&self, leader: &Contact, write: &Write) -> Result<Result<Written, Rejection>, ForwardError> {
        let mut call = tonic::Request::new(Envelope { json: serde_json::to_vec(write)? });
        call.metadata_mut().insert(TOKEN_HEADER, self.token.get_or_create().await?.parse()?);
        let reply = peer_client::PeerClient::new(self.channel_to(leader).await?).forward(call).await;
        if reply.as_ref().is_err_and(|status| status.code() == Code::Unauthenticated) {
            self.token.forget().await;
        }
        Ok(serde_json::from_slice(&reply?.into_inner().json)?)
    }

    async fn channel_to(&self, leader: &Contact) -> Result<Channel, transport::Error> {
        let mut cached = self.channel.lock().await;
        if let Some((contact, channel)) = &*cached
            && contact == leader
        {
            return Ok(channel.clone());
        }
        let tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&leader.certificate)).domain_name(SERVER_NAME);
        let endpoint = Endpoint::from_shared(format!("https://{}", leader.address))?.tls_config(tls)?;
        let channel = endpoint.connect_timeout(CONNECT_DEADLINE).timeout(REPLY_DEADLINE).connect_lazy();
        *cached = Some((leader.clone(), channel.clone()));
        Ok(channel)
    }
}
