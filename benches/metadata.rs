//! The metadata service with 1,000 leases, beside nginx. Run by `scripts/bench metadata`. All traffic is on loopback.
//!
//! The control plane has no kubelet, so the benchmark makes each lease's pod itself; the tokens are the API server's.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod support;

use std::{
    fs,
    net::SocketAddr,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use serde_json::json;
use support::{RUNTIME, WEB_SDL, api::Api, daemon::Daemon, free_address, lease, plane::Plane, stdout, until};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const LEASES: usize = 1000;
const WAITERS_PER_LEASE: usize = 5;
const LIMITS_LIFTED: [&str; 6] =
    ["--metadata-rate-limit", "0", "--metadata-max-waiters", "0", "--metadata-max-connections", "0"];

async fn set_ready(api: &Api, dseq: usize, ready: &str) {
    let status = json!({"phase": "Running", "podIP": format!("10.244.{}.{}", dseq / 250, 1 + dseq % 250), "conditions": [{"type": "Ready", "status": ready}]});
    api.send(
        "PATCH",
        &format!("/api/v1/namespaces/{}/pods/web-0/status", lease(dseq).namespace()),
        json!({"status": status}),
    )
    .await;
}

/// Creates a lease's pod, not yet ready, and gives its token.
async fn make_pod(api: &Api, dseq: usize) -> String {
    let root = format!("/api/v1/namespaces/{}", lease(dseq).namespace());
    let labels = json!({"akash.network": "true", "akash.network/manifest-service": "web"});
    let metadata = json!({"name": "web-0", "labels": labels, "annotations": {"leasehold.dev/rank": "0"}});
    api.send("POST", &format!("{root}/serviceaccounts"), json!({"metadata": {"name": "default"}})).await;
    let spec = json!({"serviceAccountName": "default", "containers": [{"name": "web", "image": "none"}]});
    api.send("POST", &format!("{root}/pods"), json!({"metadata": metadata, "spec": spec})).await;
    set_ready(api, dseq, "False").await;
    let request = json!({"spec": {"audiences": ["leasehold.dev/metadata"], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "web-0"}}});
    api.send("POST", &format!("{root}/serviceaccounts/default/token"), request).await["status"]["token"]
        .as_str()
        .unwrap()
        .into()
}

/// Sends a request, and gives the connection from which to read the reply.
async fn ask(address: SocketAddr, path: &str, token: &str, headers: &str) -> TcpStream {
    let mut connection = TcpStream::connect(address).await.unwrap();
    connection
        .write_all(format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n{headers}\r\n").as_bytes())
        .await
        .unwrap();
    connection
}

async fn reply(mut connection: TcpStream) -> String {
    let mut text = String::new();
    connection.read_to_string(&mut text).await.unwrap();
    text
}

async fn get(address: SocketAddr, path: &str, token: &str) -> String {
    reply(ask(address, path, token, "").await).await
}

/// Prepares a run of wrk, in which each request has the next of `tokens`.
fn wrk(plane: &Plane, address: SocketAddr, tokens: &[String]) -> Command {
    let script = plane.directory.join("requests.lua");
    let rotate = "
        local requests, turn = {}, 0
        function init() for i, token in ipairs(tokens) do requests[i] = wrk.format(nil, nil, {Authorization = 'Bearer ' .. token}) end end
        function request() turn = turn % #requests + 1 return requests[turn] end";
    fs::write(&script, format!("local tokens = {{'{}'}}{rotate}", tokens.join("','"))).unwrap();
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", "-c64", "-d5s", "-s"]).arg(script).arg(format!("http://{address}/v1/lease"));
    wrk
}

fn requests_per_second(mut wrk: Command) -> f64 {
    let report = stdout(&mut wrk);
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    report.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok()).unwrap()
}

