//! `leasehold serve`: binds the listeners, puts the daemon together, and runs it until a signal.

use std::{env, io, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::{BoxFuture, OptionFuture, try_join_all};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tonic::transport;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::common::{colour, error::CliError, signals::cancel_on_signal};
use crate::{
    api::listen::{self, ApiParts},
    base::request_id::new_request_id,
    builder,
    chain::Chain,
    cluster::client::KubeClient,
    controllers::{self, install, market::controller::MarketController},
    daemon::{Daemon, health, peer::server::PeerService},
    gateway::{self, server::GatewayListeners},
    metadata,
    settings::{DaemonSettings, Settings, layers::EffectiveSetting, metadata::ServiceAddress, value::LogFormat},
};

/// How long calls in flight get to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// These threads read files and plan leases, so more than a few only cost memory.
const MAX_BLOCKING_THREADS: usize = 8;

/// Why the daemon cannot listen as its settings say.
#[derive(Debug, thiserror::Error)]
enum ListenSettingError {
    #[error("cannot listen on {address} (--{flag}): {source}; give that flag another address")]
    Bind { flag: &'static str, address: SocketAddr, source: io::Error },
    #[error("outside the cluster, --metadata-listen must be one address that pods can reach, such as 192.0.2.10:8445")]
    MetadataUnreachable,
    #[error("--pod-metadata-url must start with https:// exactly when --metadata-tls-cert is set")]
    MetadataSchemeMismatch,
}

/// Runs the daemon until it has shut down.
pub(super) fn run(settings: Settings, given_settings: Vec<EffectiveSetting>) -> Result<(), CliError> {
    start_logging(&settings.daemon);
    raise_open_file_limit();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().max_blocking_threads(MAX_BLOCKING_THREADS).enable_all().build();
    runtime.map_err(CliError::command)?.block_on(serve(settings, given_settings))
}

/// Raises the limit on open files as far as is allowed.
///
/// Each waiting pod holds a connection, and the usual soft limit is 1024.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

fn start_logging(settings: &DaemonSettings) {
    let level = settings.log_level.parse().unwrap_or(LevelFilter::INFO);
    // Only this crate logs, as libraries log requests and replies, which hold tenants' secrets.
    let only_ours = Targets::new().with_target("leasehold", level);
    let logger = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).with_target(false);
    match settings.log_format {
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).finish().with(only_ours).init(),
        LogFormat::Text => logger.with_ansi(colour::is_on_for_stderr()).finish().with(only_ours).init(),
    }
}

/// Binds the `address` that was given with `flag`, and logs the one that it got.
async fn bind(flag: &'static str, address: SocketAddr) -> Result<TcpListener, CliError> {
    let bound = TcpListener::bind(address).await;
    let listener = bound.map_err(|source| CliError::command(ListenSettingError::Bind { flag, address, source }))?;
    tracing::info!(address = %listener.local_addr().map_err(CliError::command)?, "serving {flag}");
    Ok(listener)
}

/// Binds the metadata service's listener, if the service is on.
///
/// It also writes the port that it got, and where the daemon runs, into `settings`: the network policies name them.
async fn bind_metadata(settings: &mut Settings) -> Result<Option<TcpListener>, CliError> {
    if !builder::metadata::is_on(settings) {
        return Ok(None);
    }
    settings.metadata.in_cluster = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    check_metadata_service(settings).map_err(CliError::command)?;
    let listener = bind("metadata-listen", settings.metadata.listen).await?;
    settings.metadata.listen = listener.local_addr().map_err(CliError::command)?;
    Ok(Some(listener))
}

/// Checks that pods can reach the metadata listener through the Service that their URL names, if it names one.
fn check_metadata_service(settings: &Settings) -> Result<(), ListenSettingError> {
    let url = &settings.pods.metadata_url;
    if ServiceAddress::of(url).is_none() {
        return Ok(());
    }
    if !settings.metadata.in_cluster && !settings.metadata.is_outside() {
        return Err(ListenSettingError::MetadataUnreachable);
    }
    if url.starts_with("http:") != settings.metadata.tls_cert.is_empty() {
        return Err(ListenSettingError::MetadataSchemeMismatch);
    }
    Ok(())
}

