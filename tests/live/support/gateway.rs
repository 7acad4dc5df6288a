//! A blocking client of the gateway: a TLS connection for each call, as the Go client makes.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    sync::Arc,
    time::Instant,
};

use serde_json::Value;
use tokio_rustls::rustls::{
    self, ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme, StreamOwned,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket, client::IntoClientRequest};

use super::{
    PATIENCE, connect,
    daemon::Daemon,
    process::{Outcome, run},
};

#[derive(Debug, Clone)]
pub enum Pass {
    Nothing,
    Token(String),
    /// The certificate and its key, in PEM.
    Certificate(String, String),
}

type Tls = StreamOwned<ClientConnection, TcpStream>;
pub type Socket = WebSocket<Tls>;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, status: u16, text: &str) {
        assert!(self.status == status && self.body.contains(text), "expected {status} {text:?}, got {self:?}");
    }
}

pub struct Gateway {
    pub address: String,
    pub grpc_address: String,
}

/// The tests look at the server's certificate themselves.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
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
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::Error::General("the gateway must speak TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}

impl Gateway {
    pub fn of(daemon: &Daemon) -> Self {
        Self {
            address: daemon.address_of("gateway-listen-address"),
            grpc_address: daemon.address_of("gateway-grpc-listen-address"),
        }
    }

    /// An address as `name` sends no SNI.
    #[allow(deprecated, reason = "ring is the provider that is linked")]
    fn connect(&self, pass: &Pass, name: &str) -> Tls {
        let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyServer));
        let config = match pass {
            Pass::Certificate(certificate, key) => {
                let (certificate, key) = (
                    CertificateDer::from_pem_slice(certificate.as_bytes()),
                    PrivateKeyDer::from_pem_slice(key.as_bytes()),
                );
                config.with_client_auth_cert(vec![certificate.unwrap()], key.unwrap()).unwrap()
            }
            _ => config.with_no_client_auth(),
        };
        let stream = connect(&self.address);
        stream.set_nodelay(true).unwrap();
        StreamOwned::new(ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap(), stream)
    }

    fn name_for(pass: &Pass) -> &'static str {
        if matches!(pass, Pass::Certificate(..)) { "mtls.localhost" } else { "localhost" }
    }

    /// In DER.
    pub fn certificate_for(&self, name: &str) -> Vec<u8> {
        let mut tls = self.connect(&Pass::Nothing, name);
        tls.conn.complete_io(&mut tls.sock).unwrap();
        tls.conn.peer_certificates().unwrap()[0].to_vec()
    }

    /// `request` is a method and a target.
    pub fn call(&self, pass: &Pass, request: &str, body: &str) -> Reply {
        let token =
            if let Pass::Token(token) = pass { format!("Authorization: Bearer {token}\r\n") } else { String::new() };
        self.call_with(pass, request, &token, body)
    }

    pub fn call_with(&self, pass: &Pass, request: &str, headers: &str, body: &str) -> Reply {
        let (mut tls, mut reply) = (self.connect(pass, Self::name_for(pass)), String::new());
        // A refusal may come before the body is read, and the connection may be reset after it.
        let _ = write!(
            tls,
            "{request} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n{body}",
            body.len()
        );
        let _ = tls.read_to_string(&mut reply);
        let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no reply to {request}: {reply:?}"));
        Reply { status: head.split(' ').nth(1).unwrap().parse().unwrap(), body: body.into() }
    }

    /// The error is the status that refused it.
    pub fn open(&self, pass: &Pass, target: &str) -> Result<Socket, u16> {
        let mut request = format!("wss://localhost{target}").into_client_request().unwrap();
        if let Pass::Token(token) = pass {
            request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        match tungstenite::client(request, self.connect(pass, Self::name_for(pass))) {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                Err(response.status().as_u16())
            }
            Err(error) => panic!("{target}: {error}"),
        }
    }

    /// `method` is such as `lease.v1.LeaseRPC/ServiceStatus`.
    pub fn grpc(&self, pass: &Pass, method: &str, request: &Value) -> Outcome {
        let (mut command, directory) = (Command::new("grpcurl"), tempfile::tempdir().unwrap());
        command.args([
            "-insecure",
            "-max-time",
            "60",
            "-import-path",
            "proto",
            "-proto",
            "akash/lease.proto",
            "-proto",
            "akash/provider.proto",
            "-d",
            "@",
        ]);
        match pass {
            Pass::Nothing => {}
            Pass::Token(token) => drop(command.args(["-H", &format!("authorization: {token}")])),
            Pass::Certificate(certificate, key) => {
                for (flag, pem) in [("-cert", certificate), ("-key", key)] {
                    std::fs::write(directory.path().join(flag), pem).unwrap();
                    command.arg(flag).arg(directory.path().join(flag));
                }
            }
        }
        run(command.args([&self.grpc_address, &format!("akash.provider.{method}")]), &request.to_string())
    }
}

/// Every message until the end, with no pings.
pub fn drain(mut socket: Socket) -> Vec<Message> {
    // Pings keep a stream that never ends from timing out.
    let deadline = Instant::now() + *PATIENCE;
    let mut messages = Vec::new();
    loop {
        let message = socket.read();
        assert!(Instant::now() < deadline, "gave up waiting for the end of the stream");
        match message {
            Ok(Message::Ping(_)) => {}
            Ok(message) => messages.push(message),
            Err(_) => return messages,
        }
    }
}

pub fn json_lines(messages: &[Message]) -> Vec<Value> {
    messages
        .iter()
        .filter(|message| message.is_text())
        .map(|message| serde_json::from_str(message.to_text().unwrap()).unwrap())
        .collect()
}

/// A shell's stdout, its stderr and its result.
pub fn shell_outcome(socket: Socket) -> (String, String, Value) {
    let frames: Vec<_> = drain(socket).into_iter().map(Message::into_data).collect();
    let of = |kind| {
        String::from_utf8(
            frames.iter().filter(|frame| frame[0] == kind).flat_map(|frame| frame[1..].to_vec()).collect(),
        )
        .unwrap()
    };
    (of(100), of(101), serde_json::from_str(&of(102)).unwrap_or_default())
}
