//! Routes requests to a gateway whose cluster is in memory and has no lease. No request gets as far as the chain.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::body::Body;
use data_encoding::BASE64URL_NOPAD;
use http::Request;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k256::ecdsa::{Signature, SigningKey, signature::Signer};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, duplex};

use super::RestApi;
use crate::{
    chain::Chain,
    cluster::in_memory::ApiServer,
    daemon::in_memory::Replica,
    gateway::{caller::TlsClient, connections::Source, state::Gateway},
    lease::{Address, LeaseId},
};

const SCOPES: [&str; 9] = [
    "send-manifest",
    "get-manifest",
    "logs",
    "shell",
    "events",
    "status",
    "hostname-migrate",
    "ip-migrate",
    "attestation",
];
const MIGRATION: &str = r#"{"destination_dseq": 1, "destination_gseq": 1}"#;
const HANDSHAKE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                         Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";
const SHELL: &str = "/lease/1/1/1/shell?service=web&podIndex=0&tty=0&stdin=0&cmd0=true";

/// A gateway, and a tenant whose key it has cached.
struct TestGateway {
    api: RestApi,
    key: SigningKey,
    owner: Address,
    _replica: Replica,
    /// Holds the port that the chain's node is said to have.
    _chain: TcpListener,
}

/// A reply as it was sent, without its date.
#[derive(Debug)]
struct RawReply {
    status: u16,
    headers: Vec<String>,
    body: String,
}

impl TestGateway {
    async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let provider = LeaseId::example().provider().to_string();
        let settings = [("provider", provider.as_str()), ("chain-rest", url.as_str()), ("gateway-rate-limit", "0")];
        let replica = Replica::start(&ApiServer::default(), &settings).await;
        let daemon = replica.daemon.clone();
        let chain = Chain::new(&daemon.reader.environment().settings.chain).unwrap().unwrap();
        let gateway = Gateway::new(daemon.reader, daemon.writer, daemon.cluster.client, chain);

