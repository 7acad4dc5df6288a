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
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::{Failure, refused};
use crate::{
    api::listen,
    base::request_id::new_request_id,
    chain::Chain,
    cluster::client::KubeClient,
    controllers::{chain_follower::follower, market::live::Market},
    daemon::{Daemon, health, peer},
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

/// With the chain follower and the market. The task ends at shutdown.
async fn start_gateway(daemon: &Arc<Daemon>, chain: Arc<Chain>) -> Result<tokio::task::JoinHandle<()>, Failure> {
    let (settings, market) = (&daemon.environment().settings.gateway, Market::open(daemon, &chain).map_err(refused)?);
    let listeners = [
        bind("gateway-listen-address", settings.listen).await?,
        bind("gateway-grpc-listen-address", settings.grpc_listen).await?,
    ];
    let (serving, following) = (
        gateway::server::serve(daemon.clone(), chain.clone(), listeners).map_err(refused)?,
        follower::run(daemon.clone(), chain),
    );
    let trading = OptionFuture::from(market.map(|market| tokio::spawn(market.run())));
    Ok(tokio::spawn(async {
        tokio::join!(serving, following, trading);
    }))
}

async fn serve(mut settings: Settings) -> Result<(), Failure> {
    let (options, shutdown) = (settings.daemon.clone(), on_signal().map_err(refused)?);
    let client = KubeClient::connect(&options)
        .await
        .map_err(|cause| refused(format!("no cluster to use; give one with --kubeconfig: {cause}")))?;
    let fixed_address = Some(settings.metadata.listen).filter(|address| address.port() > 0);
    let metadata = bind_metadata(&mut settings).await?;
    let chain = Chain::new(&settings.chain).map_err(refused)?;
    let daemon = Daemon::new(client, settings, shutdown.clone());

    let api = listen::bind(&daemon, chain.clone(), &options).await.map_err(refused)?;
    tokio::spawn(crate::controllers::fleet::run(daemon.clone(), api.locations.clone()));
    let gateway = OptionFuture::from(chain.map(|chain| start_gateway(&daemon, chain))).await.transpose()?;
    let (contact, peers) =
        peer::serve(daemon.clone(), bind("peer-listen", options.peer_listen).await?).map_err(refused)?;
    let probes = OptionFuture::from(options.metrics_listen.map(|address| bind("metrics-listener", address)))
        .await
        .transpose()?;
    let probes = OptionFuture::from(probes.map(|listener| health::serve(daemon.clone(), listener)));
    let identity = api.claims.first().map_or_else(new_request_id, |claim| claim.identity.clone());

    let replica = fixed_address.map_or_else(|| identity.clone(), |address| address.to_string());
    let metadata = metadata.map(|listener| crate::metadata::server::serve(daemon.clone(), listener, replica));
    let metadata = OptionFuture::from(metadata.transpose().map_err(refused)?.map(tokio::spawn));

    let calls = async {
        tokio::select! {
            ended = try_join_all(api.servers) => ended.map(drop).map_err(refused),
            () = async { shutdown.cancelled().await; tokio::time::sleep(DRAIN).await } => Ok(()),
        }
    };
    let work = async {
        tokio::try_join!(
            calls,
            async { metadata.await.transpose().map_err(refused) },
            async { OptionFuture::from(gateway).await.transpose().map_err(refused) },
            async { daemon.clone().run(identity, contact).await.map_err(refused) }
        )
    };
    tokio::select! {
        ended = work => ended.map(drop),
        Err(error) = peers => Err(refused(error)),
        Some(Err(error)) = probes => Err(refused(error)),
    }
}