/// Prints the requests a second of the metadata service, and of nginx with the same body.
fn throughput(plane: &Plane, ours: SocketAddr, tokens: &[String]) {
    let directory = plane.directory.display();
    let theirs = free_address();
    let reply = RUNTIME.block_on(get(ours, "/v1/lease", &tokens[499]));
    let body = reply.split_once("\r\n\r\n").unwrap().1;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {directory}/nginx;"))
        .concat();
    // Started by root, nginx otherwise looks for the group `nobody`, which Debian lacks. Started by another user, it ignores `user`.
    let config = format!(
        "user root; daemon off; worker_processes auto; pid {directory}/nginx.pid; events {{}}
         http {{ access_log off; keepalive_requests 100000000; default_type application/json; {temporary}
           server {{ listen {theirs} reuseport; location / {{ return 200 '{body}'; }} }} }}"
    );
    fs::write(plane.directory.join("nginx.conf"), config).unwrap();
    let mut nginx =
        Command::new("nginx").args(["-e", "stderr", "-c", &format!("{directory}/nginx.conf")]).spawn().unwrap();
    until(|| {
        assert!(nginx.try_wait().unwrap().is_none(), "nginx has stopped; its error is above");
        std::net::TcpStream::connect(theirs).is_ok()
    });
    for round in 1..=3 {
        let ours = requests_per_second(wrk(plane, ours, tokens));
        let theirs = requests_per_second(wrk(plane, theirs, tokens));
        println!(
            "round {round}, {} bytes: {ours:.0} requests a second against nginx's {theirs:.0}, {:.0}%",
            body.len(),
            100.0 * ours / theirs
        );
    }
    stdout(Command::new("sh").args(["-c", &format!("kill {}", nginx.id())]));
    nginx.wait().unwrap();
}

fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    format!("median {:.1?}, p99 {:.1?}", times[times.len() / 2], times[times.len() * 99 / 100])
}

/// Prints how soon a long poll is answered after its pod changes.
///
/// It is timed from before the write to the API server, so from earlier than its watch event. Each waiter that is
/// answered is replaced, so that all are held throughout.
async fn waiters(api: &Api, address: SocketAddr, tokens: &[String]) {
    let hold = async |token: &String| {
        let current = get(address, "/v1/peers", token).await;
        let known =
            format!("If-None-Match: {}\r\n", current.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap());
        join_all((0..WAITERS_PER_LEASE).map(|_| ask(address, "/v1/peers?wait=10m", token, &known))).await
    };
    let mut held: Vec<Vec<TcpStream>> = stream::iter(tokens).then(hold).collect().await;
    let mut times = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let start = Instant::now();
        let replies = join_all(std::mem::take(&mut held[index]).into_iter().map(async |waiter| {
            assert!(reply(waiter).await.contains("\"ready\":true"));
            start.elapsed()
        }));
        times.extend(tokio::join!(set_ready(api, index + 1, "True"), replies).1);
        held[index] = hold(token).await;
    }
    println!("{} waiters held, from a pod's change to the reply: {}", LEASES * WAITERS_PER_LEASE, percentiles(times));
}

/// Prints how one lease is served while another floods the service.
fn flood(plane: &Plane, address: SocketAddr, tokens: &[String]) {
    let mut flood = wrk(plane, address, &tokens[..1]).stdout(Stdio::piped()).spawn().unwrap();
    let mut times = Vec::new();
    let mut answered = 0;
    while flood.try_wait().unwrap().is_none() {
        let start = Instant::now();
        answered += usize::from(RUNTIME.block_on(get(address, "/v1/lease", &tokens[1])).contains("200 OK"));
        times.push(start.elapsed());
        // Half of the rate that a lease is allowed.
        std::thread::sleep(Duration::from_millis(20));
    }
    let report = String::from_utf8(flood.wait_with_output().unwrap().stdout).unwrap();
    let flooded: Vec<&str> =
        report.lines().filter(|line| line.contains("requests in") || line.contains("Non-2xx")).map(str::trim).collect();
    println!(
        "beside a flood ({}): {answered} of {} answered, {}",
        flooded.join("; "),
        times.len(),
        percentiles(times.clone())
    );
}

fn main() {
    let plane = Plane::start();
    let address = free_address();
    let start = |limits: &[&str]| {
        let flags = [
            "--pod-metadata-url",
            "http://metadata.akash-services.svc:8443",
            "--metadata-listen",
            &address.to_string(),
        ]
        .map(String::from);
        Daemon::start(&plane, &flags.iter().map(String::as_str).chain(limits.iter().copied()).collect::<Vec<_>>())
    };
    let daemon = start(&LIMITS_LIFTED);
    daemon.deploy_all(1..=LEASES, WEB_SDL);
    daemon.await_metric(r#"leasehold_operation_duration_seconds_count{action="create",kind="Ingress"}"#, 1000.0);
    let api = &plane.api;
    let tokens: Vec<String> =
        RUNTIME.block_on(stream::iter(1..=LEASES).map(|dseq| make_pod(api, dseq)).buffered(16).collect());
    daemon.await_idle();

    throughput(&plane, address, &tokens);
    RUNTIME.block_on(waiters(api, address, &tokens));
    println!("peak {} MiB", daemon.peak_mebibytes());
    drop(daemon);
    let daemon = start(&[]);
    daemon.await_idle();
    flood(&plane, address, &tokens);
}
