//! The listener: HTTP/1.1, HTTP/2 and gRPC on one port, with or without TLS.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::{Either, Full};
use hyper::{
    body::{Bytes, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::rustls::ServerConfig;
use tonic::service::Routes;
use tower::Service;

use super::{connection::PodConnection, grpc, http::respond, service::MetadataService};
use crate::{
    cluster::Cluster,
    daemon::reader::Reader,
    net::{
        accept,
        certificate_files::{CertificateFiles, PemError, PemFiles, PemPaths},
    },
};

const MAX_HEADERS_BYTES: u16 = 16 << 10;
const MAX_CALLS_PER_CONNECTION: u32 = 64;
/// How long open connections may take to finish their calls at shutdown.
const DRAIN_DEADLINE: Duration = Duration::from_secs(2);

/// Why the metadata service cannot start.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MetadataStartError {
    #[error("cannot use --metadata-tls-cert: {0}")]
    Certificate(#[from] PemError),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// What the listener needs to serve a connection.
struct MetadataListener {
    service: Arc<MetadataService>,
    grpc: Routes,
    tls: Option<CertificateFiles<ServerConfig>>,
    protocols: Builder<TokioExecutor>,
}

/// Prepares the service, and returns the future that serves it until shutdown.
///
/// `replica` names this replica, also after a restart.
pub(crate) fn serve(
    reader: Reader,
    cluster: Cluster,
    listener: TcpListener,
    replica: String,
) -> Result<impl Future<Output = ()>, MetadataStartError> {
    let settings = reader.environment().settings.metadata.clone();
    let paths = PemPaths::new("metadata-tls-cert", &settings.tls_cert, &settings.tls_key);
    let tls =
        if settings.tls_cert.is_empty() { None } else { Some(CertificateFiles::open(paths, PemFiles::server_config)?) };
    let service = Arc::new(MetadataService::new(reader, settings));
    let mut protocols = Builder::new(TokioExecutor::new());
    // Replies are small, so copying the body behind the headers costs less than a vectored write.
    protocols.http1().max_buf_size(MAX_HEADERS_BYTES.into()).writev(false);
    protocols.http2().max_concurrent_streams(MAX_CALLS_PER_CONNECTION).max_header_list_size(MAX_HEADERS_BYTES.into());
    let server = Arc::new(MetadataListener { grpc: grpc::routes(service.clone())?, service, tls, protocols });
    Ok(async move {
        tokio::join!(server.service.upkeep(&cluster, &replica), server.accept_all(listener));
    })
}

impl MetadataListener {
    /// Serves each connection to `listener` that the limits admit, until shutdown.
    async fn accept_all(self: &Arc<Self>, listener: TcpListener) {
        let admit = |stream, source| {
            let connection = self.service.admit_connection(source)?;
            Some(self.clone().serve_connection(stream, connection))
        };
        accept::accept_all(listener, self.service.reader.shutdown(), DRAIN_DEADLINE, admit).await;
    }

    /// Serves a connection until it ends or is unwanted, which also bounds the time of its TLS handshake.
    async fn serve_connection(self: Arc<Self>, stream: TcpStream, connection: Arc<PodConnection>) {
        let serving = async {
            match &self.tls {
                None => self.serve_http(stream, &connection).await,
                Some(tls) => {
                    if let Some(stream) = tls.accept(stream).await {
                        Box::pin(self.serve_http(stream, &connection)).await;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = serving => {}
            () = connection.until_unwanted() => {}
        }
    }

    /// Speaks whichever version of HTTP the client does. At shutdown it lets open calls finish.
    async fn serve_http(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: &Arc<PodConnection>,
    ) {
        let server = self.clone();
        let connection = connection.clone();
        let handler = service_fn(move |request| server.clone().handle(request, connection.clone()));
        let mut serving = pin!(self.protocols.serve_connection(TokioIo::new(stream), handler));
        // Each connection has its own token, so that they do not contend for the lock of a shared one.
        let shutdown = self.service.reader.shutdown().child_token();
        if shutdown.run_until_cancelled(serving.as_mut()).await.is_none() {
            serving.as_mut().graceful_shutdown();
            let _ = serving.await;
        }
    }

    /// Answers one request, as gRPC or as plain HTTP by its content type.
    async fn handle(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        connection: Arc<PodConnection>,
    ) -> Result<Response<Either<Full<Bytes>, tonic::body::Body>>, Infallible> {
        let content_type = request.headers().get(CONTENT_TYPE);
        if content_type.is_some_and(|content_type| content_type.as_bytes().starts_with(b"application/grpc")) {
            // Reflection needs no token.
            if !request.uri().path().starts_with("/leasehold.") {
                self.service.pace_stranger(connection.source).await;
            }
            request.extensions_mut().insert(connection);
            let call = self.grpc.clone().call(request);
            return Ok(call.await?.map(Either::Right));
        }
        let _busy = connection.begin_call();
        let response = respond(&self.service, &request.into_parts().0, &connection).await;
        Ok(response.map(|body| Either::Left(Full::new(body))))
    }
}
