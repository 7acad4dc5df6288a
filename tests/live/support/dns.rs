//! A real DNS server on loopback, and the real external-dns that publishes to it.
//!
//! CoreDNS serves two zones: the provider's from an etcd that external-dns writes, and the tenants' from a file.

use std::{
    cell::Cell,
    env, fs,
    net::{TcpStream, UdpSocket},
    path::Path,
    process::{Command, Stdio},
};

use hickory_resolver::proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{
    MAX_WAIT, NODE,
    cluster::{self, SHARED},
    own_loopback_address,
    process::Running,
    unique, until,
};

const DNS_PORT: u16 = 5353;

/// A running DNS server, which ends when dropped. The test must list `Need::Pods`, with which it is installed.
pub struct DnsServer {
    /// The provider's zone.
    pub zone: String,
    /// The zone of the tenants' own domains. `router` in it has the address of the cluster's router.
    pub tenant_zone: String,
    host: String,
    serial: Cell<u32>,
    files: TempDir,
    server: Running,
    _etcd: Running,
}

fn start(command: &mut Command) -> Running {
    Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

impl DnsServer {
    pub fn start() -> Self {
        let host = own_loopback_address();
        let files = tempfile::tempdir().unwrap();
        let [zone, tenant_zone] = ["provider", "tenants"].map(|name| format!("{name}-{}.test", unique()));
        let etcd_url = format!("http://{host}:23790");
        let mut etcd = Command::new("etcd");
        etcd.args(["--unsafe-no-fsync", "--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url]);
        let etcd = start(etcd.arg(format!("--listen-peer-urls=http://{host}:23800")).current_dir(files.path()));
        until("etcd listens", || TcpStream::connect((host.as_str(), 23790)).is_ok());

        let config = format!(
            "{zone}:{DNS_PORT} {{\n bind {host}\n etcd {{\n endpoint {etcd_url}\n }}\n}}\n\
             {tenant_zone}:{DNS_PORT} {{\n bind {host}\n file tenants.zone {{\n reload 200ms\n }}\n}}\n"
        );
        fs::write(files.path().join("Corefile"), config).unwrap();
        write_zone(files.path(), 1, &[]);
        let server = start(Command::new("coredns").current_dir(files.path()));
        until("CoreDNS listens", || TcpStream::connect((host.as_str(), DNS_PORT)).is_ok());
        Self { zone, tenant_zone, host, serial: Cell::new(1), files, server, _etcd: etcd }
    }

    /// The flags of a daemon that asks this server about tenants' domains.
    pub fn resolver_flags(&self) -> String {
        format!("--dns-resolver {}:{DNS_PORT} --dns-target router.{} --dns-recheck 1s", self.host, self.tenant_zone)
    }

    /// The flags of a daemon that publishes its names here, with `target` as its router.
    pub fn entry_flags(&self, target: &str) -> String {
        format!("--dns-entries --dns-target {target} --deployment-ingress-domain {}", self.zone)
    }

    /// Replaces the tenants' records with these lines of a zone file.
    pub fn set_records(&self, records: &[&str]) {
        self.serial.set(self.serial.get() + 1);
        write_zone(self.files.path(), self.serial.get(), records);
    }

    /// Freezes the server, so that a query gets no answer, or lets it go on.
    pub fn set_paused(&self, is_paused: bool) {
        kill_process(Pid::from_child(&self.server.0), if is_paused { Signal::STOP } else { Signal::CONT }).unwrap();
    }

    /// Ends the server.
    pub fn stop(&self) {
        kill_process(Pid::from_child(&self.server.0), Signal::KILL).unwrap();
    }

    /// The IPv4 addresses that the server gives for `name`.
    pub fn addresses(&self, name: &str) -> Vec<String> {
        let mut query = Message::query();
        query.add_query(Query::query(Name::from_ascii(format!("{name}.")).unwrap(), RecordType::A));
        let socket = UdpSocket::bind((self.host.as_str(), 0)).unwrap();
        socket.set_read_timeout(Some(*MAX_WAIT)).unwrap();
        socket.send_to(&query.to_vec().unwrap(), (self.host.as_str(), DNS_PORT)).unwrap();
        let mut reply = [0; 512];
        let length = socket.recv(&mut reply).unwrap();
        let answers = Message::from_vec(&reply[..length]).unwrap().answers;
        answers.iter().filter_map(|record| Some(record.data.ip_addr()?.to_string())).collect()
    }

    /// Installs the DNSEndpoint kind in the shared cluster, and starts an external-dns for the provider's zone. It has the
    /// flags that the manual gives.
    pub fn start_external_dns(&self) -> Running {
        let crd = Path::new(&env::var("LEASEHOLD_TOOLS").unwrap()).join("external-dns-crd.yaml");
        SHARED.apply(&serde_saphyr::from_str(&fs::read_to_string(crd).unwrap()).unwrap()).unwrap();
        until("DNSEndpoints are served", || SHARED.get("/apis/externaldns.k8s.io/v1alpha1/dnsendpoints").is_some());
        let mut command = Command::new("external-dns");
        command.args(["--source=crd", "--policy=sync", "--events", "--txt-owner-id=leasehold", "--txt-prefix=owner-"]);
        command.arg(format!("--domain-filter={}", self.zone));
        command.args(["--provider=coredns", "--min-event-sync-interval=1s", "--interval=2s"]);
        command.arg(format!("--metrics-address={}:7979", self.host));
        command.arg("--kubeconfig").arg(cluster::directory().join("kubeconfig"));
        start(command.env("ETCD_URLS", format!("http://{}:23790", self.host)))
    }
}

fn write_zone(directory: &Path, serial: u32, records: &[&str]) {
    let text = format!("$TTL 60\n@ SOA ns hostmaster {serial} 60 60 60 60\nrouter A {NODE}\n{}\n", records.join("\n"));
    // The server must never read half of the file.
    fs::write(directory.join("next.zone"), text).unwrap();
    fs::rename(directory.join("next.zone"), directory.join("tenants.zone")).unwrap();
}
