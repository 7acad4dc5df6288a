//! A real Prometheus on loopback.

use std::{
    fs,
    io::{self, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{MAX_WAIT, process::Running, until};

/// A running Prometheus, which is killed when dropped.
pub struct Prometheus {
    pub url: String,
    _process: Running,
    _directory: TempDir,
}

impl Prometheus {
    /// Starts one with these `scrape_configs`, and waits until it is ready.
    pub fn start(scrape_configs: &[Value]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = directory.path().join("config.yaml");
        fs::write(&config, json!({"scrape_configs": scrape_configs}).to_string()).unwrap();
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
}
