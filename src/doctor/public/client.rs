//! Calls a provider's gateway as Console's services do: each takes any certificate, and one judges it afterwards.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures::TryFutureExt;
use http::{Request, StatusCode, Uri, header::HOST, uri::PathAndQuery};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        self, ClientConfig, DigitallySignedStruct, SignatureScheme,
        client::{
            WebPkiServerVerifier,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        },
        crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature},
        pki_types::{CertificateDer, ServerName, UnixTime},
    },
};
use tonic::{client::Grpc, transport::Endpoint};
use tonic_prost::ProstCodec;

use crate::{
    base::errors::root_cause,
    chain::wire::akash::provider::v1::Status,
    net::tls::{crypto, system_roots},
};

/// How long Console waits for an answer, and for the first message of a stream.
const DEADLINE: Duration = Duration::from_secs(10);
/// The port on which Console expects gRPC, whatever the record on chain says.
pub(super) const GRPC_PORT: u16 = 8444;
const HTTPS_PORT: u16 = 443;
const MAX_REPLY_BYTES: usize = 16 << 20;

/// Why a call got no answer that Console could use.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("no answer within {DEADLINE:?}")]
    TimedOut,
    #[error(transparent)]
    Connection(#[from] io::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error("{}", root_cause(.0.as_ref()))]
    Exchange(Box<dyn std::error::Error + Send + Sync>),
    #[error("it answers {0}")]
    Status(StatusCode),
    #[error("its answer is not JSON")]
    NotJson,
    #[error("{}", .0.message())]
    Grpc(#[from] tonic::Status),
    #[error("the stream ends with no message")]
    EmptyStream,
}

fn exchange_error(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> CallError {
    CallError::Exchange(error.into())
}

/// Whether a client names the host that it wants in the TLS handshake. With a client certificate, Console does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ServerNameUse {
    Sent,
    Withheld,
}

/// The host and the REST port of a provider's gateway.
#[derive(Clone)]
pub(super) struct PublicGateway {
    name: ServerName<'static>,
    pub port: u16,
}

impl PublicGateway {
    /// Reads the `host_uri` of a provider's record. It must be an `https` URL.
    pub fn at(host_uri: &str) -> Option<Self> {
        let url: Uri = host_uri.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https"))?;
        let name = url.host()?.trim_matches(['[', ']']).to_owned().try_into().ok()?;
        Some(Self { name, port: url.port_u16().unwrap_or(HTTPS_PORT) })
    }

    /// The addresses that this machine finds for the host.
    pub async fn addresses(&self) -> Result<Vec<SocketAddr>, CallError> {
        in_time(async { Ok(lookup_host((&*self.name.to_str(), self.port)).await?.collect()) }).await
    }

    async fn connect(
        &self,
        port: u16,
        protocol: &str,
        name_use: ServerNameUse,
    ) -> Result<TlsStream<TcpStream>, CallError> {
        let mut config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyCertificate(crypto())))
            .with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        config.enable_sni = name_use == ServerNameUse::Sent;
        let stream = TcpStream::connect((&*self.name.to_str(), port)).await?;
        Ok(TlsConnector::from(Arc::new(config)).connect(self.name.clone(), stream).await?)
    }

    /// The certificates that the REST port shows, its own first.
    pub async fn certificates(&self, name_use: ServerNameUse) -> Result<Vec<CertificateDer<'static>>, CallError> {
        let stream = in_time(self.connect(self.port, "http/1.1", name_use)).await?;
        Ok(stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec())
    }

    /// Whether an authority that this machine trusts has issued `certificates` for the host, and they are valid now.
    pub fn is_vouched_for_by(&self, certificates: &[CertificateDer<'_>]) -> bool {
        let Some((own, intermediates)) = certificates.split_first() else { return false };
        let verifier = WebPkiServerVerifier::builder_with_provider(system_roots().into(), crypto()).build();
        verifier.is_ok_and(|verifier| {
            verifier.verify_server_cert(own, intermediates, &self.name, &[], UnixTime::now()).is_ok()
        })
    }

    /// Gets the JSON at a path of the REST port.
    pub async fn get(&self, path: &str) -> Result<Value, CallError> {
        in_time(async {
            let stream = self.connect(self.port, "http/1.1", ServerNameUse::Sent).await?;
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(exchange_error)?;
            tokio::spawn(connection);
            let request = Request::get(path).header(HOST, &*self.name.to_str()).body(Empty::<Bytes>::new());
            let response = sender.send_request(request.map_err(exchange_error)?).await.map_err(exchange_error)?;
            if !response.status().is_success() {
                return Err(CallError::Status(response.status()));
            }
            let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await.map_err(exchange_error)?;
            serde_json::from_slice(&body.to_bytes()).map_err(|_| CallError::NotJson)
        })
        .await
    }

    /// Calls a method of `ProviderRPC` that gives one status or a stream of them, and gives the first.
    pub async fn grpc_status(&self, path: &'static str) -> Result<Status, CallError> {
        let gateway = self.clone();
        let connector = tower::service_fn(move |_| {
            let gateway = gateway.clone();
            async move { gateway.connect(GRPC_PORT, "h2", ServerNameUse::Sent).map_ok(TokioIo::new).await }
        });
        in_time(async {
            // The connector speaks TLS, so to tonic the channel is plain.
            let channel = Endpoint::from_static("http://provider").connect_with_connector(connector).await;
            let mut client = Grpc::new(channel.map_err(exchange_error)?).max_decoding_message_size(MAX_REPLY_BYTES);
            client.ready().await.map_err(exchange_error)?;
            let call = client.server_streaming(
                tonic::Request::new(()),
                PathAndQuery::from_static(path),
                ProstCodec::default(),
            );
            call.await?.into_inner().message().await?.ok_or(CallError::EmptyStream)
        })
        .await
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    timeout(DEADLINE, Box::pin(call)).await.map_err(|_| CallError::TimedOut)?
}

/// A verifier that checks only that the server holds its certificate's key. These calls send nothing secret.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

type SignatureCheck = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> SignatureCheck {
        verify_tls12_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> SignatureCheck {
        verify_tls13_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
