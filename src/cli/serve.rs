//! Wires up `leasehold serve`.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use futures::future::{OptionFuture, try_join_all};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::{Failure, refused};
use crate::{
    api::listen,
    base::request_id::new_request_id,
    chain::Chain,
    cluster::client::KubeClient,
    controllers::{self, install, market::live::MarketController},
    daemon::{Daemon, health, peer::server::PeerService},
    gateway,
    settings::{DaemonSettings, Settings, metadata::ServiceAddress, value::LogFormat},
};

/// How long calls in flight get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(10);
/// These threads parse manifests, so more than a few only cost memory.
const BLOCKING_THREADS: usize = 8;

pub(super) fn run(settings: Settings) -> Result<(), Failure> {
    start_logging(&settings.daemon);
    // Each waiting pod holds a connection, and the usual soft limit is 1024.
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    );
    let runtime =
        tokio::runtime::Builder::new_multi_thread().max_blocking_threads(BLOCKING_THREADS).enable_all().build();
    runtime.map_err(refused)?.block_on(serve(settings))
}

fn start_logging(settings: &DaemonSettings) {
    // Libraries log requests and replies, which hold tenants' secrets.
    let logger = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(format!("leasehold={}", settings.log_level)));
    let logger = logger.with_writer(io::stderr).with_target(false);
    match settings.log_format {
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
    }
}

async fn bind(setting: &str, address: SocketAddr) -> Result<TcpListener, Failure> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        refused(format!("cannot listen on {address} (--{setting}): {error}; give that flag another address"))
    })?;
    tracing::info!(address = %listener.local_addr().map_err(refused)?, "serving {setting}");
    Ok(listener)
}

pub(super) fn on_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("shutting down; tenants' pods keep running");
        trigger.cancel();
    });
    Ok(shutdown)
}

/// Also writes the port that it got, and where the daemon runs, into `settings`: the policies name them.
async fn bind_metadata(settings: &mut Settings) -> Result<Option<TcpListener>, Failure> {
    if !crate::builder::metadata::is_on(settings) {
        return Ok(None);
    }
    let (metadata, has_service) = (&mut settings.metadata, ServiceAddress::of(&settings.pods.metadata_url).is_some());
    metadata.in_cluster = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    if has_service && !metadata.in_cluster && !metadata.is_outside() {
        return Err(refused(
            "outside the cluster, --metadata-listen must be one address that pods can reach, such as 192.0.2.10:8445",
        ));
    }
    if settings.pods.metadata_url.starts_with("http:") != metadata.tls_cert.is_empty() && has_service {
        return Err(refused("--pod-metadata-url must start with https:// exactly when --metadata-tls-cert is set"));
    }
    let listener = bind("metadata-listen", metadata.listen).await?;
    metadata.listen = listener.local_addr().map_err(refused)?;
    Ok(Some(listener))
}

/// Binds the gateway's two listeners, and serves tenants in a task that ends at shutdown.
async fn start_gateway(daemon: &Daemon, chain: Arc<Chain>) -> Result<JoinHandle<()>, Failure> {
    let settings = &daemon.reader.environment().settings.gateway;
    let listeners = [
        bind("gateway-listen-address", settings.listen).await?,
        bind("gateway-grpc-listen-address", settings.grpc_listen).await?,
    ];
    let kube = daemon.cluster.client.clone();
    let serving = gateway::server::serve(daemon.reader.clone(), daemon.writer.clone(), kube, chain, listeners);
    Ok(tokio::spawn(serving.map_err(refused)?))
}

/// Binds every listener, starts the controllers, and returns once they have all shut down.
async fn serve(mut settings: Settings) -> Result<(), Failure> {
    let options = settings.daemon.clone();
    let shutdown = on_signal().map_err(refused)?;
    let client = KubeClient::connect(&options)
        .await
        .map_err(|cause| refused(format!("no cluster to use; give one with --kubeconfig: {cause}")))?;
    // Port 0 gives another port at each start, so such an address cannot name this replica.
    let metadata_address = settings.metadata.listen;
    let fixed_metadata_address = (metadata_address.port() > 0).then(|| metadata_address.to_string());
    let metadata_listener = bind_metadata(&mut settings).await?;
    let chain = Chain::new(&settings.chain).map_err(refused)?;
    let daemon = Daemon::new(client, settings, shutdown.clone());

    let api = listen::bind(&daemon.reader, &daemon.writer, chain.clone(), &options).await.map_err(refused)?;
    let identity = api.socket_locks.first().map_or_else(new_request_id, |lock| lock.identity.clone());
    // These tasks end at shutdown, once their connections have drained.
    let mut servers = Vec::new();
    let mut market = None;
    if let Some(chain) = &chain {
        market = MarketController::open(&daemon, chain).map_err(refused)?;
        servers.push(start_gateway(&daemon, chain.clone()).await?);
    }
    let peer_service = PeerService::new(daemon.cluster.clone(), daemon.leadership.clone(), daemon.store.clone());
    let (contact, peers) = peer_service.serve(bind("peer-listen", options.peer_listen).await?).map_err(refused)?;
    let probes = match options.metrics_listen {
        Some(address) => Some(health::serve(daemon.clone(), bind("metrics-listener", address).await?)),
        None => None,
    };
    if let Some(listener) = metadata_listener {
        let replica = fixed_metadata_address.unwrap_or_else(|| identity.clone());
        let serving = crate::metadata::server::serve(daemon.reader.clone(), daemon.cluster.clone(), listener, replica);
        servers.push(tokio::spawn(serving.map_err(refused)?));
    }

    let supervisor = controllers::supervisor(&daemon, api.locations, chain, market);
    let run_controllers = async {
        let Some(installed) = shutdown.run_until_cancelled(install::at_start(&daemon.cluster)).await else {
            return Ok(());
        };
        installed.map_err(refused)?;
        supervisor.run(identity, contact).await.map_err(refused)
    };
    let serve_api = async {
        let drained = async {
            shutdown.cancelled().await;
            tokio::time::sleep(DRAIN).await;
        };
        tokio::select! {
            ended = try_join_all(api.servers) => ended.map(drop).map_err(refused),
            () = drained => Ok(()),
        }
    };
    let serve_others = async { try_join_all(servers).await.map_err(refused) };
    tokio::select! {
        ended = async { tokio::try_join!(serve_api, serve_others, run_controllers) } => ended.map(drop),
        Err(error) = peers => Err(refused(error)),
        Some(Err(error)) = OptionFuture::from(probes) => Err(refused(error)),
    }
}
