//! The listener: HTTP/1.1, HTTP/2 and gRPC on one port, with or without TLS.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::{Either, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tonic::{
    codegen::{Bytes, Service as _},
    service::Routes,
};

use super::{Service, connection::Connection, grpc, token::Verifier};
use crate::{
    cluster::Cluster,
    daemon::reader::Reader,
    net::{accept, limits::CallerTable},
    settings::metadata::MetadataSettings,
};

type Error = Box<dyn std::error::Error + Send + Sync>;

const MAX_HEADERS_BYTES: u16 = 16 << 10;
const MAX_STREAMS: u32 = 64;
const DRAIN: Duration = Duration::from_secs(2);

struct Server {
    service: Arc<Service>,
    grpc: Routes,
    tls: Option<TlsAcceptor>,
    protocols: Builder<TokioExecutor>,
}

/// The returned future serves until shutdown. `replica` names this replica, also after a restart.
pub(crate) fn serve(
    reader: Reader,
    cluster: Cluster,
    listener: TcpListener,
    replica: String,
) -> Result<impl Future<Output = ()>, Error> {
    let settings = reader.environment().settings.metadata.clone();
    let tls = (!settings.tls_cert.is_empty()).then(|| tls(&settings)).transpose()?;
    let service = Arc::new(Service {
        reader,
        settings,
        verifier: Verifier::default(),
        tenants: CallerTable::default(),
        sources: CallerTable::default(),
    });
    let mut protocols = Builder::new(TokioExecutor::new());
    protocols.http1().max_buf_size(MAX_HEADERS_BYTES.into());
    protocols.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADERS_BYTES.into());
    let server = Arc::new(Server { grpc: grpc::routes(service.clone())?, service, tls, protocols });
    Ok(async move {
        tokio::join!(server.service.upkeep(&cluster, &replica), server.accept_all(listener));
    })
}

fn tls(settings: &MetadataSettings) -> Result<TlsAcceptor, Error> {
    let unreadable = |setting: &'static str| move |error| format!("cannot read a PEM file from --{setting}: {error}");
    let chain = CertificateDer::pem_file_iter(&settings.tls_cert)
        .and_then(Iterator::collect)
        .map_err(unreadable("metadata-tls-cert"))?;
    let key = PrivateKeyDer::from_pem_file(&settings.tls_key).map_err(unreadable("metadata-tls-key"))?;
    let mut config = ServerConfig::builder_with_provider(crate::net::tls::crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

impl Server {
    async fn accept_all(self: &Arc<Self>, listener: TcpListener) {
        let admit = |stream, source| Some(self.clone().converse(stream, Connection::admit(&self.service, source)?));
        accept::accept_all(listener, self.service.reader.shutdown(), DRAIN, admit).await;
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, connection: Arc<Connection>) {
        let talk = async {
            match &self.tls {
                None => self.speak_http(stream, &connection).await,
                Some(tls) => {
                    if let Ok(stream) = Box::pin(tls.accept(stream)).await {
                        Box::pin(self.speak_http(stream, &connection)).await;
                    }
                }
            }
        };
        tokio::select! { biased; () = talk => {}, () = connection.unwanted() => {} }
    }

    async fn speak_http(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: &Arc<Connection>,
    ) {
        let (server, connection) = (self.clone(), connection.clone());
        let handler = service_fn(move |request| server.clone().handle(request, connection.clone()));
        let mut serving = pin!(self.protocols.serve_connection(TokioIo::new(stream), handler));
        // Its own token, so that connections do not contend for the lock of a shared one.
        let shutdown = self.service.reader.shutdown().child_token();
        if shutdown.run_until_cancelled(serving.as_mut()).await.is_none() {
            serving.as_mut().graceful_shutdown();
            let _ = serving.await;
        }
    }

    async fn handle(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        connection: Arc<Connection>,
    ) -> Result<Response<Either<Full<Bytes>, tonic::body::Body>>, Infallible> {
        if request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
            if !request.uri().path().starts_with("/leasehold.") {
                self.service.pace_stranger(connection.source).await;
            }
            request.extensions_mut().insert(connection);
            let call = self.grpc.clone().call(request);
            return Ok(call.await?.map(Either::Right));
        }
        let _busy = connection.busy();
        Ok(crate::metadata::http::respond(&self.service, &request.into_parts().0, &connection)
            .await
            .map(|body| Either::Left(Full::new(body))))
    }
}
