//! What two weeks of usage history cost the daemon, and how long advice takes. Run by `scripts/bench usage [LEASES...]`.
//!
//! The API server serves the metrics API from objects that are made here, and the history is written as a leader would.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod support;

use std::{
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use data_encoding::BASE64;
use jiff::Timestamp;
use prost::Message;
use serde_json::{Value, json};
use support::{
    RUNTIME, binary,
    daemon::{CALLERS, Daemon},
    median,
    plane::Plane,
    provider::Provider,
    sizes_or, stdout, until,
};

/// The history's default interval, in which the daemon does everything once.
const INTERVAL: Duration = Duration::from_mins(5);
const SLOTS: usize = 72;
const BLOCK_SECONDS: i64 = 6 * 3600;
const BLOCKS: i64 = 57;
/// How many workloads the history has for each lease.
const REPLICAS: usize = 2;
const METRICS: &str = "/apis/metrics.k8s.io/v1beta1";
const SECRETS: &str = "/api/v1/namespaces/lease/secrets";

/// The stored form of a block, without the fields that are left empty here.
#[derive(Message)]
struct Block {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(int64, tag = "2")]
    start: i64,
    #[prost(uint64, tag = "3")]
    interval_seconds: u64,
    #[prost(message, repeated, tag = "4")]
    workloads: Vec<Series>,
}

/// The stored form of one workload's use.
#[derive(Message)]
struct Series {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    node: String,
    #[prost(int64, tag = "3")]
    cpu_limit: i64,
    #[prost(int64, tag = "4")]
    memory_limit: i64,
    #[prost(bytes = "vec", tag = "5")]
    cpu: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    memory: Vec<u8>,
}

/// A block in which the workloads have 24 sizes, and use that is all noise, which compresses badly.
fn block(number: i64, pods: &[Value]) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number.unsigned_abs());
    let mut workloads = Vec::new();
    for (index, pod) in (0..).zip(pods) {
        for rank in 0..REPLICAS {
            let highest = 20 + u8::try_from(index % 80 + number % 4 * 10).unwrap();
            workloads.push(Series {
                name: format!("{}/web/{rank}", pod["metadata"]["namespace"].as_str().unwrap()),
                node: pod["spec"]["nodeName"].as_str().unwrap().into(),
                cpu_limit: 100 * (1 + index % 24).pow(2) / 4,
                memory_limit: (1 + index % 24).pow(2) << 26,
                cpu: (0..SLOTS).map(|_| rng.u8(1..highest)).collect(),
                memory: (0..SLOTS).map(|_| rng.u8(highest..highest + 20)).collect(),
            });
        }
    }
    let block = Block { format: 1, start: number * BLOCK_SECONDS, interval_seconds: INTERVAL.as_secs(), workloads };
    miniz_oxide::deflate::compress_to_vec_zlib(&block.encode_to_vec(), 6)
}

/// Stores two weeks of history for `pods`, and gives its size in bytes.
fn store_history(plane: &Plane, pods: &[Value]) -> usize {
    plane.kubectl(&["delete", "secrets", "--namespace=lease", "--selector=leasehold.dev/usage"]);
    let current = Timestamp::now().as_second() / BLOCK_SECONDS;
    let mut bytes = 0;
    for number in current - BLOCKS + 1..=current {
        let packed = block(number, pods);
        bytes += packed.len();
        let metadata =
            json!({"name": format!("leasehold-usage-{}", number % BLOCKS), "labels": {"leasehold.dev/usage": "true"}});
        RUNTIME.block_on(plane.api.send(
            "POST",
            SECRETS,
            json!({"metadata": metadata, "data": {"block": BASE64.encode(&packed)}}),
        ));
    }
    bytes
}