/// Binds the gateway's listeners, and serves tenants in a task that ends at shutdown.
async fn start_gateway(daemon: &Daemon, chain: Arc<Chain>) -> Result<JoinHandle<()>, CliError> {
    let settings = &daemon.reader.environment().settings.gateway;
    let challenges = SocketAddr::new(settings.listen.ip(), settings.acme.challenge_port);
    let listeners = GatewayListeners {
        rest: bind("gateway-listen-address", settings.listen).await?,
        grpc: bind("gateway-grpc-listen-address", settings.grpc_listen).await?,
        acme: if settings.acme.is_on { Some(bind("cert-issuer-http-challenge-port", challenges).await?) } else { None },
    };
    let kube = daemon.cluster.client.clone();
    let metrics = daemon.metrics.clone();
    let serving = gateway::server::serve(daemon.reader.clone(), daemon.writer.clone(), kube, chain, metrics, listeners);
    Ok(tokio::spawn(serving.map_err(CliError::command)?))
}

/// Binds every listener, starts the controllers, and returns once they have all shut down.
async fn serve(mut settings: Settings, given_settings: Vec<EffectiveSetting>) -> Result<(), CliError> {
    let options = settings.daemon.clone();
    let shutdown = cancel_on_signal().map_err(CliError::command)?;
    let client = KubeClient::connect(&options).await?;
    let configured_metadata_address = settings.metadata.listen;
    let metadata_listener = bind_metadata(&mut settings).await?;
    let chain = Chain::new(&settings.chain).map_err(CliError::command)?;
    let daemon = Daemon::new(client, settings, shutdown.clone());

    let parts = ApiParts {
        reader: daemon.reader.clone(),
        writer: daemon.writer.clone(),
        chain: chain.clone(),
        kube: daemon.cluster.client.clone(),
        given_settings,
    };
    let api = listen::bind(parts, &options).await.map_err(CliError::command)?;
    let identity = api.socket_locks.first().map_or_else(new_request_id, |lock| lock.identity.clone());
    // These tasks end at shutdown, once their connections have drained.
    let mut servers = Vec::new();
    let mut market = None;
    if let Some(chain) = &chain {
        market = MarketController::from_settings(&daemon, chain).map_err(CliError::command)?;
        servers.push(start_gateway(&daemon, chain.clone()).await?);
    }
    let peer_service = PeerService::new(daemon.cluster.clone(), daemon.leadership.clone(), daemon.store.clone());
    let (contact, peers) =
        peer_service.serve(bind("peer-listen", options.peer_listen).await?).map_err(CliError::command)?;
    let probes = match options.metrics_listen {
        Some(address) => Some(health::serve(daemon.clone(), bind("metrics-listener", address).await?)),
        None => None,
    };
    if let Some(listener) = metadata_listener {
        // Port 0 gives another port at each start, so such an address cannot name this replica.
        let is_fixed = configured_metadata_address.port() > 0;
        let replica = if is_fixed { configured_metadata_address.to_string() } else { identity.clone() };
        let serving = metadata::server::serve(daemon.reader.clone(), daemon.cluster.clone(), listener, replica);
        servers.push(tokio::spawn(serving.map_err(CliError::command)?));
    }

    let supervisor = controllers::supervisor(&daemon, api.locations, chain, market);
    let run_controllers = async {
        let Some(installed) = shutdown.run_until_cancelled(install::at_start(&daemon.cluster)).await else {
            return Ok(());
        };
        installed.map_err(CliError::command)?;
        supervisor.run(identity, contact).await.map_err(CliError::command)
    };
    let serve_api = serve_until_drained(api.servers, &shutdown);
    let serve_others = async { try_join_all(servers).await.map_err(CliError::command) };
    tokio::select! {
        ended = async { tokio::try_join!(serve_api, serve_others, run_controllers) } => ended.map(drop),
        Err(error) = peers => Err(CliError::command(error)),
        Some(Err(error)) = OptionFuture::from(probes) => Err(CliError::command(error)),
    }
}

/// Runs the operator API's `servers` until they end, or until [`DRAIN_TIMEOUT`] after the shutdown began.
async fn serve_until_drained(
    servers: Vec<BoxFuture<'static, Result<(), transport::Error>>>,
    shutdown: &CancellationToken,
) -> Result<(), CliError> {
    let drain_deadline = async {
        shutdown.cancelled().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        ended = try_join_all(servers) => ended.map(drop).map_err(CliError::command),
        () = drain_deadline => Ok(()),
    }
}
