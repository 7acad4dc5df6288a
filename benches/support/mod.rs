//! A control plane, and a daemon on it.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    process::{Child, Command},
    sync::LazyLock,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use leasehold::LeaseId;
use serde_json::json;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use wire::operator_client::OperatorClient;

#[allow(clippy::pedantic, missing_docs, reason = "generated")]
mod wire {
    tonic::include_proto!("leasehold.operator.v1");
}

pub const DOMAIN: &str = "ingress.test";
/// How many deploys are sent at once.
const CALLERS: usize = 16;
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn lease(dseq: usize) -> LeaseId {
    format!("akash1qyqszqgpqyqszqgpqyqszqgpqyqszqgplgve5x/{dseq}/1/1/akash1qgpqyqszqgpqyqszqgpqyqszqgpqyqszwv2uls")
        .parse()
        .unwrap()
}

/// Polls until `holds` is true, for at most ten minutes.
pub fn until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_mins(10);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Runs a command that must succeed, and gives its output.
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// An API server and etcd with no controllers, stopped when dropped.
pub struct Plane {
    pub directory: tempfile::TempDir,
}

impl Plane {
    pub fn start() -> Self {
        let plane = Self { directory: tempfile::tempdir().unwrap() };
        stdout(plane.script().args(["up", "--api-only"]));
        plane.add_nodes();
        plane
    }

    /// Adds Node objects with room for 4,000 pods, so that admission does its work.
    fn add_nodes(&self) {
        let size = json!({"cpu": "128", "memory": "512Gi", "ephemeral-storage": "4Ti", "pods": "100"});
        let status =
            json!({"allocatable": size, "capacity": size, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = |number| {
            let metadata = json!({"name": format!("node-{number}"), "labels": {"akash.network": "true"}});
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}).to_string()
        };
        let file = self.directory.path().join("nodes.json");
        fs::write(&file, (0..40).map(node).collect::<String>()).unwrap();
        self.kubectl(&["create", "-f", file.to_str().unwrap()]);
        self.kubectl(&["taint", "nodes", "--all", "node.kubernetes.io/not-ready-"]);
    }

    fn script(&self) -> Command {
        let mut command = Command::new("scripts/cluster");
        command.env("LEASEHOLD_CLUSTER", self.directory.path());
        command
    }

    pub fn kubectl(&self, arguments: &[&str]) -> String {
        stdout(self.script().args(["exec", "kubectl"]).args(arguments))
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        let _ = self.script().arg("down").output();
    }
}

/// A `leasehold serve` process, which is killed when dropped.
pub struct Daemon {
    process: Child,
    metrics: SocketAddr,
    client: OperatorClient<Channel>,
}

impl Daemon {
    /// Starts a daemon, and returns once it is ready and leads.
    pub fn start(plane: &Plane, flags: &[&str]) -> Self {
        let directory = plane.directory.path();
        let metrics = free_address();
        let socket = format!("unix:{}", directory.join("api.sock").display());
        let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold"));
        command.args([
            "serve",
            "--listen",
            &socket,
            "--metrics-listener",
            &metrics.to_string(),
            "--deployment-ingress-domain",
            DOMAIN,
        ]);
        command
            .args(flags)
            .env("KUBECONFIG", directory.join("kubeconfig"))
            .stderr(File::create(directory.join("daemon.log")).unwrap());
        let _runtime = RUNTIME.enter();
        let client = OperatorClient::new(Endpoint::from_shared(socket).unwrap().connect_lazy());
        let daemon = Self { process: command.spawn().unwrap(), metrics, client };
        until(|| daemon.page("/readyz").contains("200 OK") && daemon.metric("leasehold_leader") > 0.0);
        daemon
    }

    fn page(&self, path: &str) -> String {
        let mut reply = String::new();
        if let Ok(mut connection) = TcpStream::connect(self.metrics) {
            write!(connection, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
            connection.read_to_string(&mut reply).unwrap();
        }
        reply
    }

    /// A metric's value, or 0 if it is not there.
    pub fn metric(&self, name: &str) -> f64 {
        self.page("/metrics").lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0.0)
    }

    pub fn await_metric(&self, name: &str, min: f64) {
        until(|| self.metric(name) >= min);
    }

    /// Waits until the queue is empty, and no reconcile has ended between two looks.
    pub fn await_idle(&self) {
        let mut last = -1.0;
        until(|| {
            let count = self.metric("leasehold_reconcile_duration_seconds_count");
            let is_unchanged = last >= count;
            last = count;
            is_unchanged && self.metric("leasehold_queue_depth") == 0.0
        });
    }

    async fn deploy(&self, dseq: usize, sdl: &str) {
        let request =
            wire::DeployRequest { lease: lease(dseq).to_string(), document: sdl.into(), group: String::new() };
        self.client.clone().deploy(request).await.unwrap();
    }

    pub fn deploy_all(&self, dseqs: impl Iterator<Item = usize>, sdl: &str) {
        RUNTIME.block_on(stream::iter(dseqs).for_each_concurrent(CALLERS, |dseq| self.deploy(dseq, sdl)));
    }

    /// Deploys a lease, and waits for its first status, which is written after the objects.
    pub fn deploy_and_await_objects(&self, dseq: usize, sdl: &str) {
        RUNTIME.block_on(async {
            self.deploy(dseq, sdl).await;
            let mut statuses = self
                .client
                .clone()
                .watch(wire::LeaseRequest { lease: lease(dseq).to_string() })
                .await
                .unwrap()
                .into_inner();
            while statuses.message().await.unwrap().unwrap().observed_generation == 0 {}
        });
    }

    pub fn peak_mebibytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<u64>().ok())
            .unwrap()
            >> 10
    }

    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