fn metrics_crd(plural: &str, kind: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let annotations = json!({"api-approved.kubernetes.io": "unapproved, a stand-in"});
    json!({
        "metadata": {"name": format!("{plural}.metrics.k8s.io"), "annotations": annotations},
        "spec": {
            "group": "metrics.k8s.io",
            "scope": scope,
            "names": {"plural": plural, "kind": kind},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// Has the API server say that every node and each of `pods` uses a little.
fn serve_metrics(plane: &Plane, pods: &[Value]) {
    let create = |collection: &str, object: Value| RUNTIME.block_on(plane.api.create_if_missing(collection, object));
    for crd in [metrics_crd("nodes", "NodeMetrics", "Cluster"), metrics_crd("pods", "PodMetrics", "Namespaced")] {
        create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd);
    }
    plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    let usage = json!({"cpu": "12345678n", "memory": "23456Ki"});
    let api_version = "metrics.k8s.io/v1beta1";
    for pod in pods {
        let node = json!({"name": pod["spec"]["nodeName"]});
        create(
            &format!("{METRICS}/nodes"),
            json!({"apiVersion": api_version, "kind": "NodeMetrics", "metadata": node, "usage": usage}),
        );
        let metadata = json!({"name": pod["metadata"]["name"], "labels": pod["metadata"]["labels"]});
        let containers = json!([{"name": "web", "usage": usage}]);
        create(
            &format!("{METRICS}/namespaces/{}/pods", pod["metadata"]["namespace"].as_str().unwrap()),
            json!({"apiVersion": api_version, "kind": "PodMetrics", "metadata": metadata, "containers": containers}),
        );
    }
}

fn restart(provider: &mut Provider) {
    provider.daemon.kill();
    provider.daemon = Daemon::start(&provider.plane, &[]);
    provider.await_all_checked();
}

/// The time that a `leasehold` command takes against the daemon.
fn time(plane: &Plane, arguments: &[&str]) -> Duration {
    let server = format!("unix:{}", plane.directory.join("api.sock").display());
    let start = Instant::now();
    stdout(Command::new(binary()).args(arguments).env("LEASEHOLD_SERVER", server));
    start.elapsed()
}

fn measure(provider: &mut Provider) {
    provider.plane.kubectl(&["delete", "crd", "--ignore-not-found", "nodes.metrics.k8s.io", "pods.metrics.k8s.io"]);
    restart(provider);
    let peak_without = provider.daemon.peak_mebibytes();

    let pods: Value = serde_json::from_str(&provider.plane.kubectl(&["get", "pods", "-A", "-o", "json"])).unwrap();
    let pods = pods["items"].as_array().unwrap();
    let stored = store_history(&provider.plane, pods);
    println!("  two weeks of {} workloads are {} KiB in Secrets", pods.len() * REPLICAS, stored >> 10);
    // With no metrics API the daemon has not fetched the history yet, like a follower that is asked for the first time.
    println!("  tune advise, with the history still to fetch: {:.2?}", time(&provider.plane, &["tune", "advise"]));

    serve_metrics(&provider.plane, pods);
    restart(provider);
    until(|| provider.daemon.metric("leasehold_usage_history_seconds") > 0.0);
    let requests = |daemon: &Daemon| daemon.scrape().api_requests_beside_the_election();
    let before = requests(&provider.daemon);
    let cpu = provider.daemon.cpu_seconds_during(|| sleep(INTERVAL));
    println!("  in {INTERVAL:?} at rest: {} API requests, {cpu:.2} CPU-s", requests(&provider.daemon) - before);
    let times = [(); 5].map(|()| time(&provider.plane, &["tune", "advise"]));
    println!("  tune advise: {:.2?}", median(&times));
    println!("  peak memory: {} MiB, and {peak_without} MiB with no history", provider.daemon.peak_mebibytes());
}

fn main() {
    let mut provider = Provider::start(Plane::kept_or_temporary());
    for size in sizes_or(&[100, 1000]) {
        provider.add_leases(size.saturating_sub(provider.count_running()), CALLERS);
        println!("{} leases", provider.count_running());
        measure(&mut provider);
    }
}