        let key = SigningKey::from_slice(&[7; 32]).unwrap();
        let public_key = key.verifying_key().to_sec1_bytes().to_vec();
        let owner = Address::of_key(&public_key).unwrap();
        let fetch = async { Ok::<_, Infallible>((Some(public_key), Duration::from_hours(24))) };
        gateway.keys.get(&owner, fetch).await.unwrap();
        Self { api: RestApi::new(Arc::new(gateway)), key, owner, _replica: replica, _chain: listener }
    }

    /// The Authorization header of a token with this `leases` claim.
    fn token(&self, leases: &Value) -> String {
        let encode = |part: Value| BASE64URL_NOPAD.encode(part.to_string().as_bytes());
        let claims =
            json!({"iss": self.owner.as_str(), "iat": 0, "nbf": 0, "exp": 1e12, "version": "v1", "leases": leases});
        let input = format!("{}.{}", encode(json!({"alg": "ES256K"})), encode(claims));
        let signature: Signature = self.key.sign(input.as_bytes());
        format!("Authorization: Bearer {input}.{}\r\n", BASE64URL_NOPAD.encode(&signature.to_bytes()))
    }

    fn full_token(&self) -> String {
        self.token(&json!({"access": "full"}))
    }

    /// Sends a request over HTTP/1.1. `line` is its method and its target.
    async fn send(&self, line: &str, headers: &str, body: &str) -> RawReply {
        let (client_end, server_end) = duplex(1 << 16);
        let api = self.api.clone();
        let connection = Arc::new(api.gateway.connections.open(Source::Unknown, false));
        let handler = service_fn(move |request: Request<Incoming>| {
            let client = TlsClient { connection: connection.clone(), certificates: Vec::new() };
            let response = api.clone().respond(request.map(Body::new), client);
            async move { Ok::<_, Infallible>(response.await) }
        });
        let mut builder = http1::Builder::new();
        builder.auto_date_header(false);
        tokio::spawn(builder.serve_connection(TokioIo::new(server_end), handler).with_upgrades());

        let mut connection = BufReader::new(client_end);
        let length = body.len();
        let request =
            format!("{line} HTTP/1.1\r\nHost: gateway.test\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        connection.write_all(request.as_bytes()).await.unwrap();

        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(connection.read_line(&mut head).await.unwrap() > 0, "{line}: the reply ends after {head:?}");
        }
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        let headers: Vec<String> = head.trim_end().lines().skip(1).map(Into::into).collect();
        let mut body = Vec::new();
        if !line.starts_with("HEAD") {
            let length = headers.iter().find_map(|header| header.strip_prefix("content-length: "));
            body.resize(length.map_or(0, |length| length.parse().unwrap()), 0);
            connection.read_exact(&mut body).await.unwrap();
        }
        RawReply { status, headers, body: String::from_utf8(body).unwrap() }
    }

    /// Asserts the status of the reply to a request without a body, and a part of its text.
    async fn expect(&self, line: &str, headers: &str, status: u16, text: &str) {
        let reply = self.send(line, headers, "").await;
        assert!(reply.status == status && reply.body.contains(text), "{line}: {reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_route_needs_its_own_scope_and_no_other() {
    let gateway = TestGateway::start().await;
    let shell = format!("GET {SHELL}");
    // A zero byte after a letter makes the body UTF-16, which an odd length then breaks.
    let undecodable = "a\0b";
    let routes = [
        ("PUT /deployment/1/manifest", undecodable, "send-manifest", 422),
        ("POST /hostname/migrate", MIGRATION, "hostname-migrate", 400),
        ("POST /endpoint/migrate", MIGRATION, "ip-migrate", 400),
        ("GET /lease/1/1/1/manifest", "", "get-manifest", 404),
        ("GET /lease/1/1/1/status", "", "status", 404),
        ("GET /lease/1/1/1/service/web/status", "", "status", 404),
        ("GET /lease/1/1/1/rollout", "", "status", 404),
        ("POST /lease/1/1/1/rollout/promote", "", "send-manifest", 404),
        ("GET /lease/1/1/1/logs", "", "logs", 400),
        ("GET /lease/1/1/1/kubeevents", "", "events", 400),
        (shell.as_str(), "", "shell", 400),
        ("POST /lease/1/1/1/attestation/quote", "", "attestation", 404),
    ];
    for (line, body, scope, status_if_authorized) in routes {
        let others: Vec<&str> = SCOPES.into_iter().filter(|other| *other != scope).collect();
        let with_others = gateway.token(&json!({"access": "scoped", "scope": others}));
        let with_scope = gateway.token(&json!({"access": "scoped", "scope": [scope]}));
        assert_eq!(gateway.send(line, "", body).await.status, 401, "{line}");
        assert_eq!(gateway.send(line, &with_others, body).await.status, 401, "{line}");
        assert_eq!(gateway.send(line, &with_scope, body).await.status, status_if_authorized, "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_path_or_method_gets_no_status_that_console_sends_again() {
    let gateway = TestGateway::start().await;
    let unknown_paths = [
        "GET /",
        "OPTIONS *",
        "GET /nothing",
        "HEAD /nothing",
        "GET /%61ddress",
        "GET /hostname//migrate",
        "GET /lease/1/1/1",
        "GET /lease/1/1/1//status",
        "GET /lease/1/1/1/status/more",
        "POST /lease/1/1/1/attestation",
    ];
    let unknown_methods = [
        "POST /address",
        "HEAD /address",
        "GET /deployment/1/manifest",
        "HEAD /lease/1/1/1/status",
        "DELETE /lease/x/1/1/status",
        "POST /lease/1/1/1/rollout",
        "POST /lease/1/1/1/rollout/",
        "GET /lease/1/1/1/rollout/promote",
        "GET /lease/1/1/1/attestation/quote",
    ];
    for (lines, status) in [(unknown_paths.as_slice(), 404), (&unknown_methods, 405)] {
        for line in lines {
            let reply = gateway.send(line, "", "").await;
            let headers =
                ["content-type: text/plain; charset=utf-8", "x-content-type-options: nosniff", "content-length: 19"];
            assert_eq!(reply.status, status, "{line}");
            assert_eq!(reply.headers, headers, "{line}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn outer_slashes_are_ignored_and_segments_are_taken_as_sent() {
    let gateway = TestGateway::start().await;
    for line in ["GET /address", "GET /address/", "GET //address//?a=b", "GET https://gateway.test/address"] {
        gateway.expect(line, "", 200, LeaseId::example().provider().as_str()).await;
    }
    for ids in ["x/1/1", "%31/1/1", "%ff/1/1", "/1/1", "1//", "1/4294967296/1", "-1/1/1"] {
        gateway.expect(&format!("GET /lease/{ids}/status"), "", 400, "a number in the request").await;
    }
    gateway.expect("PUT /deployment//manifest", "", 400, "a number in the request").await;
    gateway.expect("POST /lease/1/1/1/rollout/p%61use", &gateway.full_token(), 404, "page not found").await;

    let deployment = json!({"dseq": 1, "scope": ["status"], "services": ["web"]});
    let provider =
        json!({"provider": LeaseId::example().provider().as_str(), "access": "granular", "deployments": [deployment]});
    let for_web = gateway.token(&json!({"access": "granular", "permissions": [provider]}));
    for (service, status) in [("web", 404), ("w%65b", 401), ("%ff", 401), ("", 401)] {
        gateway.expect(&format!("GET /lease/1/1/1/service/{service}/status"), &for_web, status, "").await;
    }
    gateway.expect("GET /lease/1/1/1/rollout", &for_web, 401, "unauthorized access").await;
}

#[tokio::test(start_paused = true)]
async fn credentials_are_checked_before_the_path_and_grants_before_the_query() {
    let gateway = TestGateway::start().await;
    let token = gateway.full_token();
    for line in ["GET /nothing", "GET /address", "GET /lease/x/1/1/status"] {
        gateway.expect(line, "Authorization: Basic a\r\n", 400, r#"{"message":"invalid authorization header"}"#).await;
        gateway.expect(line, "Authorization: Bearer a.b.c\r\n", 401, r#"{"message":"JWT is invalid"}"#).await;
    }
    let faults = [
        ("GET /lease/1/1/1/logs?follow=maybe&tail=x", 400, "follow: write true or false"),
        ("GET /lease/1/1/1/logs?tail=x", 400, "a number in the request"),
        ("GET /lease/1/1/1/kubeevents?services=web,", 400, "no service's name is empty"),
        ("GET /lease/1/1/1/logs?tail=x&tail=1", 400, "this route is a websocket"),
        ("DELETE /lease/1/1/1/shell", 400, "a shell needs"),
        ("POST /lease/1/1/1/rollout/nothing", 404, "page not found"),
        ("POST /hostname/migrate", 422, "EOF while parsing"),
    ];
    for (line, status, text) in faults {
        gateway.expect(line, "", 401, "unauthorized access").await;
        gateway.expect(line, &token, status, text).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_websocket_opens_for_its_own_origin_only() {
    let gateway = TestGateway::start().await;
    let handshake = gateway.full_token() + HANDSHAKE;
    let accepted = ["connection: Upgrade", "upgrade: websocket", "sec-websocket-accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo="];
    let lines = [
        "GET /lease/1/1/1/logs".to_owned(),
        "GET /lease/1/1/1/kubeevents".to_owned(),
        format!("GET {SHELL}"),
        format!("POST {SHELL}"),
        format!("HEAD {SHELL}"),
    ];
    for line in lines {
        let reply = gateway.send(&line, &format!("{handshake}Origin: https://gateway.test\r\n"), "").await;
        assert_eq!(reply.status, 101, "{line}");
        assert_eq!(reply.headers, accepted, "{line}");
        gateway.expect(&line, &format!("{handshake}Origin: https://other.test\r\n"), 401, "").await;
    }
}
