//! Serves the operator API, with health and reflection, on its listeners.

use std::{fs, future::ready, io, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::{rustls::ServerConfig, server::TlsStream};
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::{
    service::{InterceptorLayer, Routes},
    transport::{self, Server, server::TcpIncoming},
};
use tonic_health::{ServingStatus, server::HealthReporter};
use tonic_reflection::server as reflection;
use tower::util::MapRequestLayer;

use super::{
    access::{self, Gate},
    blocks::BlocksService,
    fleet::FleetService,
    inventory::InventoryService,
    location::LocationService,
    market::MarketService,
    nodes::NodesService,
    operator::OperatorService,
    rollouts::RolloutsService,
    socket::{self, SocketError, SocketLock},
    tuning::TunerService,
};
use crate::{
    chain::Chain,
    client::{
        dial::{self, DaemonConnection},
        fleet::locations::LocationConnections,
        proto::{
            location_wire::location_server::LocationServer,
            wire::{
                blocks_server::{self, BlocksServer},
                fleet_server::{self, FleetServer},
                inventory_server::{self, InventoryServer},
                market_server::{self, MarketServer},
                nodes_server::{self, NodesServer},
                operator_server::{self, OperatorServer},
                rollouts_server::{self, RolloutsServer},
                tuner_server::{self, TunerServer},
            },
        },
    },
    cluster::client::KubeClient,
    daemon::{reader::Reader, writer::Writer},
    net::certificate_files::{CertificateFiles, PemError, PemFiles, PemPaths},
    settings::{
        DaemonSettings,
        layers::EffectiveSetting,
        value::{Listen, ShowValue},
    },
};

/// How often the health service looks at whether the replica is ready.
const HEALTH_PERIOD: std::time::Duration = std::time::Duration::from_secs(1);
const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/operator.descriptors"));
const MIN_TOKEN_BYTES: usize = 16;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// How many handshakes may be under way on one listener.
const MAX_HANDSHAKES: usize = 4096;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// The names that the health service answers for. The empty one stands for the whole server.
const HEALTH_CHECKED_SERVICES: [&str; 9] = [
    "",
    operator_server::SERVICE_NAME,
    inventory_server::SERVICE_NAME,
    nodes_server::SERVICE_NAME,
    tuner_server::SERVICE_NAME,
    market_server::SERVICE_NAME,
    rollouts_server::SERVICE_NAME,
    fleet_server::SERVICE_NAME,
    blocks_server::SERVICE_NAME,
];

/// Why the operator API cannot be served.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OperatorApiError {
    #[error(transparent)]
    Reflection(#[from] reflection::Error),
    #[error("cannot listen on {}: {source}", .address.show())]
    Listen { address: Listen, source: ListenerError },
}

/// Why one listener cannot be set up.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ListenerError {
    #[error(transparent)]
    Socket(#[from] SocketError),
    #[error(transparent)]
    Tcp(io::Error),
    #[error("cannot read {path}: {source}")]
    Unreadable { path: String, source: io::Error },
    #[error("{path} must hold one token of {MIN_TOKEN_BYTES} or more characters; `openssl rand -hex 32` makes one")]
    InvalidToken { path: String },
    #[error(
        "api-token-file and api-read-only-token-file hold the same token; make another with `openssl rand -hex 32`"
    )]
    SameTokens,
    #[error("cannot use --api-tls-cert: {0}")]
    Certificate(#[from] PemError),
}

/// The operator API with its listeners bound, ready to be served.
pub(crate) struct OperatorApi {
    /// A server for each listener. They end at shutdown, once the calls in flight are answered.
    pub servers: Vec<BoxFuture<'static, Result<(), transport::Error>>>,
    /// A lock for each Unix socket, to be held for as long as the daemon runs.
    pub socket_locks: Vec<SocketLock>,
    /// The connections to a fleet's locations, this one among them.
    pub locations: Arc<LocationConnections>,
}

