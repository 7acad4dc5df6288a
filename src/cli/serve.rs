//! Wires up `leasehold serve`.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    time::Duration,
};

use futures::future::{OptionFuture, try_join_all};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::Failure;
use crate::{
    api::listen,
    cluster::client::Client,
    daemon::{Daemon, health, intake::new_request_id, peer},
    settings::{DaemonSettings, Settings, value::LogFormat},
};

/// How long calls in flight get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(10);
/// These threads parse manifests, so more than a few only cost memory.
const BLOCKING_THREADS: usize = 8;

pub(super) fn run(settings: Settings) -> Result<(), Failure> {
    start_logging(&settings.daemon);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().max_blocking_threads(BLOCKING_THREADS).enable_all().build();
    runtime.map_err(refused)?.block_on(serve(settings))
}

fn refused(cause: impl std::fmt::Display) -> Failure {
    Failure::Refused(cause.to_string())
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
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| refused(format!("cannot listen on {address} (--{setting}): {error}")))?;
    tracing::info!(address = %listener.local_addr().map_err(refused)?, "serving {setting}");
    Ok(listener)
}

fn on_signal() -> io::Result<CancellationToken> {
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

async fn serve(settings: Settings) -> Result<(), Failure> {
    let (options, shutdown) = (settings.daemon.clone(), on_signal().map_err(refused)?);
    let client = Client::connect(&options)
        .await
        .map_err(|cause| refused(format!("no cluster to use; give one with --kubeconfig: {cause}")))?;
    let daemon = Daemon::new(client, settings, shutdown.clone());

    let api = listen::bind(&daemon, &options).await.map_err(refused)?;
    let (contact, peers) =
        peer::serve(daemon.clone(), bind("peer-listen", options.peer_listen).await?).map_err(refused)?;
    let probes = OptionFuture::from(options.metrics_listen.map(|address| bind("metrics-listener", address)))
        .await
        .transpose()?;
    let probes = OptionFuture::from(probes.map(|listener| health::serve(daemon.clone(), listener)));
    let identity = api.claims.first().map_or_else(new_request_id, |claim| claim.identity.clone());

    let calls = async {
        tokio::select! {
            ended = try_join_all(api.servers) => ended.map(drop).map_err(refused),
            () = async { shutdown.cancelled().await; tokio::time::sleep(DRAIN).await } => Ok(()),
        }
    };
    let work =
        async { tokio::try_join!(calls, async { daemon.clone().run(identity, contact).await.map_err(refused) }) };
    tokio::select! {
        ended = work => ended.map(drop),
        Err(error) = peers => Err(refused(error)),
        Some(Err(error)) = probes => Err(refused(error)),
    }
}
