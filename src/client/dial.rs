//! Connects a client to a daemon.

use std::{convert::Infallible, env, path::PathBuf, time::Duration};

use futures::TryFutureExt;
use hyper_util::rt::TokioIo;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, Routes, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server},
};

use super::proto::wire::{
    inventory_client::InventoryClient, operator_client::OperatorClient, tuner_client::TunerClient,
};
use crate::{
    base::errors::root_cause,
    cluster::client,
    lease::dns,
    settings::{Settings, value::unix_path},
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const IN_PROCESS_BUFFER: usize = 64 << 10;
const MAX_REPLY_BYTES: usize = 64 << 20;

pub(crate) type Line = InterceptedService<Channel, Bearer>;

/// What a client shows and trusts on TCP. A Unix socket or `kube:` needs none of it.
#[derive(Clone, Default)]
pub struct Credentials {
    authority: Option<String>,
    identity: Option<(String, String)>,
    token: Option<String>,
    kubeconfig: Option<String>,
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

impl Credentials {
    /// Trusts the daemon by this authority, in PEM, and not by the system's.
    #[must_use]
    pub fn with_authority(self, certificate: &str) -> Self {
        Self { authority: Some(certificate.into()), ..self }
    }

    /// Shows this client certificate. Both are in PEM.
    #[must_use]
    pub fn with_identity(self, certificate: &str, key: &str) -> Self {
        Self { identity: Some((certificate.into(), key.into())), ..self }
    }

    /// Sends this bearer token.
    #[must_use]
    pub fn with_token(self, token: &str) -> Self {
        Self { token: Some(token.trim().into()), ..self }
    }

    /// For `kube:`, the text of a kubeconfig to use in place of the default one.
    #[must_use]
    pub(crate) fn with_kubeconfig(self, kubeconfig: Option<&str>) -> Self {
        Self { kubeconfig: kubeconfig.map(Into::into), ..self }
    }

    fn tls(&self) -> ClientTlsConfig {
        let tls = match &self.authority {
            Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        self.identity.iter().fold(tls, |tls, (certificate, key)| tls.identity(Identity::from_pem(certificate, key)))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// One connection, which is made again whenever it breaks.
#[derive(Debug, Clone)]
pub(crate) struct Link(Line);

impl Link {
    /// An empty `server` is the default socket. The error gives the cause and the fix, in which `redirect` says how
    /// the caller gives another address.
    pub async fn open(server: &str, credentials: &Credentials, redirect: &str) -> Result<Self, String> {
        let header = credentials.token.as_ref().map(|token| format!("Bearer {token}").parse::<AsciiMetadataValue>());
        let mut header = header.transpose().map_err(|_| "the token must be one line of text")?;
        if let Some(header) = &mut header {
            header.set_sensitive(true);
        }
        let server = if server.is_empty() { format!("unix:{}", default_path().display()) } else { server.into() };
        let channel = if let Some(namespace) = server.strip_prefix("kube:") {
            through_the_cluster(namespace, credentials.kubeconfig.as_deref())
                .await
                .map_err(|cause| format!("cannot reach the daemon at {server}: {cause}"))?
        } else {
            let endpoint = endpoint(&server, credentials)?;
            async { endpoint?.connect_timeout(CONNECT_DEADLINE).connect().await }.await.map_err(|error| {
                let cause = root_cause(&error);
                format!("cannot reach the daemon at {server}: {cause}; start `leasehold serve`, or {redirect}")
            })?
        };
        Ok(Self(InterceptedService::new(channel, Bearer(header))))
    }

    /// To services in this process.
    pub fn in_process(routes: Routes) -> Self {
        let connector = tower::service_fn(move |_| {
            let (ours, theirs) = tokio::io::duplex(IN_PROCESS_BUFFER);
            let incoming = futures::stream::iter([Ok::<_, Infallible>(theirs)]);
            tokio::spawn(Server::builder().add_routes(routes.clone()).serve_with_incoming(incoming));
            std::future::ready(Ok::<_, Infallible>(TokioIo::new(ours)))
        });
        let channel = Endpoint::from_static("http://leasehold").connect_with_connector_lazy(connector);
        Self(InterceptedService::new(channel, Bearer(None)))
    }

    pub fn fleet(&self) -> crate::client::proto::wire::fleet_client::FleetClient<Line> {
        crate::client::proto::wire::fleet_client::FleetClient::new(self.0.clone())
            .max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn location(&self) -> crate::client::proto::location_wire::location_client::LocationClient<Line> {
        crate::client::proto::location_wire::location_client::LocationClient::new(self.0.clone())
            .max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn operator(&self) -> OperatorClient<Line> {
        OperatorClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn inventory(&self) -> InventoryClient<Line> {
        InventoryClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn market(&self) -> crate::client::proto::wire::market_client::MarketClient<Line> {
        crate::client::proto::wire::market_client::MarketClient::new(self.0.clone())
            .max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn rollouts(&self) -> crate::client::proto::wire::rollouts_client::RolloutsClient<Line> {
        crate::client::proto::wire::rollouts_client::RolloutsClient::new(self.0.clone())
            .max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn tuner(&self) -> TunerClient<Line> {
        TunerClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }
}

fn endpoint(server: &str, credentials: &Credentials) -> Result<Result<Endpoint, tonic::transport::Error>, String> {
    if let Some(path) = unix_path(server).or_else(|| server.starts_with(['/', '.']).then(|| server.into())) {
        return Ok(Endpoint::from_shared(format!("unix:{}", path.display())));
    }
    let address =
        ["https://", "tcp://", "tcp:"].iter().find_map(|scheme| server.strip_prefix(scheme)).unwrap_or(server);
    if address.contains("://") {
        return Err(format!("cannot use the server {server}: write unix:PATH, kube:NAMESPACE, or HOST:PORT for TLS"));
    }
    Ok(Endpoint::from_shared(format!("https://{address}")).and_then(|endpoint| endpoint.tls_config(credentials.tls())))
}

async fn through_the_cluster(namespace: &str, kubeconfig: Option<&str>) -> Result<Channel, String> {
    if !dns::is_label(namespace) {
        return Err("write kube:NAMESPACE, such as kube:akash-services".into());
    }
    let (settings, namespace) = (Settings::default().daemon, namespace.to_owned());
    let cluster = match kubeconfig {
        Some(text) => client::KubeClient::connect_by(text, &settings).await.map_err(|error| error.to_string())?,
        None => client::KubeClient::connect(&settings).await.map_err(|error| error.to_string())?,
    };
    let connector = tower::service_fn(move |_| {
        cluster
            .clone()
            .relay(namespace.clone())
            .map_ok(TokioIo::new)
            .map_err(|error| std::io::Error::other(error.to_string()))
    });
    let endpoint = Endpoint::from_static("http://leasehold").connect_timeout(CONNECT_DEADLINE);
    endpoint.connect_with_connector(connector).await.map_err(|error| root_cause(&error))
}

/// Where both the daemon and its clients look by default: a directory that no other user can write to.
pub(crate) fn default_path() -> PathBuf {
    let runtime = env::var_os("XDG_RUNTIME_DIR").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    runtime.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".leasehold")).join("leasehold.sock")
}
