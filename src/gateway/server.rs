//! The two listeners.

use std::{
    convert::Infallible,
    net::IpAddr,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{LazyConfigAcceptor, rustls::server::Acceptor, server::TlsStream};
use tonic::{Status, codegen::Service as _, service::Routes};

use super::{
    Allowance, Gateway,
    cache::Cache,
    caller::Peer,
    grpc,
    tls::{Certificates, Protocol},
    websocket::PING,
};
use crate::{
    chain::Chain,
    cluster::client::KubeClient,
    daemon::{reader::Reader, writer::Writer},
    net::{
        accept,
        limits::{CallerTable, CallerUsage},
    },
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// Also how long an HTTP/1.1 connection may idle.
const HEADER_DEADLINE: Duration = Duration::from_secs(10);
/// A gRPC connection is closed when no call has been open for this long.
const IDLE: Duration = Duration::from_mins(1);
const PONG_DEADLINE: Duration = Duration::from_secs(15);
/// A token with many grants is a few KiB.
const MAX_HEADERS_BYTES: u16 = 32 << 10;
const MAX_CALLS: u32 = 32;
const MAX_CONNECTIONS: usize = 512;
const SEND_BUFFER: usize = 64 << 10;
const UPKEEP: Duration = Duration::from_secs(2);
const DRAIN: Duration = Duration::from_secs(5);

struct Server {
    gateway: Arc<Gateway>,
    certificates: Certificates,
    grpc: Routes,
}

/// The returned future serves until shutdown. `listeners` are those of REST and of gRPC.
pub(crate) fn serve(
    reader: Reader,
    writer: Writer,
    kube: KubeClient,
    chain: Arc<Chain>,
    listeners: [TcpListener; 2],
) -> Result<impl Future<Output = ()>, String> {
    let settings = &reader.environment().settings;
    let certificates = Certificates::open(settings, &chain.provider)?;
    let gateway = Arc::new(Gateway {
        reader,
        writer,
        kube,
        chain,
        settings: settings.gateway.clone(),
        keys: Cache::default(),
        certificates: Cache::default(),
        status: Cache::default(),
        kube_version: Cache::default(),
        tenants: CallerTable::default(),
        sources: CallerTable::default(),
        all_streams: CallerUsage::default(),
        public_streams: CallerUsage::default(),
    });
    let server = Arc::new(Server {
        grpc: grpc::routes(gateway.clone()).map_err(|error| error.to_string())?,
        gateway,
        certificates,
    });
    let [rest, grpc] = listeners;
    Ok(async move {
        let upkeep = server.gateway.reader.shutdown().run_until_cancelled(server.upkeep());
        tokio::join!(upkeep, server.accept_all(rest, Protocol::Rest), server.accept_all(grpc, Protocol::Grpc));
    })
}

/// Marks a gRPC connection as used until its call's reply is dropped.
struct Call(Arc<Mutex<Instant>>);

impl Drop for Call {
    fn drop(&mut self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}

impl Server {
    async fn upkeep(&self) {
        let (gateway, is_idle) =
            (&self.gateway, |allowance: &Allowance| allowance.usage.is_idle() && allowance.look_ups.is_idle());
        loop {
            sleep(UPKEEP).await;
            self.certificates.reload();
            gateway.keys.sweep();
            gateway.certificates.sweep();
            gateway.tenants.forget(is_idle);
            gateway.sources.forget(is_idle);
        }
    }

    async fn accept_all(self: &Arc<Self>, listener: TcpListener, protocol: Protocol) {
        let limit = if self.gateway.settings.rate_limit == 0 { 0 } else { MAX_CONNECTIONS };
        let admit = |stream, address| {
            let (server, source) = (self.clone(), source(address));
            let place = self.gateway.sources.get(&source).usage.admit_connection(limit, 0)?;
            Some(async move {
                server.converse(stream, source, protocol).await;
                drop(place);
            })
        };
        accept::accept_all(listener, self.gateway.reader.shutdown(), DRAIN, admit).await;
    }

    async fn converse(&self, stream: TcpStream, address: IpAddr, protocol: Protocol) {
        let handshake = async {
            let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await.ok()?;
            let config = self.certificates.config(start.client_hello().server_name(), protocol).ok()?;
            start.into_stream(config).await.ok()
        };
        let Ok(Some(stream)) = timeout(HANDSHAKE_DEADLINE, Box::pin(handshake)).await else { return };
        let certificates =
            stream.get_ref().1.peer_certificates().unwrap_or_default().iter().map(|der| der.to_vec()).collect();
        let peer = Peer { address, certificates };
        match protocol {
            Protocol::Rest => Box::pin(self.speak_rest(stream, peer)).await,
            Protocol::Grpc => Box::pin(self.speak_grpc(stream, peer)).await,
        }
    }

    async fn speak_rest(&self, stream: TlsStream<TcpStream>, peer: Peer) {
        let gateway = self.gateway.clone();
        let handler = service_fn(move |request| {
            let (gateway, peer) = (gateway.clone(), peer.clone());
            async move { Ok::<_, Infallible>(gateway.respond(request, &peer).await.map(Full::new)) }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE).max_buf_size(MAX_HEADERS_BYTES.into());
        let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), handler).with_upgrades());
        if self.gateway.reader.shutdown().child_token().run_until_cancelled(serving.as_mut()).await.is_none() {
            serving.as_mut().graceful_shutdown();
            let _ = serving.await;
        }
    }

    async fn speak_grpc(&self, stream: TlsStream<TcpStream>, peer: Peer) {
        let (gateway, routes, last_call) =
            (self.gateway.clone(), self.grpc.clone(), Arc::new(Mutex::new(Instant::now())));
        let marks = Arc::downgrade(&last_call);
        let handler = service_fn(move |request: Request<Incoming>| {
            let (gateway, mut routes, peer, call) =
                (gateway.clone(), routes.clone(), peer.clone(), marks.upgrade().map(Call));
            async move {
                let response = match grpc::admit(&gateway, request, peer).await {
                    Ok(request) => routes.call(request).await?,
                    Err(refusal) => Status::from(refusal).into_http(),
                };
                Ok::<_, Infallible>(response.map(|body| body.map_frame(move |frame| (frame, &call).0)))
            }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .keep_alive_timeout(PONG_DEADLINE)
            .max_send_buf_size(SEND_BUFFER);
        builder.max_concurrent_streams(MAX_CALLS).max_header_list_size(MAX_HEADERS_BYTES.into());
        let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), handler));
        let idled = async {
            while Arc::strong_count(&last_call) > 1 || last_call.lock().is_ok_and(|ended| ended.elapsed() < IDLE) {
                sleep(PING).await;
            }
        };
        tokio::select! { _ = serving.as_mut() => return, () = idled => {}, () = self.gateway.reader.shutdown().child_token().cancelled_owned() => {} }
        serving.as_mut().graceful_shutdown();
        let _ = timeout(DRAIN, serving).await;
    }
}

/// Whoever has one IPv6 address has its whole /64.
fn source(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => std::net::Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        IpAddr::V4(address) => address.into(),
    }
}