/// What the services are made from.
pub(crate) struct ApiParts {
    pub reader: Reader,
    pub writer: Writer,
    pub chain: Option<Arc<Chain>>,
    /// The client that runs commands in pods.
    pub kube: KubeClient,
    /// Each setting as the daemon was started with it.
    pub given_settings: Vec<EffectiveSetting>,
}

/// Binds every listener in `settings`, or the default socket if they name none.
pub(crate) async fn bind(parts: ApiParts, settings: &DaemonSettings) -> Result<OperatorApi, OperatorApiError> {
    let ApiParts { reader, writer, chain, .. } = &parts;
    let local = DaemonConnection::in_process(location_routes(reader, writer, chain.clone()));
    let locations = Arc::new(LocationConnections::for_daemon(local));
    let routes = all_routes(&parts, locations.clone()).await?;

    let mut api = OperatorApi { servers: Vec::new(), socket_locks: Vec::new(), locations };
    let default = [Listen::Unix(dial::default_socket_path())];
    let addresses = if settings.listen.is_empty() { &default[..] } else { &settings.listen };
    for address in addresses {
        let added = api.add_listener(address, routes.clone(), reader.shutdown(), settings).await;
        added.map_err(|source| OperatorApiError::Listen { address: address.clone(), source })?;
    }
    Ok(api)
}

/// The services that a fleet's driving daemon calls at a location.
fn location_routes(reader: &Reader, writer: &Writer, chain: Option<Arc<Chain>>) -> Routes {
    Routes::new(LocationServer::new(LocationService { reader: reader.clone(), writer: writer.clone(), chain }))
        .add_service(TunerServer::new(TunerService { reader: reader.clone(), writer: writer.clone() }))
}

/// Every service. It also starts the task that keeps the health service up to date.
async fn all_routes(parts: &ApiParts, locations: Arc<LocationConnections>) -> Result<Routes, reflection::Error> {
    let ApiParts { reader, writer, chain, kube, given_settings } = parts;
    let (reporter, health) = tonic_health::server::health_reporter();
    set_health(&reporter, ServingStatus::NotServing).await;
    tokio::spawn(report_health(reporter, reader.clone()));

    Ok(location_routes(reader, writer, chain.clone())
        .add_service(OperatorServer::new(OperatorService {
            reader: reader.clone(),
            writer: writer.clone(),
            chain: chain.clone(),
            kube: kube.clone(),
            given_settings: given_settings.clone(),
        }))
        .add_service(BlocksServer::new(BlocksService { reader: reader.clone(), writer: writer.clone() }))
        .add_service(InventoryServer::new(InventoryService { reader: reader.clone(), writer: writer.clone() }))
        .add_service(NodesServer::new(NodesService { reader: reader.clone(), writer: writer.clone() }))
        .add_service(FleetServer::new(FleetService { reader: reader.clone(), writer: writer.clone(), locations }))
        .add_service(MarketServer::new(MarketService {
            reader: reader.clone(),
            writer: writer.clone(),
            chain: chain.clone(),
        }))
        .add_service(RolloutsServer::new(RolloutsService { reader: reader.clone(), writer: writer.clone() }))
        .add_service(health)
        .add_service(reflection_builder().build_v1()?)
        .add_service(reflection_builder().build_v1alpha()?))
}

fn reflection_builder() -> reflection::Builder<'static> {
    reflection::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}

/// Reports the services as serving whenever the replica is ready.
async fn report_health(reporter: HealthReporter, reader: Reader) {
    while reader.wait_until_synced().await.is_err() {}
    let mut was_ready = false;
    while !reader.shutdown().is_cancelled() {
        let is_ready = reader.is_ready();
        if is_ready != was_ready {
            set_health(&reporter, if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing }).await;
            was_ready = is_ready;
        }
        reader.shutdown().run_until_cancelled(tokio::time::sleep(HEALTH_PERIOD)).await;
    }
    set_health(&reporter, ServingStatus::NotServing).await;
}

async fn set_health(reporter: &HealthReporter, status: ServingStatus) {
    for service in HEALTH_CHECKED_SERVICES {
        reporter.set_service_status(service, status).await;
    }
}

