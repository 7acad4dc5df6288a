//! Accepts connections on the gateway's two listeners, and speaks TLS and HTTP on each.

use std::{
    convert::Infallible,
    io::ErrorKind,
    net::IpAddr,
    pin::pin,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::body::Body;
use http::Request;
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use proxy_header::{ParseConfig, io::ProxiedStream};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{LazyConfigAcceptor, rustls::server::Acceptor, server::TlsStream};

use super::{
    acme_challenge,
    caller::TlsClient,
    connections::{Connection, Source},
    grpc::GrpcApi,
    rest::RestApi,
    state::Gateway,
    tls::{GatewayPort, ServerCertificateError, ServerCertificates},
    websocket::PING_INTERVAL,
};
use crate::{
    chain::Chain,
    cluster::client::KubeClient,
    daemon::{metrics::Metrics, reader::Reader, writer::Writer},
    net::accept,
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// How long a request's headers may take, which is also how long an HTTP/1.1 connection may idle.
const HEADER_DEADLINE: Duration = Duration::from_secs(10);
/// A gRPC connection is closed when no call has been open for this long.
const GRPC_IDLE_TIMEOUT: Duration = Duration::from_mins(1);
const PONG_DEADLINE: Duration = Duration::from_secs(15);
/// A token with many grants is a few KiB.
const MAX_HEADERS_BYTES: u16 = 32 << 10;
const MAX_CALLS_PER_CONNECTION: u32 = 32;
const MAX_SEND_BUFFER_BYTES: usize = 64 << 10;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);
/// How often the Secrets with the certificates that the leader renews are read.
const SECRETS_INTERVAL: Duration = Duration::from_secs(5);
/// How long clients are kept waiting at the start for those certificates.
const FIRST_READ_DEADLINE: Duration = Duration::from_secs(2);
/// How long a connection that is being closed may take to finish its calls.
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

/// A client's TCP connection, past the PROXY header if it came with one.
type ClientStream = ProxiedStream<TcpStream>;

/// Why the gateway cannot start.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GatewayStartError {
    #[error(transparent)]
    Certificates(#[from] ServerCertificateError),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// The gateway's listeners.
pub(crate) struct GatewayListeners {
    pub rest: TcpListener,
    pub grpc: TcpListener,
    /// The listener for HTTP-01 challenges, if ACME is on.
    pub acme: Option<TcpListener>,
}

/// What the listeners need to serve a connection.
struct GatewayServer {
    gateway: Arc<Gateway>,
    certificates: ServerCertificates,
    rest: RestApi,
    grpc: GrpcApi,
    /// Whether the log says already that a trusted proxy has sent no PROXY header.
    has_reported_proxy: AtomicBool,
}

/// Prepares the gateway, and returns the future that serves it until shutdown.
pub(crate) fn serve(
    reader: Reader,
    writer: Writer,
    kube: KubeClient,
    chain: Arc<Chain>,
    metrics: Arc<Metrics>,
    listeners: GatewayListeners,
) -> Result<impl Future<Output = ()>, GatewayStartError> {
    let certificates = ServerCertificates::open(&reader.environment().settings, &chain.provider, &kube)?;
    let gateway = Arc::new(Gateway::new(reader, writer, kube, chain));
    let rest = RestApi::new(gateway.clone());
    let grpc = GrpcApi::new(gateway.clone())?;
    let server =
        Arc::new(GatewayServer { gateway, certificates, rest, grpc, has_reported_proxy: AtomicBool::new(false) });
    Ok(async move {
        let shutdown = server.gateway.reader.shutdown();
        let _ = timeout(FIRST_READ_DEADLINE, server.certificates.stored.refresh()).await;
        tokio::join!(
            shutdown.run_until_cancelled(server.upkeep(&metrics)),
            shutdown.run_until_cancelled(server.read_secrets()),
            server.accept_all(listeners.rest, GatewayPort::Rest),
            server.accept_all(listeners.grpc, GatewayPort::Grpc),
            server.answer_challenges(listeners.acme),
        );
    })
}

impl GatewayServer {
    /// Keeps sweeping the caches, and reporting when the certificates end.
    async fn upkeep(&self, metrics: &Metrics) {
        loop {
            for (kind, expiry) in self.certificates.expiries() {
                metrics.certificate_expiry.get_or_create(&[("certificate", kind)]).set(expiry);
            }
            sleep(UPKEEP_INTERVAL).await;
            self.gateway.sweep();
        }
    }

    async fn read_secrets(&self) {
        loop {
            sleep(SECRETS_INTERVAL).await;
            self.certificates.stored.refresh().await;
        }
    }

    /// Answers ACME challenges on `listener`, if there is one, until shutdown.
    async fn answer_challenges(self: &Arc<Self>, listener: Option<TcpListener>) {
        let Some(listener) = listener else { return };
        let slots = Arc::new(Semaphore::new(acme_challenge::MAX_CONNECTIONS));
        let serve = |stream, _| {
            let slot = slots.clone().try_acquire_owned().ok()?;
            let server = self.clone();
            Some(async move {
                acme_challenge::serve(stream, &server.certificates.stored).await;
                drop(slot);
            })
        };
        accept::accept_all(listener, self.gateway.reader.shutdown(), DRAIN_DEADLINE, serve).await;
    }

    /// Serves each connection to `listener` until shutdown.
    async fn accept_all(self: &Arc<Self>, listener: TcpListener, port: GatewayPort) {
        let serve = |stream, peer| Some(self.clone().serve_until_evicted(stream, peer, port));
        accept::accept_all(listener, self.gateway.reader.shutdown(), DRAIN_DEADLINE, serve).await;
    }

    async fn serve_until_evicted(self: Arc<Self>, stream: TcpStream, peer: IpAddr, port: GatewayPort) {
        let Some((stream, source)) = self.find_source(stream, peer).await else { return };
        // Lifting the rate limit lifts the limit on connections too.
        let connection = Arc::new(self.gateway.connections.open(source, self.gateway.settings.rate_limit > 0));
        let evicted = connection.evicted().clone();
        evicted.run_until_cancelled(Box::pin(self.serve_connection(stream, connection, port))).await;
    }

    /// Finds the source of a connection from `peer`, which the PROXY header names if that is a trusted proxy.
    ///
    /// Such a proxy must send the header. If it could leave it out, its clients could send one of their own through it.
    async fn find_source(&self, stream: TcpStream, peer: IpAddr) -> Option<(ClientStream, Source)> {
        if !self.gateway.settings.trusted_proxies.iter().any(|range| range.contains(&peer)) {
            return Some((ProxiedStream::unproxied(stream), Source::of(peer)));
        }
        let config = ParseConfig { include_tlvs: false, allow_v1: true, allow_v2: true };
        match timeout(HANDSHAKE_DEADLINE, ProxiedStream::create_from_tokio(stream, config)).await.ok()? {
            Ok(stream) => {
                let client = stream.proxy_header().proxied_address();
                let source = client.map_or(Source::Unknown, |client| Source::of(client.source.ip()));
                Some((stream, source))
            }
            Err(error) => {
                if error.kind() == ErrorKind::InvalidData && !self.has_reported_proxy.swap(true, Ordering::Relaxed) {
                    tracing::warn!(%peer, "a proxy in gateway-trusted-proxies sends no PROXY header, so its connections are closed");
                }
                None
            }
        }
    }

    async fn serve_connection(&self, stream: ClientStream, connection: Arc<Connection>, port: GatewayPort) {
        let Ok(Some(stream)) = timeout(HANDSHAKE_DEADLINE, Box::pin(self.handshake(stream, port))).await else {
            return;
        };
        let (_, session) = stream.get_ref();
        let certificates = session.peer_certificates().unwrap_or_default().iter().map(|der| der.to_vec()).collect();
        let client = TlsClient { connection, certificates };
        match port {
            GatewayPort::Rest => Box::pin(self.serve_rest(stream, client)).await,
            GatewayPort::Grpc => Box::pin(self.serve_grpc(stream, client)).await,
        }
    }

    /// Completes a TLS handshake, with the certificate for the name that the client asks for.
    async fn handshake(&self, stream: ClientStream, port: GatewayPort) -> Option<TlsStream<ClientStream>> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await.ok()?;
        let config = self.certificates.config(start.client_hello().server_name(), port).ok()?;
        start.into_stream(config).await.ok()
    }

    /// Speaks HTTP/1.1 until the connection ends or becomes a websocket.
    async fn serve_rest(&self, stream: TlsStream<ClientStream>, client: TlsClient) {
        let api = self.rest.clone();
        let handler = service_fn(move |request: Request<Incoming>| {
            let response = api.clone().respond(request.map(Body::new), client.clone());
            async move { Ok::<_, Infallible>(response.await) }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE).max_buf_size(MAX_HEADERS_BYTES.into());
        let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), handler).with_upgrades());

        let shutdown = self.gateway.reader.shutdown().child_token();
        if shutdown.run_until_cancelled(serving.as_mut()).await.is_none() {
            serving.as_mut().graceful_shutdown();
            let _ = serving.await;
        }
    }

    /// Speaks HTTP/2 until the connection ends or has been idle for too long.
    async fn serve_grpc(&self, stream: TlsStream<ClientStream>, client: TlsClient) {
        let api = self.grpc.clone();
        let last_call = Arc::new(Mutex::new(Instant::now()));
        let weak_last_call = Arc::downgrade(&last_call);
        let handler = service_fn(move |request: Request<Incoming>| {
            let call = weak_last_call.upgrade().map(OpenCall);
            let response = api.clone().respond(request, client.clone());
            async move {
                // The body owns the mark, so a stream counts as open until its last frame has been sent.
                let keep_open = move |frame| {
                    let _owned = &call;
                    frame
                };
                Ok::<_, Infallible>(response.await.map(|body| body.map_frame(keep_open)))
            }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PONG_DEADLINE)
            .max_send_buf_size(MAX_SEND_BUFFER_BYTES)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .max_header_list_size(MAX_HEADERS_BYTES.into());
        let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), handler));

        let shutdown = self.gateway.reader.shutdown().child_token();
        tokio::select! {
            _ = serving.as_mut() => return,
            () = until_idle(&last_call) => {}
            () = shutdown.cancelled() => {}
        }
        serving.as_mut().graceful_shutdown();
        let _ = timeout(DRAIN_DEADLINE, serving).await;
    }
}

/// Marks a gRPC connection as in use. Dropping it records the time at which the call ended.
struct OpenCall(Arc<Mutex<Instant>>);

impl Drop for OpenCall {
    fn drop(&mut self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}

/// Returns once no [`OpenCall`] shares `last_call`, and none has for [`GRPC_IDLE_TIMEOUT`].
async fn until_idle(last_call: &Arc<Mutex<Instant>>) {
    loop {
        let has_open_call = Arc::strong_count(last_call) > 1;
        let was_just_used = last_call.lock().is_ok_and(|ended| ended.elapsed() < GRPC_IDLE_TIMEOUT);
        if !has_open_call && !was_just_used {
            return;
        }
        sleep(PING_INTERVAL).await;
    }
}
