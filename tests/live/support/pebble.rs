//! Pebble, Let's Encrypt's ACME server for tests, with a DNS server that gives every name one address.

use std::{
    fs,
    net::TcpStream,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

use super::{
    own_loopback_address,
    process::{Running, run},
    until,
};

/// The port on which Pebble asks for the answers to its challenges. It is the daemon's default.
const CHALLENGE_PORT: u16 = 5002;

/// A running authority, which ends when dropped.
pub struct Pebble {
    /// The URL of its directory.
    pub directory: String,
    /// The URL at which it serves the root of the certificates that it issues.
    root_url: String,
    files: TempDir,
    /// The DNS server, and Pebble itself.
    processes: [Running; 2],
}

impl Pebble {
    /// Starts an authority that finds every name at `address`, and issues certificates for `lifetime`. The test must list
    /// `Need::Pods`, with which it is installed.
    pub fn start(address: &str, lifetime: Duration) -> Self {
        let host = own_loopback_address();
        let files = tempfile::tempdir().unwrap();
        let own = rcgen::generate_simple_self_signed([host.clone()]).unwrap();
        let config = json!({"pebble": {
            "listenAddress": format!("{host}:14000"),
            "managementListenAddress": format!("{host}:15000"),
            "certificate": "api.crt",
            "privateKey": "api.key",
            "httpPort": CHALLENGE_PORT,
            "certificateValidityPeriod": lifetime.as_secs(),
        }});
        for (name, content) in [
            ("api.crt", own.cert.pem()),
            ("api.key", own.signing_key.serialize_pem()),
            ("config.json", config.to_string()),
        ] {
            fs::write(files.path().join(name), content).unwrap();
        }

        let dns_address = format!("{host}:8053");
        let mut dns = Command::new("pebble-challtestsrv");
        dns.args([
            "-dns01",
            &dns_address,
            "-defaultIPv4",
            address,
            "-defaultIPv6=",
            "-management",
            &format!("{host}:8055"),
        ]);
        dns.args(["-http01=", "-https01=", "-tlsalpn01="]);
        let mut pebble = Command::new("pebble");
        pebble.args(["-config", "config.json", "-dnsserver", &dns_address]).current_dir(files.path());
        // By default it sleeps, refuses nonces and skips challenges, each at random.
        pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0"), ("PEBBLE_AUTHZREUSE", "0")]);
        let processes = [dns, pebble]
            .map(|mut command| Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()));
        until("Pebble listens", || {
            [8053, 14000, 15000].iter().all(|port| TcpStream::connect((host.as_str(), *port)).is_ok())
        });
        Self {
            directory: format!("https://{host}:14000/dir"),
            root_url: format!("https://{host}:15000/roots/0"),
            files,
            processes,
        }
    }

    /// Freezes the authority, or lets it go on.
    pub fn set_paused(&self, is_paused: bool) {
        kill_process(Pid::from_child(&self.processes[1].0), if is_paused { Signal::STOP } else { Signal::CONT })
            .unwrap();
    }

    /// The file with the certificate of its own API, which a client must trust.
    pub fn api_certificate(&self) -> PathBuf {
        self.files.path().join("api.crt")
    }

    /// Fetches the root of the certificates that it issues, and gives its file.
    pub fn root(&self) -> PathBuf {
        let path = self.files.path().join("root.crt");
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--noproxy", "*", &self.root_url, "--cacert"])
            .arg(self.api_certificate());
        fs::write(&path, run(&mut curl, "").ok()).unwrap();
        path
    }
}
