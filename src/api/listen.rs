//! Serves the operator API, with health and reflection, on its listeners.

use std::{fs, io, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Status,
    service::{InterceptorLayer, Routes},
    transport::{Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};
use tonic_health::ServingStatus;

use super::{
    fleet::Fleet,
    inventory::Inventory,
    location::Location,
    market::Market,
    operator::Operator,
    rollouts::Rollouts,
    socket::{self, Claim},
    tuning::Tuner,
};
use crate::{
    base::errors::root_cause,
    chain::Chain,
    client::{
        dial::{self, DaemonConnection},
        fleet::locations::Locations,
        proto::{
            location_wire::location_server::LocationServer,
            wire::{
                fleet_server::{self, FleetServer},
                inventory_server::{self, InventoryServer},
                market_server::{self, MarketServer},
                operator_server::{self, OperatorServer},
                rollouts_server::{self, RolloutsServer},
                tuner_server::{self, TunerServer},
            },
        },
    },
    daemon::{reader::Reader, writer::Writer},
    net::bearer::bearer_token,
    settings::{
        DaemonSettings,
        value::{Listen, Show},
    },
};

type Error = Box<dyn std::error::Error + Send + Sync>;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/operator.descriptors"));
const MIN_TOKEN_BYTES: usize = 16;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// Bound listeners. The servers end at shutdown, once the calls in flight are answered.
pub(crate) struct Listening {
    pub servers: Vec<BoxFuture<'static, Result<(), tonic::transport::Error>>>,
    pub claims: Vec<Claim>,
    /// The way to a fleet's locations, this one among them.
    pub locations: Arc<Locations>,
}

/// The error names the listener and the cause.
pub(crate) async fn bind(
    reader: &Reader,
    writer: &Writer,
    chain: Option<Arc<Chain>>,
    settings: &DaemonSettings,
) -> Result<Listening, String> {
    let locations =
        Arc::new(Locations::for_daemon(DaemonConnection::in_process(as_location(reader, writer, chain.clone()))));
    let routes = routes(reader, writer, chain, locations.clone()).await.map_err(|error| error.to_string())?;
    let mut listening = Listening { servers: Vec::new(), claims: Vec::new(), locations };
    let default = [Listen::Unix(dial::default_socket_path())];
    for listen in if settings.listen.is_empty() { &default[..] } else { &settings.listen } {
        let added = listening.add(listen, routes.clone(), reader.shutdown(), settings).await;
        added.map_err(|error| format!("cannot listen on {}: {}", listen.show(), root_cause(&*error)))?;
    }
    Ok(listening)
}

/// What a fleet's driver calls.
fn as_location(reader: &Reader, writer: &Writer, chain: Option<Arc<Chain>>) -> Routes {
    Routes::new(LocationServer::new(Location { reader: reader.clone(), writer: writer.clone(), chain }))
        .add_service(TunerServer::new(Tuner { reader: reader.clone(), writer: writer.clone() }))
}

async fn routes(
    reader: &Reader,
    writer: &Writer,
    chain: Option<Arc<Chain>>,
    locations: Arc<Locations>,
) -> Result<Routes, Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let report = async move |status| {
        for service in [
            "",
            operator_server::SERVICE_NAME,
            inventory_server::SERVICE_NAME,
            tuner_server::SERVICE_NAME,
            market_server::SERVICE_NAME,
            rollouts_server::SERVICE_NAME,
            fleet_server::SERVICE_NAME,
        ] {
            reporter.set_service_status(service, status).await;
        }
    };
    report(ServingStatus::NotServing).await;
    let watched = reader.clone();
    tokio::spawn(async move {
        while watched.wait_until_synced().await.is_err() {}
        report(ServingStatus::Serving).await;
        watched.shutdown().cancelled().await;
        report(ServingStatus::NotServing).await;
    });
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = as_location(reader, writer, chain.clone())
        .add_service(OperatorServer::new(Operator { reader: reader.clone(), writer: writer.clone(), chain }))
        .add_service(InventoryServer::new(Inventory { reader: reader.clone(), writer: writer.clone() }))
        .add_service(FleetServer::new(Fleet { reader: reader.clone(), writer: writer.clone(), locations }))
        .add_service(MarketServer::new(Market { reader: reader.clone(), writer: writer.clone() }))
        .add_service(RolloutsServer::new(Rollouts { reader: reader.clone(), writer: writer.clone() }))
        .add_service(health);
    Ok(routes.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?))
}

impl Listening {
    async fn add(
        &mut self,
        listen: &Listen,
        routes: Routes,
        shutdown: &CancellationToken,
        settings: &DaemonSettings,
    ) -> Result<(), Error> {
        let shutdown = shutdown.clone().cancelled_owned();
        let (server, address) = match listen {
            Listen::Unix(path) => {
                let (listener, claim) = socket::bind(path)?;
                self.claims.push(claim);
                let incoming = UnixListenerStream::new(listener);
                (
                    Server::builder().add_routes(routes).serve_with_incoming_shutdown(incoming, shutdown).boxed(),
                    listen.clone(),
                )
            }
            Listen::Tcp(address) => {
                let token = read_token(&settings.token_file)?;
                let guard = InterceptorLayer::new(move |request| admit(request, token.as_deref()));
                let server = Server::builder().tls_config(tls(settings)?)?.http2_keepalive_interval(Some(KEEP_ALIVE));
                let listener = TcpListener::bind(address).await?;
                let bound = Listen::Tcp(listener.local_addr()?);
                let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
                (server.layer(guard).add_routes(routes).serve_with_incoming_shutdown(incoming, shutdown).boxed(), bound)
            }
        };
        tracing::info!(address = address.show(), "serving the operator API");
        self.servers.push(server);
        Ok(())
    }
}

fn read(path: &str) -> io::Result<String> {
    let text = fs::read_to_string(path).map_err(|error| io::Error::other(format!("cannot read {path}: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

fn read_token(path: &str) -> io::Result<Option<String>> {
    let Some(token) = (!path.is_empty()).then(|| read(path)).transpose()? else { return Ok(None) };
    if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let fix = format!(
            "{path} must hold one token of {MIN_TOKEN_BYTES} or more characters; `openssl rand -hex 32` makes one"
        );
        return Err(io::Error::other(fix));
    }
    Ok(Some(token))
}

fn tls(settings: &DaemonSettings) -> io::Result<ServerTlsConfig> {
    let identity = Identity::from_pem(read(&settings.tls_cert)?, read(&settings.tls_key)?);
    let tls = ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_DEADLINE);
    if settings.client_ca.is_empty() {
        return Ok(tls);
    }
    // `admit` turns away a client with no certificate, and can tell it why.
    Ok(tls.client_ca_root(Certificate::from_pem(read(&settings.client_ca)?)).client_auth_optional(true))
}

/// A client certificate is there only if the handshake has verified it.
fn admit(request: Request<()>, token: Option<&str>) -> Result<Request<()>, Status> {
    let given = request.metadata().get("authorization").and_then(|value| bearer_token(value.to_str().ok()?));
    let has_token = token.zip(given).is_some_and(|(token, given)| token.as_bytes().ct_eq(given.as_bytes()).into());
    if has_token || request.peer_certs().is_some_and(|chain| !chain.is_empty()) {
        return Ok(request);
    }
    Err(Status::unauthenticated(
        "the daemon does not know this client; give its token with --token-file, or a certificate with --client-cert",
    ))
}
