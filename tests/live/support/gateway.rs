//! A blocking client of the gateway: a TLS connection for each call, as the Go client makes.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    sync::Arc,
    time::Instant,
};

use leasehold::LeaseId;
use serde_json::Value;
use tokio_rustls::rustls::{
    self, ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme, StreamOwned,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket, client::IntoClientRequest};

use super::{
    MAX_WAIT, connect,
    daemon::Daemon,
    process::{Outcome, run},
};

// The first byte of a shell's frame says which channel it belongs to.
const STDOUT_CHANNEL: u8 = 100;
const STDERR_CHANNEL: u8 = 101;
const RESULT_CHANNEL: u8 = 102;

#[derive(Debug, Clone)]
pub enum Auth {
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
    fn connect(&self, auth: &Auth, name: &str) -> Tls {
        let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyServer));
        let config = match auth {
            Auth::Certificate(certificate, key) => {
                let certificate = CertificateDer::from_pem_slice(certificate.as_bytes());
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes());
                config.with_client_auth_cert(vec![certificate.unwrap()], key.unwrap()).unwrap()
            }
            _ => config.with_no_client_auth(),
        };
        let stream = connect(&self.address);
        stream.set_nodelay(true).unwrap();
        StreamOwned::new(ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap(), stream)
    }

    fn name_for(auth: &Auth) -> &'static str {
        if matches!(auth, Auth::Certificate(..)) { "mtls.localhost" } else { "localhost" }
    }

    /// In DER.
    pub fn certificate_for(&self, name: &str) -> Vec<u8> {
        let mut tls = self.connect(&Auth::Nothing, name);
        tls.conn.complete_io(&mut tls.sock).unwrap();
        tls.conn.peer_certificates().unwrap()[0].to_vec()
    }

    /// `request` is a method and a target.
    pub fn call(&self, auth: &Auth, request: &str, body: &str) -> Reply {
        let token =
            if let Auth::Token(token) = auth { format!("Authorization: Bearer {token}\r\n") } else { String::new() };
        self.call_with(auth, request, &token, body)
    }

    pub fn call_with(&self, auth: &Auth, request: &str, headers: &str, body: &str) -> Reply {
        let mut tls = self.connect(auth, Self::name_for(auth));
        let mut reply = String::new();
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
    pub fn open(&self, auth: &Auth, target: &str) -> Result<Socket, u16> {
        let mut request = format!("wss://localhost{target}").into_client_request().unwrap();
        if let Auth::Token(token) = auth {
            request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        match tungstenite::client(request, self.connect(auth, Self::name_for(auth))) {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                Err(response.status().as_u16())
            }
            Err(error) => panic!("{target}: {error}"),
        }
    }

    /// `method` is such as `lease.v1.LeaseRPC/ServiceStatus`.
    pub fn grpc(&self, auth: &Auth, method: &str, request: &Value) -> Outcome {
        let mut command = Command::new("grpcurl");
        let directory = tempfile::tempdir().unwrap();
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
        match auth {
            Auth::Nothing => {}
            Auth::Token(token) => {
                command.args(["-H", &format!("authorization: {token}")]);
            }
            Auth::Certificate(certificate, key) => {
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
    let deadline = Instant::now() + *MAX_WAIT;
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
    let text_of = |channel| {
        let in_channel = frames.iter().filter(|frame| frame[0] == channel);
        String::from_utf8(in_channel.flat_map(|frame| frame[1..].to_vec()).collect()).unwrap()
    };
    (
        text_of(STDOUT_CHANNEL),
        text_of(STDERR_CHANNEL),
        serde_json::from_str(&text_of(RESULT_CHANNEL)).unwrap_or_default(),
    )
}

pub fn path(id: &LeaseId, rest: &str) -> String {
    format!("/lease/{}/{}/{}/{rest}", id.dseq(), id.gseq(), id.oseq())
}

pub fn put(id: &LeaseId) -> String {
    format!("PUT /deployment/{}/manifest", id.dseq())
}
