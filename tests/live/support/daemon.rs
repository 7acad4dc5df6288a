//! A `leasehold serve` process with a manifests namespace of its own, and its command line.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use leasehold::LeaseId;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Need, can_resize,
    cluster::{self, SHARED},
    connect, eventually, new_lease,
    outside::page,
    process::{Outcome, leasehold, run},
    sdl::sdl,
    unique, until,
};

/// The flags that every daemon gets. A test's own flags come after them.
const DEFAULTS: &str = "--deployment-ingress-domain ingress.test --deployment-min-ready 0s --cpu-commit-level 20 \
    --metrics-listener 127.0.0.1:0 --log-format json --log-level debug";

/// How much of a daemon's log a failed test prints.
const LOG_LINES_SHOWN: usize = 15;

/// A running daemon, killed when dropped. If the test has failed, the drop also prints part of the log.
pub struct Daemon {
    /// The manifests namespace, and the user that the audit log shows.
    pub name: String,
    /// The test's flags. A change takes effect at the next [`Self::revive`].
    pub flags: String,
    /// The current process, shared so that a proxy can kill it.
    pub process: Arc<Mutex<Child>>,
    /// The directory with its kubeconfig, socket and log.
    directory: TempDir,
}

/// The shared cluster's kubeconfig, acting as `user`.
pub fn kubeconfig_as(user: &str) -> Value {
    let mut kubeconfig: Value =
        serde_saphyr::from_str(&fs::read_to_string(cluster::directory().join("kubeconfig")).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["as"] = user.into();
    kubeconfig["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
    kubeconfig
}

fn spawn(mut command: Command, directory: &Path, name: &str, flags: &str) -> Child {
    command.arg("serve").env("KUBECONFIG", directory.join("kubeconfig")).env("XDG_RUNTIME_DIR", directory);
    command.args(["--k8s-manifest-ns", name]).args(DEFAULTS.split_whitespace()).args(flags.split_whitespace());
    command.stderr(File::options().create(true).append(true).open(directory.join("log")).unwrap()).spawn().unwrap()
}

impl Daemon {
    /// Starts a daemon on the shared cluster, and waits until it answers. `flags` is split at whitespace.
    pub fn start(flags: &str) -> Self {
        let name = format!("records-{}", unique());
        let admission = if Need::Pods.unmet().is_some() { "--admission=false" } else { "" };
        Self::start_on(&kubeconfig_as(&name), name, &format!("{admission} {flags}"))
    }

    /// Starts another `leasehold` binary on the shared cluster. [`Self::revive`] starts today's in its place.
    pub fn start_as(binary: Command, flags: &str) -> Self {
        let name = format!("records-{}", unique());
        Self::launch(binary, &kubeconfig_as(&name), name, flags)
    }

    /// Starts another replica of this daemon from a command of the test's, with these `flags`.
    pub fn replica_as(&self, binary: Command, flags: &str) -> Self {
        let kubeconfig = fs::read(self.directory.path().join("kubeconfig")).unwrap();
        Self::launch(binary, &serde_json::from_slice(&kubeconfig).unwrap(), self.name.clone(), flags)
    }

    /// Starts a daemon on the cluster of `kubeconfig`, with `name` as its manifests namespace.
    pub fn start_on(kubeconfig: &Value, name: String, flags: &str) -> Self {
        Self::launch(leasehold(), kubeconfig, name, flags)
    }

    fn launch(binary: Command, kubeconfig: &Value, name: String, flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let process = Arc::new(Mutex::new(spawn(binary, directory.path(), &name, flags)));
        let daemon = Self { name, flags: flags.into(), process, directory };
        daemon.await_ready();
        daemon
    }

    /// Starts another replica of this daemon, with the same flags.
    pub fn replica(&self) -> Self {
        self.replica_as(leasehold(), &self.flags)
    }

    fn await_ready(&self) {
        until("the daemon answers", || {
            assert!(!self.has_exited(), "the daemon has exited");
            self.answers()
        });
    }

    /// The Unix socket of the operator API.
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("leasehold.sock")
    }

    /// The JSON lines that this daemon has logged, through all its restarts.
    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    /// The TCP address at which the latest process serves `what`, such as `metadata-listen`, as its log says.
    pub fn address_of(&self, what: &str) -> String {
        let lines = self.log();
        let announcements = lines.lines().rev().filter(|line| line.contains("serving "));
        let mut lines = announcements.filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let line = lines.find(|line| {
            line["message"] == format!("serving {what}") && !line["address"].to_string().contains("unix:")
        });
        line.unwrap()["address"].as_str().unwrap().trim_start_matches("tcp:").into()
    }

    /// Gets a page of the metrics listener, with its status line and headers.
    pub fn page(&self, path: &str) -> String {
        let mut connection = connect(self.address_of("metrics-listener"));
        write!(connection, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        io::read_to_string(connection).unwrap()
    }

    /// A whole-numbered metric, such as `leases{state="Closed"}`. The test fails if there is none of that name.
    #[track_caller]
    pub fn metric(&self, name: &str) -> usize {
        let prefix = format!("leasehold_{name} ");
        let metrics = self.page("/metrics");
        let value = metrics.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("there is no metric {name}")).parse().unwrap()
    }

    /// Whether this replica is the leader.
    pub fn leads(&self) -> bool {
        self.metric("leader") == 1
    }

    /// A figure from /proc/PID/status, such as `VmRSS`, in KiB.
    pub fn memory(&self, figure: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.lock().unwrap().id())).unwrap();
        status
            .lines()
            .find(|line| line.starts_with(figure))
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }

    /// The daemon's requests in the shared cluster's audit log, as `verb resource`. Events, watches, the election, the
    /// samples of the metrics API and a list's later pages are left out.
    pub fn api_requests(&self) -> Vec<String> {
        let log = fs::read_to_string(cluster::directory().join("audit.log")).unwrap();
        let entries = log
            .lines()
            .filter(|line| line.contains(&self.name))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let entries = entries.filter(|entry| entry["impersonatedUser"]["username"] == self.name.as_str());
        let entries = entries.filter(|entry| !entry["requestURI"].to_string().contains("continue="));
        let entries = entries.filter(|entry| entry["objectRef"]["apiGroup"] != "metrics.k8s.io");
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let lines = entries.map(|entry| format!("{} {}", text(&entry["verb"]), text(&entry["objectRef"]["resource"])));
        lines
            .filter(|line| !line.starts_with("watch") && !line.ends_with(" events") && !line.ends_with(" leases"))
            .collect()
    }

    pub fn has_exited(&self) -> bool {
        self.process.lock().unwrap().try_wait().unwrap().is_some()
    }

    /// Sends `TERM` or `KILL`, waits for the process to end, and says whether it ended cleanly.
    pub fn stop(&self, signal: &str) -> bool {
        let signal = match signal {
            "TERM" => Signal::TERM,
            "KILL" => Signal::KILL,
            other => panic!("no test sends {other}"),
        };
        if !self.has_exited() {
            kill_process(Pid::from_child(&self.process.lock().unwrap()), signal).unwrap();
        }
        eventually("the daemon ends", || self.process.lock().unwrap().try_wait().unwrap()).success()
    }

    /// Starts the daemon again after it has ended, and waits until it answers.
    pub fn revive(&self) {
        self.respawn();
        self.await_ready();
    }

    /// Starts the daemon again without waiting, for one that may be killed before it answers.
    pub fn respawn(&self) {
        *self.process.lock().unwrap() = spawn(leasehold(), self.directory.path(), &self.name, &self.flags);
    }

    /// Prepares a `leasehold` command that talks to this daemon. `arguments` is split at whitespace.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = leasehold();
        command.env("XDG_RUNTIME_DIR", self.directory.path()).args(arguments.split_whitespace());
        command
    }

    /// Runs a `leasehold` command against this daemon.
    pub fn run(&self, arguments: &str, stdin: &str) -> Outcome {
        run(&mut self.command(arguments), stdin)
    }

    /// Calls a method such as `Operator/Status` with grpcurl.
    pub fn call(&self, method: &str, request: &Value) -> Outcome {
        let socket = format!("unix://{}", self.socket().display());
        let method = format!("leasehold.operator.v1.{method}");
        run(Command::new("grpcurl").args(["-plaintext", "-d", "@", &socket, &method]), &request.to_string())
    }

    /// Sends a directive, as a fleet's driver does to a location. That service is not in the reflection.
    pub fn send_directive(&self, directive: &Value) -> Outcome {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args([
            "-plaintext",
            "-import-path",
            "proto",
            "-proto",
            "leasehold/location/v1/location.proto",
            "-d",
            "@",
        ]);
        grpcurl.arg(format!("unix://{}", self.socket().display())).arg("leasehold.location.v1.Location/Follow");
        run(&mut grpcurl, &directive.to_string())
    }

    /// Runs a command with `-o json`, and gives its output. The command must succeed.
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} -o json"), "").ok()).unwrap()
    }

    /// Deploys `services`, written as for [`sdl`], and waits until the revision is deployed or has failed.
    pub fn deploy(&self, lease: &Lease, services: &Value) -> Outcome {
        self.run(&format!("deploy - --lease {} --wait --timeout 2m", lease.id), &sdl(services))
    }

    /// Deploys `services`, and returns once the revision is stored.
    pub fn send(&self, lease: &Lease, services: &Value) -> Outcome {
        self.run(&format!("deploy - --lease {}", lease.id), &sdl(services))
    }

    /// The lease's status, as `leasehold status -o json` prints it.
    pub fn status(&self, lease: &Lease) -> Value {
        self.try_status(&lease.id).unwrap()
    }

    /// Waits until the lease is in a state such as `Running`, and gives its status.
    pub fn await_state(&self, lease: &Lease, state: &str) -> Value {
        eventually(&format!("the lease is {state}"), || {
            Some(self.status(lease)).filter(|status| status["state"] == state)
        })
    }

    /// The state of each of the lease's revisions, oldest first.
    pub fn history(&self, lease: &Lease) -> Vec<String> {
        let history = self.json(&format!("history {}", lease.id));
        history["revisions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|revision| revision["state"].as_str().unwrap().into())
            .collect()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let mut process = self.process.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let _ = process.kill().and_then(|()| process.wait());
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().filter(|line| !line.contains("it has no record")).collect();
            let (earlier, last) = lines.split_at(lines.len().saturating_sub(LOG_LINES_SHOWN));
            let warnings = earlier.iter().filter(|line| line.contains(r#""level":"WARN""#)).take(LOG_LINES_SHOWN);
            let shown: Vec<&str> = warnings.chain(last).copied().collect();
            eprintln!("the daemon's first warnings, and the end of its log:\n{}", shown.join("\n"));
        }
    }
}

/// A lease on the shared cluster. Declare it before its daemon: its namespace is deleted when it is dropped.
pub struct Lease {
    pub id: LeaseId,
    pub namespace: String,
}

impl Lease {
    pub fn new() -> Self {
        Self::with_id(new_lease())
    }

    pub fn with_id(id: LeaseId) -> Self {
        Self { namespace: id.namespace(), id }
    }

    /// The URL path of an object or a collection in the lease's namespace. `path` is such as `apps/v1 deployments/web`.
    pub fn path(&self, path: &str) -> String {
        let (version, rest) = path.split_once(' ').unwrap();
        format!("/{}/{version}/namespaces/{}/{rest}", if version == "v1" { "api" } else { "apis" }, self.namespace)
    }

    /// Waits for a ready pod of the service, and gives its uid and restart count. Equal results mean no restart.
    pub fn pod(&self, service: &str) -> (String, Value) {
        let pod = SHARED.ready_pod(&self.namespace, service);
        (cluster::uid_of(&pod), pod["status"]["containerStatuses"][0]["restartCount"].clone())
    }

    /// Runs a shell line in a ready pod of the service, and gives its trimmed output if it succeeded.
    pub fn shell(&self, service: &str, line: &str) -> Option<String> {
        SHARED.exec(&self.namespace, cluster::name_of(&SHARED.ready_pod(&self.namespace, service)), line).if_ok()
    }

    /// The CPU request and limit that the node has given each pod of `web`, as in `5m/200m`.
    pub fn cpus(&self) -> Vec<String> {
        let given = |pod: &Value| {
            let container =
                if can_resize() { &pod["status"]["containerStatuses"][0] } else { &pod["spec"]["containers"][0] };
            let resources = &container["resources"];
            format!("{}/{}", resources["requests"]["cpu"], resources["limits"]["cpu"]).replace('"', "")
        };
        SHARED.pods(&self.namespace, "web").iter().map(given).collect()
    }

    /// Waits until the service's generated host serves `text` to the outside host.
    pub fn await_page(&self, service: &str, text: &str) {
        until(&format!("{service} says {text}"), || {
            page(&self.id.generated_host(service, "ingress.test"), 80).is_some_and(|page| page == text)
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        SHARED.remove_namespace(&self.namespace);
    }
}
