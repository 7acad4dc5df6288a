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

/// The credentials that a call presents.
#[derive(Debug, Clone)]
pub enum Auth {
    Nothing,
    /// A signed JWT.
    Token(String),
    /// A client certificate and its key, in PEM.
    Certificate(String, String),
}

type Tls = StreamOwned<ClientConnection, TcpStream>;
/// An open websocket, for logs, events or a shell.
pub type Socket = WebSocket<Tls>;

/// The gateway's reply to a REST call.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Reply {
    /// Parses the body. The status must be 200.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// Asserts that the reply has this status, and that its body contains `text`.
    #[track_caller]
    pub fn expect(&self, status: u16, text: &str) {
        assert!(self.status == status && self.body.contains(text), "expected {status} {text:?}, got {self:?}");
    }
}

/// The addresses of a daemon's gateway. They change when the daemon restarts.
pub struct Gateway {
    pub address: String,
    pub grpc_address: String,
    /// What each REST connection sends before its TLS handshake, such as a PROXY header.
    pub preamble: &'static str,
}

/// A verifier that accepts any server certificate, as the tests look at it themselves.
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

/// The TLS settings of a client with these credentials.
#[allow(deprecated, reason = "ring is the provider that is linked")]
pub fn client_config(auth: &Auth) -> ClientConfig {
    let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyServer));
    match auth {
        Auth::Certificate(certificate, key) => {
            let certificate = CertificateDer::from_pem_slice(certificate.as_bytes());
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes());
            config.with_client_auth_cert(vec![certificate.unwrap()], key.unwrap()).unwrap()
        }
        _ => config.with_no_client_auth(),
    }
}

impl Gateway {
    /// Finds the gateway of a daemon that was started with a chain's flags.
    pub fn of(daemon: &Daemon) -> Self {
        Self {
            address: daemon.address_of("gateway-listen-address"),
            grpc_address: daemon.address_of("gateway-grpc-listen-address"),
            preamble: "",
        }
    }

    /// Opens a TLS connection to the server called `name`. If that is an IP address, no SNI is sent.
    fn connect(&self, auth: &Auth, name: &str) -> Tls {
        let config = client_config(auth);
        let mut stream = connect(&self.address);
        stream.write_all(self.preamble.as_bytes()).unwrap();
        stream.set_nodelay(true).unwrap();
        StreamOwned::new(ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap(), stream)
    }

    /// The server name that a client with these credentials asks for.
    fn name_for(auth: &Auth) -> &'static str {
        if matches!(auth, Auth::Certificate(..)) { "mtls.localhost" } else { "localhost" }
    }

    /// Whether a TLS handshake on the REST port succeeds.
    pub fn shakes_hands(&self) -> bool {
        let mut tls = self.connect(&Auth::Nothing, "localhost");
        tls.conn.complete_io(&mut tls.sock).is_ok() && !tls.conn.is_handshaking()
    }

    /// The certificate that the gateway shows for a server name, in DER.
    pub fn certificate_for(&self, name: &str) -> Vec<u8> {
        let mut tls = self.connect(&Auth::Nothing, name);
        tls.conn.complete_io(&mut tls.sock).unwrap();
        tls.conn.peer_certificates().unwrap()[0].to_vec()
    }

    /// Makes a REST call. `request` is a method and a target, such as `GET /status`.
    pub fn call(&self, auth: &Auth, request: &str, body: &str) -> Reply {
        let token =
            if let Auth::Token(token) = auth { format!("Authorization: Bearer {token}\r\n") } else { String::new() };
        self.call_with(auth, request, &token, body)
    }

    /// Makes a REST call with exactly these extra headers, each ending in CRLF. A token in `auth` is not sent.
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

    /// Opens a websocket, or gives the HTTP status that refused it.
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

    /// Makes a gRPC call with grpcurl. `method` is such as `lease.v1.LeaseRPC/ServiceStatus`.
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

/// Reads a websocket to its end, and gives every message but the pings.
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

/// Parses each text message as JSON.
pub fn json_lines(messages: &[Message]) -> Vec<Value> {
    messages
        .iter()
        .filter(|message| message.is_text())
        .map(|message| serde_json::from_str(message.to_text().unwrap()).unwrap())
        .collect()
}

/// Reads a shell's websocket to its end, and gives the stdout, the stderr and the result.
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

/// The path of one of a lease's routes, where `rest` is such as `status`.
pub fn path(id: &LeaseId, rest: &str) -> String {
    format!("/lease/{}/{}/{}/{rest}", id.dseq(), id.gseq(), id.oseq())
}

/// The method and target with which a tenant sends a lease's manifest.
pub fn put(id: &LeaseId) -> String {
    format!("PUT /deployment/{}/manifest", id.dseq())
}
