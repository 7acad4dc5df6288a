//! A real Prometheus on loopback.

use std::{
    fs,
    io::{self, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{MAX_WAIT, http, process::Running, until};

/// A running Prometheus, which is killed when dropped.
pub struct Prometheus {
    pub url: String,
    _process: Running,
    _directory: TempDir,
}

impl Prometheus {
    /// Starts one with these `scrape_configs` and the chart's alerts, and waits until it is ready.
    pub fn start(scrape_configs: &[Value]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = directory.path().join("config.yaml");
        let rules = [fs::canonicalize("deploy/helm/leasehold/files/alerts.yaml").unwrap()];
        let settings =
            json!({"scrape_configs": scrape_configs, "rule_files": rules, "global": {"evaluation_interval": "2s"}});
        fs::write(&config, settings.to_string()).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("prometheus");
        command.arg("--config.file").arg(config).arg("--storage.tsdb.path").arg(directory.path().join("data"));
        let process =
            Running(command.arg(format!("--web.listen-address={address}")).stderr(Stdio::null()).spawn().unwrap());
        until("Prometheus is ready", || {
            let reply = TcpStream::connect(address).and_then(|mut connection| {
                connection.set_read_timeout(Some(*MAX_WAIT))?;
                connection.write_all(b"GET /-/ready HTTP/1.0\r\n\r\n")?;
                io::read_to_string(connection)
            });
            reply.is_ok_and(|reply| reply.contains("200 OK"))
        });
        Self { url: format!("http://{address}"), _process: process, _directory: directory }
    }

    /// The `data` of a path of its API, such as `rules`. The request must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = http(&self.url, &format!("GET /api/v1/{path}"), "", "").unwrap();
        assert_eq!(status, 200, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()["data"].take()
    }

    /// The series that `expression` gives now.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<Value> {
        let query: String = form_urlencoded::byte_serialize(expression.as_bytes()).collect();
        serde_json::from_value(self.get(&format!("query?query={query}"))["result"].take()).unwrap()
    }
}