impl OperatorApi {
    /// Binds `address`, and adds its server.
    async fn add_listener(
        &mut self,
        address: &Listen,
        routes: Routes,
        shutdown: &CancellationToken,
        settings: &DaemonSettings,
    ) -> Result<(), ListenerError> {
        let shutdown = shutdown.clone().cancelled_owned();
        let bound = match address {
            Listen::Unix(path) => {
                let (listener, lock) = socket::bind(path)?;
                self.socket_locks.push(lock);
                let incoming = UnixListenerStream::new(listener);
                let guard = InterceptorLayer::new(|request| Gate::Socket.admit(request));
                let router =
                    Server::builder().layer(MapRequestLayer::new(access::note_path)).layer(guard).add_routes(routes);
                self.servers.push(router.serve_with_incoming_shutdown(incoming, shutdown).boxed());
                address.clone()
            }
            Listen::Tcp(address) => {
                let gate = tls_gate(settings)?;
                let guard = InterceptorLayer::new(move |request| gate.admit(request));
                let certificate = open_certificate(settings)?;
                let server = Server::builder().http2_keepalive_interval(Some(KEEP_ALIVE_INTERVAL));
                let listener = TcpListener::bind(address).await.map_err(ListenerError::Tcp)?;
                let bound = listener.local_addr().map_err(ListenerError::Tcp)?;
                let incoming = with_tls(TcpIncoming::from(listener).with_nodelay(Some(true)), certificate);
                let router = server.layer(MapRequestLayer::new(access::note_path)).layer(guard).add_routes(routes);
                self.servers.push(router.serve_with_incoming_shutdown(incoming, shutdown).boxed());
                Listen::Tcp(bound)
            }
        };
        tracing::info!(address = bound.show(), "serving the operator API");
        Ok(())
    }
}

/// Reads the tokens that a TCP listener takes.
fn tls_gate(settings: &DaemonSettings) -> Result<Gate, ListenerError> {
    let token = read_token(&settings.token_file)?;
    let read_only_token = read_token(&settings.read_only_token_file)?;
    if token.is_some() && token == read_only_token {
        return Err(ListenerError::SameTokens);
    }
    Ok(Gate::Tls { token, read_only_token })
}

/// Reads a text file, without its byte order mark and the white space around it.
fn read_trimmed(path: &str) -> Result<String, ListenerError> {
    let text = fs::read_to_string(path).map_err(|source| ListenerError::Unreadable { path: path.into(), source })?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

/// Reads the token that clients must send. There is none if `path` is empty.
fn read_token(path: &str) -> Result<Option<String>, ListenerError> {
    if path.is_empty() {
        return Ok(None);
    }
    let token = read_trimmed(path)?;
    if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ListenerError::InvalidToken { path: path.into() });
    }
    Ok(Some(token))
}

/// Loads the API's certificate. A client with none of its own gets in: its [`Gate`] can tell it why it is refused.
fn open_certificate(settings: &DaemonSettings) -> Result<CertificateFiles<ServerConfig>, PemError> {
    let paths = PemPaths::new("api-tls-cert", &settings.tls_cert, &settings.tls_key);
    CertificateFiles::open(PemPaths { client_authority: settings.client_ca.clone(), ..paths }, PemFiles::server_config)
}

/// The connections whose handshake succeeds. tonic's own TLS would keep the first certificate for good.
fn with_tls(
    connections: TcpIncoming,
    certificate: CertificateFiles<ServerConfig>,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let certificate = Arc::new(certificate);
    let handshakes = connections.map(move |connection| {
        let certificate = certificate.clone();
        async move {
            match connection {
                Ok(stream) => timeout(HANDSHAKE_DEADLINE, certificate.accept(stream)).await.ok().flatten().map(Ok),
                Err(error) => Some(Err(error)),
            }
        }
    });
    handshakes.buffer_unordered(MAX_HANDSHAKES).filter_map(ready)
}
