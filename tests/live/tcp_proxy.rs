//! The gateway behind a real TCP proxy, where every connection comes from one address.

use std::sync::Arc;

use futures::{StreamExt, stream};
use http_body_util::Full;
use hyper::{
    body::{Bytes, Incoming},
    client::conn::http2,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::support::{
    chain::Chain,
    cluster::block_on,
    daemon::{Daemon, Lease},
    gateway::{Auth, Gateway, client_config, path, put},
    nginx::Nginx,
    sdl::sdl,
    tenant::Tenant,
    until,
};

crate::tests! {
    a_thousand_held_streams_shut_no_tenant_out_where_the_source_is_unknown: Pods;
    a_thousand_held_streams_cost_only_their_source_where_the_proxy_names_it: Pods;
    accounts_without_a_lease_get_a_source_no_more_connections: Pods;
    the_proxy_header_is_required_of_a_trusted_proxy_and_taken_from_no_one_else: ControlPlane;
}

const CONNECTIONS: usize = 1000;

/// A connection on which a client has asked for the stream of the provider's status.
struct HeldConnection {
    sender: http2::SendRequest<Full<Bytes>>,
    /// The stream, unless it was refused.
    stream: Option<Incoming>,
}

/// A call of a method of `ProviderRPC`, with an empty message.
fn request(auth: &Auth, method: &str) -> http::Request<Full<Bytes>> {
    let mut request = http::Request::post(format!("https://localhost/akash.provider.v1.ProviderRPC/{method}"))
        .header("content-type", "application/grpc");
    if let Auth::Token(token) = auth {
        request = request.header("authorization", token);
    }
    request.body(Full::new(Bytes::from_static(&[0; 5]))).unwrap()
}

/// Opens a connection and a status stream on it. Gives `None` if the gateway closes the connection first.
async fn hold(gateway: &Gateway) -> Option<HeldConnection> {
    open_and_call(gateway, &Auth::Nothing, "StreamStatus").await
}

/// Opens a connection, and calls a method of `ProviderRPC` on it.
async fn open_and_call(gateway: &Gateway, auth: &Auth, method: &str) -> Option<HeldConnection> {
    let mut config = client_config(&Auth::Nothing);
    config.alpn_protocols = vec![b"h2".into()];
    let tcp = TcpStream::connect(&gateway.grpc_address).await.ok()?;
    let tls = TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), tcp).await.ok()?;
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(tls)).await.ok()?;
    tokio::spawn(connection);
    let response = sender.send_request(request(auth, method)).await.ok()?;
    // A refusal has its status in the headers, and a stream in the trailers.
    let is_refused = response.headers().contains_key("grpc-status");
    Some(HeldConnection { sender, stream: (!is_refused).then(|| response.into_body()) })
}

/// Has one client open [`CONNECTIONS`], each with a stream if it gets one. Then another tenant deploys from the same
/// address. Gives how many streams the first client still holds, and its connections.
fn flood_and_deploy(chain: &Chain, tenant: &Tenant, lease: &Lease, gateway: &Gateway) -> (usize, Vec<HeldConnection>) {
    let opened = stream::iter(0..CONNECTIONS).map(|_| hold(gateway)).buffer_unordered(100);
    let held: Vec<HeldConnection> = block_on(opened.filter_map(std::future::ready).collect());

    let manifest = chain.lease(&lease.id, &sdl(&json!({"web": {}})));
    for auth in [tenant.full_token(), tenant.certificate(chain, "valid")] {
        gateway.call(&auth, &put(&lease.id), &manifest).expect(200, "");
        gateway.call(&auth, &format!("GET {}", path(&lease.id, "status")), "").expect(200, "services");
        let request = json!({"lease_id": {"dseq": lease.id.dseq().to_string(), "gseq": 1, "oseq": 1}});
        gateway.grpc(&auth, "lease.v1.LeaseRPC/ServiceStatus", &request).ok();
    }
    (held.iter().filter(|held| held.stream.is_some() && !held.sender.is_closed()).count(), held)
}

fn gets_a_stream(gateway: &Gateway) -> bool {
    block_on(hold(gateway)).is_some_and(|held| held.stream.is_some())
}

fn a_thousand_held_streams_shut_no_tenant_out_where_the_source_is_unknown() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let lease = Lease::with_id(tenant.lease_id());
    let daemon = Daemon::start(&chain.flags());
    let nginx = Nginx::before(&Gateway::of(&daemon), false);
    let (streams, _held) = flood_and_deploy(&chain, &tenant, &lease, &nginx.public);
    assert_eq!(streams, CONNECTIONS);
    // These two are Console's, which has no credentials.
    assert!(gets_a_stream(&nginx.public));
    nginx.public.call(&Auth::Nothing, "GET /version", "").expect(200, "akash");
}

fn a_thousand_held_streams_cost_only_their_source_where_the_proxy_names_it() {
    let chain = Chain::start();
    let tenant = chain.tenant();
    let lease = Lease::with_id(tenant.lease_id());
    let daemon =
        Daemon::start(&format!("{} --gateway-trusted-proxies 127.0.0.0/8 --gateway-max-streams 100", chain.flags()));
    let nginx = Nginx::before(&Gateway::of(&daemon), true);
    let (streams, held) = flood_and_deploy(&chain, &tenant, &lease, &nginx.public);
    let open = held.iter().filter(|held| !held.sender.is_closed()).count();
    assert!(streams == 100 && open <= streams + 512, "{streams} streams on {open} connections");
    assert_eq!([&nginx.public, &nginx.local].map(gets_a_stream), [false, true]);
}

fn accounts_without_a_lease_get_a_source_no_more_connections() {
    let chain = Chain::start();
    let tokens = [(); 4].map(|()| chain.tenant().full_token());
    let daemon = Daemon::start(&format!("{} --gateway-trusted-proxies 127.0.0.0/8", chain.flags()));
    let nginx = Nginx::before(&Gateway::of(&daemon), true);
    let calls = tokens.iter().cycle().take(CONNECTIONS).map(|token| open_and_call(&nginx.public, token, "GetStatus"));
    let held: Vec<HeldConnection> =
        block_on(stream::iter(calls).buffered(100).filter_map(std::future::ready).collect());
    // Each call also keeps its connection from being closed as idle.
    let answers =
        |held: &HeldConnection| block_on(held.sender.clone().send_request(request(&tokens[0], "GetStatus"))).is_ok();
    assert!(answers(held.last().unwrap()));
    until("the oldest is closed", || !answers(&held[0]));
}

fn the_proxy_header_is_required_of_a_trusted_proxy_and_taken_from_no_one_else() {
    let chain = Chain::start();
    let first_version = "PROXY TCP4 203.0.113.7 203.0.113.1 40000 8443\r\n";
    // The second version's header for a connection that the proxy makes for itself, as a health check does.
    let second_version = "\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";
    let twice = "PROXY TCP4 203.0.113.7 203.0.113.1 40000 8443\r\nPROXY TCP4 203.0.113.8 203.0.113.1 40000 8443\r\n";
    for (trusted, accepted) in
        [("127.0.0.1/32", [false, true, true, false]), ("203.0.113.0/24", [true, false, false, false])]
    {
        let daemon = Daemon::start(&format!("{} --gateway-trusted-proxies {trusted}", chain.flags()));
        let shakes_hands = |preamble| Gateway { preamble, ..Gateway::of(&daemon) }.shakes_hands();
        assert_eq!(["", first_version, second_version, twice].map(shakes_hands), accepted, "{trusted}");
        assert_eq!(daemon.log().contains("sends no PROXY header"), !accepted[0]);
    }
}
