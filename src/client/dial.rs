//! Connects a client to a daemon: on a Unix socket, on TCP with TLS, or through the cluster's API server.

use std::{convert::Infallible, env, fmt, io, path::PathBuf, time::Duration};

use futures::TryFutureExt;
use hyper_util::rt::TokioIo;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, Routes, interceptor::InterceptedService},
    transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server},
};

use super::proto::{
    location_wire::location_client::LocationClient,
    wire::{
        blocks_client::BlocksClient, fleet_client::FleetClient, inventory_client::InventoryClient,
        market_client::MarketClient, nodes_client::NodesClient, operator_client::OperatorClient,
        rollouts_client::RolloutsClient, tuner_client::TunerClient,
    },
};
use crate::{
    base::errors::root_cause,
    cluster::client::{ConnectError, KubeClient},
    lease::dns,
    settings::{Settings, value::unix_path},
};

/// The request header that names the person or the program behind a call.
pub(crate) const USER_HEADER: &str = "leasehold-user";
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const IN_PROCESS_BUFFER_BYTES: usize = 64 << 10;
const MAX_REPLY_BYTES: usize = 64 << 20;

/// Why no connection to a daemon was made. Each text gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error("the token must be one line of text")]
    InvalidToken,
    #[error("cannot use the server {server}: write unix:PATH, kube:NAMESPACE, or HOST:PORT for TLS")]
    UnknownScheme { server: String },
    #[error("cannot reach the daemon at {server}: {}; start `leasehold serve`, or {address_hint}", root_cause(.source))]
    Unreachable { server: String, address_hint: &'static str, source: transport::Error },
    #[error("cannot reach the daemon at {server}: {source}")]
    ThroughCluster { server: String, source: ClusterDialError },
}

