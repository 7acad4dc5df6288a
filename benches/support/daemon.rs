//! The daemon under measurement.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    process::{Child, Command, Output},
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use wire::operator_client::OperatorClient;

use super::{DOMAIN, MAX_WAIT, RUNTIME, binary, free_address, lease, plane::Plane, until};

#[allow(clippy::pedantic, missing_docs, reason = "generated")]
mod wire {
    tonic::include_proto!("leasehold.operator.v1");
}

/// How many deploys are sent at once.
pub const CALLERS: usize = 16;

/// The text of one scrape.
pub struct Metrics(String);

impl Metrics {
    /// A metric's value, or 0 if it is not there.
    pub fn value(&self, name: &str) -> f64 {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0.0)
    }

    /// How many requests the daemon has made of the API server, without watches and those by which it keeps the lead.
    pub fn api_requests_beside_the_election(&self) -> usize {
        let others = self.0.lines().filter(|line| !line.contains(r#"resource="leases""#));
        Self(others.collect::<Vec<_>>().join("\n")).count("leasehold_api_requests_total{")
    }

    /// The sum of the series whose lines start with `prefix`. Their values must be whole numbers.
    pub fn count(&self, prefix: &str) -> usize {
        let series = self.0.lines().filter(|line| line.starts_with(prefix));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }
}

/// A `leasehold serve` process, which is killed when dropped.
pub struct Daemon {
    process: Child,
    metrics: SocketAddr,
    socket: String,
    client: OperatorClient<Channel>,
}

impl Daemon {
    /// Starts a daemon, and returns once it is ready and leads.
    pub fn start(plane: &Plane, flags: &[&str]) -> Self {
        let directory = &plane.directory;
        let log = directory.join("daemon.log");
        let metrics = free_address();
        let socket = format!("unix:{}", directory.join("api.sock").display());
        let mut command = Command::new(binary());
        command.args([
            "serve",
            "--listen",
            &socket,
            "--metrics-listener",
            &metrics.to_string(),
            "--deployment-ingress-domain",
            DOMAIN,
        ]);
        command.args(flags).env("KUBECONFIG", directory.join("kubeconfig")).stderr(File::create(&log).unwrap());
        let _runtime = RUNTIME.enter();
        let client = OperatorClient::new(Endpoint::from_shared(socket.clone()).unwrap().connect_lazy());
        let daemon = Self { process: command.spawn().unwrap(), metrics, socket, client };
        until(|| daemon.page("/readyz").contains("200 OK"));
        // The log says so at no cost, where polling the metrics would add to the CPU that a restart is charged.
        until(|| fs::read_to_string(&log).unwrap().lines().any(|line| line.ends_with("INFO leading")));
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

    /// The time that `/healthz` takes to answer.
    pub fn time_health_check(&self) -> Duration {
        let start = Instant::now();
        assert!(self.page("/healthz").contains("200 OK"));
        start.elapsed()
    }

    /// The time that `leasehold ARGUMENTS` takes from its start to its exit, and what it printed.
    pub fn time_command(&self, arguments: &str) -> (Duration, Output) {
        let start = Instant::now();
        let output = Command::new(binary()).args(arguments.split(' ')).args(["--server", &self.socket]).output();
        (start.elapsed(), output.unwrap())
    }

    /// Reads the metrics. The daemon visits every lease for this, so avoid it while its CPU is measured.
    pub fn scrape(&self) -> Metrics {
        Metrics(self.page("/metrics"))
    }

    pub fn metric(&self, name: &str) -> f64 {
        self.scrape().value(name)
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

    async fn try_deploy(&self, dseq: usize, sdl: &str) -> Result<(), tonic::Status> {
        let request =
            wire::DeployRequest { lease: lease(dseq).to_string(), document: sdl.into(), ..Default::default() };
        self.client.clone().deploy(request).await.map(drop)
    }

    async fn deploy(&self, dseq: usize, sdl: &str) {
        self.try_deploy(dseq, sdl).await.unwrap();
    }

    /// Sends a deploy of `sdl` for all `dseqs` at once, and counts those that are accepted.
    pub fn count_accepted(&self, dseqs: impl Iterator<Item = usize>, sdl: &str) -> usize {
        RUNTIME.block_on(join_all(dseqs.map(|dseq| self.try_deploy(dseq, sdl)))).iter().flatten().count()
    }

    pub fn deploy_all(&self, dseqs: impl Iterator<Item = usize>, sdl: &str) {
        RUNTIME.block_on(stream::iter(dseqs).for_each_concurrent(CALLERS, |dseq| self.deploy(dseq, sdl)));
    }

    /// Deploys a lease, and waits for its first status, which is written after the objects.
    pub fn deploy_and_await_objects(&self, dseq: usize, sdl: &str) {
        RUNTIME.block_on(self.deploy_until(dseq, sdl, |status| status.observed_generation > 0));
    }

    /// Deploys a lease, and waits until it is `Running`, as `leasehold deploy --wait` does.
    pub async fn deploy_until_running(&self, dseq: usize, sdl: &str) {
        self.deploy_until(dseq, sdl, |status| status.state == "Running").await;
    }

    async fn deploy_until(&self, dseq: usize, sdl: &str, holds: impl Fn(&wire::LeaseStatus) -> bool) {
        self.deploy(dseq, sdl).await;
        let request = wire::LeaseRequest { lease: lease(dseq).to_string(), ..Default::default() };
        let mut statuses = self.client.clone().watch(request).await.unwrap().into_inner();
        while !holds(&timeout(MAX_WAIT, statuses.message()).await.expect("gave up waiting").unwrap().unwrap()) {}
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

    /// The CPU-seconds that the daemon uses while `work` runs.
    pub fn cpu_seconds_during(&self, work: impl FnOnce()) -> f64 {
        let before = self.cpu_seconds();
        work();
        self.cpu_seconds() - before
    }

    /// Ends the process as `kill -9` does.
    pub fn kill(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}
