//! A real Vault in development mode, on the host that plays the internet.

use std::process::{Command, Stdio};

use serde_json::json;

use super::{
    OUTSIDE, http,
    process::{Running, cluster_script, run},
    until,
};

const ROOT_TOKEN: &str = "root";

/// A running server, which ends when dropped.
pub struct Vault {
    pub url: String,
    _process: Running,
}

impl Vault {
    /// Starts a server. The test must list `Need::Pods`, with which it is installed.
    pub fn start() -> Self {
        let address = format!("{OUTSIDE}:8200");
        let mut server = cluster_script();
        server.args(["outside", "vault", "server", "-dev", "-dev-no-store-token", "-dev-root-token-id", ROOT_TOKEN]);
        server.args(["-dev-listen-address", &address]).stdout(Stdio::null()).stderr(Stdio::null());
        let process = Running(server.spawn().unwrap());
        until("Vault has its store", || {
            let reply = http(&address, "GET /v1/secret/config", &format!("X-Vault-Token: {ROOT_TOKEN}\r\n"), "");
            reply.is_ok_and(|(status, _)| status == 200)
        });
        Self { url: format!("http://{address}"), _process: process }
    }

    /// Runs a shell script in which `vault` is logged in as root.
    pub fn configure(&self, script: &str) {
        let variables = [("VAULT_ADDR", self.url.as_str()), ("VAULT_TOKEN", ROOT_TOKEN), ("NO_PROXY", OUTSIDE)];
        run(Command::new("sh").args(["-ec", script]).envs(variables), "").ok();
    }

    /// Logs in with an identity token. The error is Vault's reply.
    pub fn log_in(&self, role: &str, token: &str) -> Result<(), String> {
        let body = json!({"role": role, "jwt": token}).to_string();
        let (status, reply) = http(&self.url, "POST /v1/auth/jwt/login", "", &body).unwrap();
        if status == 200 { Ok(()) } else { Err(reply) }
    }
}