/// Why `kube:NAMESPACE` led to no daemon.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClusterDialError {
    #[error("write kube:NAMESPACE, such as kube:akash-services")]
    InvalidNamespace,
    #[error(transparent)]
    Kubeconfig(#[from] ConnectError),
    #[error("{}", root_cause(.0))]
    Relay(#[from] transport::Error),
}

/// What a client shows and trusts on TCP. A Unix socket or `kube:` needs none of it.
#[derive(Clone, Default)]
pub struct Credentials {
    authority: Option<String>,
    identity: Option<(String, String)>,
    token: Option<String>,
    user: Option<String>,
    kubeconfig: Option<String>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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

    /// Uses the kubeconfig with this text for `kube:`, in place of the default one.
    #[must_use]
    pub(crate) fn with_kubeconfig(self, kubeconfig: Option<&str>) -> Self {
        Self { kubeconfig: kubeconfig.map(Into::into), ..self }
    }

    /// Names the person behind the calls, for the leases' histories.
    #[must_use]
    pub(crate) fn with_user(self, user: Option<String>) -> Self {
        Self { user, ..self }
    }

    fn tls(&self) -> ClientTlsConfig {
        let tls = match &self.authority {
            Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match &self.identity {
            Some((certificate, key)) => tls.identity(Identity::from_pem(certificate, key)),
            None => tls,
        }
    }

    /// The `authorization` header that carries the token, if there is a token.
    fn authorization(&self) -> Result<Option<AsciiMetadataValue>, DialError> {
        let Some(token) = &self.token else { return Ok(None) };
        let mut header: AsciiMetadataValue = format!("Bearer {token}").parse().map_err(|_| DialError::InvalidToken)?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

/// Adds the bearer token and the user's name, where there are any, to every call.
#[derive(Debug, Clone, Default)]
pub(crate) struct CallHeaders {
    authorization: Option<AsciiMetadataValue>,
    user: Option<AsciiMetadataValue>,
}

impl Interceptor for CallHeaders {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in [("authorization", &self.authorization), (USER_HEADER, &self.user)] {
            if let Some(value) = value {
                request.metadata_mut().insert(name, value.clone());
            }
        }
        Ok(request)
    }
}

/// The transport under each of the operator API's generated clients.
pub(crate) type DaemonChannel = InterceptedService<Channel, CallHeaders>;

/// One connection to a daemon, which is made again whenever it breaks. It hands out a client for each service.
#[derive(Debug, Clone)]
pub(crate) struct DaemonConnection(DaemonChannel);

impl DaemonConnection {
    /// Connects to `server`, or to the default socket if that is empty.
    ///
    /// `address_hint` ends the error for a daemon that does not answer: it tells the user how to give another address.
    pub async fn open(server: &str, credentials: &Credentials, address_hint: &'static str) -> Result<Self, DialError> {
        let authorization = credentials.authorization()?;
        let server =
            if server.is_empty() { format!("unix:{}", default_socket_path().display()) } else { server.into() };
        let channel = if let Some(namespace) = server.strip_prefix("kube:") {
            let connected = connect_through_cluster(namespace, credentials.kubeconfig.as_deref()).await;
            connected.map_err(|source| DialError::ThroughCluster { server, source })?
        } else {
            let connected = DirectAddress::parse(&server)?.connect(credentials).await;
            connected.map_err(|source| DialError::Unreachable { server, address_hint, source })?
        };
        let user = credentials.user.as_ref().and_then(|user| user.parse().ok());
        Ok(Self(InterceptedService::new(channel, CallHeaders { authorization, user })))
    }

    /// Connects to services in this process, with no socket.
    pub fn in_process(routes: Routes) -> Self {
        let connector = tower::service_fn(move |_| {
            let (client_end, server_end) = tokio::io::duplex(IN_PROCESS_BUFFER_BYTES);
            let incoming = futures::stream::iter([Ok::<_, Infallible>(server_end)]);
            tokio::spawn(Server::builder().add_routes(routes.clone()).serve_with_incoming(incoming));
            std::future::ready(Ok::<_, Infallible>(TokioIo::new(client_end)))
        });
        let channel = Endpoint::from_static("http://leasehold").connect_with_connector_lazy(connector);
        Self(InterceptedService::new(channel, CallHeaders::default()))
    }

    pub fn blocks(&self) -> BlocksClient<DaemonChannel> {
        BlocksClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn fleet(&self) -> FleetClient<DaemonChannel> {
        FleetClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn location(&self) -> LocationClient<DaemonChannel> {
        LocationClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn operator(&self) -> OperatorClient<DaemonChannel> {
        OperatorClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn inventory(&self) -> InventoryClient<DaemonChannel> {
        InventoryClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn nodes(&self) -> NodesClient<DaemonChannel> {
        NodesClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn market(&self) -> MarketClient<DaemonChannel> {
        MarketClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn rollouts(&self) -> RolloutsClient<DaemonChannel> {
        RolloutsClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn tuner(&self) -> TunerClient<DaemonChannel> {
        TunerClient::new(self.0.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }
}

/// The address of a daemon that is reached without the API server.
enum DirectAddress<'a> {
    Socket(PathBuf),
    /// `HOST:PORT`, which is always spoken to with TLS.
    Tcp(&'a str),
}

impl<'a> DirectAddress<'a> {
    fn parse(server: &'a str) -> Result<Self, DialError> {
        if let Some(path) = socket_path(server) {
            return Ok(Self::Socket(path));
        }
        let schemes = ["https://", "tcp://", "tcp:"];
        let address = schemes.iter().find_map(|scheme| server.strip_prefix(scheme)).unwrap_or(server);
        if address.contains("://") {
            return Err(DialError::UnknownScheme { server: server.into() });
        }
        Ok(Self::Tcp(address))
    }

    async fn connect(self, credentials: &Credentials) -> Result<Channel, transport::Error> {
        let endpoint = match self {
            Self::Socket(path) => Endpoint::from_shared(format!("unix:{}", path.display()))?,
            Self::Tcp(address) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(credentials.tls())?,
        };
        endpoint.connect_timeout(CONNECT_DEADLINE).connect().await
    }
}

/// Connects by running `leasehold relay` in one of the daemon's pods in `namespace`.
async fn connect_through_cluster(namespace: &str, kubeconfig: Option<&str>) -> Result<Channel, ClusterDialError> {
    if !dns::is_label(namespace) {
        return Err(ClusterDialError::InvalidNamespace);
    }
    let settings = Settings::default().daemon;
    let cluster = match kubeconfig {
        Some(text) => KubeClient::connect_with_kubeconfig(text, &settings).await?,
        None => KubeClient::connect(&settings).await?,
    };
    let namespace = namespace.to_owned();
    let connector = tower::service_fn(move |_| {
        let relay = cluster.clone().relay(namespace.clone());
        // Only the root cause is shown, so the relay's own explanation must be the root.
        relay.map_ok(TokioIo::new).map_err(|error| io::Error::other(error.to_string()))
    });
    let endpoint = Endpoint::from_static("http://leasehold").connect_timeout(CONNECT_DEADLINE);
    Ok(endpoint.connect_with_connector(connector).await?)
}

/// The path of the Unix socket that `server` names, as `unix:PATH` or as a path that starts with `/` or `.`.
pub(crate) fn socket_path(server: &str) -> Option<PathBuf> {
    match unix_path(server) {
        None if server.starts_with(['/', '.']) => Some(server.into()),
        path => path,
    }
}

/// The socket that both the daemon and its clients use by default, in a directory that no other user can write to.
pub(crate) fn default_socket_path() -> PathBuf {
    let directory = match env::var_os("XDG_RUNTIME_DIR") {
        Some(directory) if !directory.is_empty() => PathBuf::from(directory),
        _ => env::home_dir().unwrap_or_default().join(".leasehold"),
    };
    directory.join("leasehold.sock")
}
