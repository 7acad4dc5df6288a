//! Finds the daemon, and connects to it.

use std::{env, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};
use tonic::{Code, Status};

use super::{error::CliError, input::read_text, output::Format};
use crate::{
    base::json::non_empty,
    client::{
        dial::{Credentials, DaemonConnection, default_socket_path},
        proto::wire,
    },
};

const SETTINGS_DEADLINE: Duration = Duration::from_secs(5);

// The arguments of a command that calls the daemon: its own, and those that all such commands have.
#[derive(Args)]
pub(crate) struct ClientArgs<T: Args, F: ValueEnum + Default + Send + Sync + 'static = Format> {
    #[command(flatten)]
    pub args: T,
    /// The output format; a stream is printed as one JSON object a line
    #[arg(short, long, value_enum, default_value_t)]
    pub output: F,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

// Where the daemon is, and the credentials for it.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct ConnectionArgs {
    /// The daemon: unix:PATH, kube:NAMESPACE or HOST:PORT [default: where `serve` listens by default]
    #[arg(long, env = "LEASEHOLD_SERVER", value_name = "ADDRESS")]
    server: Option<String>,
    /// The authority that signed the daemon's certificate [default: the system's]
    #[arg(long, env = "LEASEHOLD_SERVER_CA", value_name = "FILE")]
    server_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, env = "LEASEHOLD_CLIENT_CERT", value_name = "FILE", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "LEASEHOLD_CLIENT_KEY", value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
    /// A file that holds the bearer token
    #[arg(long, env = "LEASEHOLD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl ConnectionArgs {
    /// Whether the user gave the daemon's address.
    pub fn names_server(&self) -> bool {
        self.server.as_ref().is_some_and(|server| !server.is_empty())
    }

    /// Reads the credentials' files, and connects to the daemon.
    pub async fn connect(&self) -> Result<DaemonConnection, CliError> {
        let user = ["LEASEHOLD_USER", "SUDO_USER", "USER"].into_iter().find_map(|name| env::var(name).ok());
        let mut credentials = Credentials::default().with_user(user);
        if let Some(path) = &self.server_ca {
            credentials = credentials.with_authority(&read_text(path)?);
        }
        if let Some((certificate, key)) = self.client_cert.as_deref().zip(self.client_key.as_deref()) {
            credentials = credentials.with_identity(&read_text(certificate)?, &read_text(key)?);
        }
        if let Some(path) = &self.token_file {
            credentials = credentials.with_token(&read_text(path)?);
        }
        let server = self.server.as_deref().unwrap_or_default();
        Ok(DaemonConnection::open(server, &credentials, "give its address with --server").await?)
    }

    /// Asks the daemon for its settings, and gives up soon if none answers.
    pub async fn daemon_settings(&self) -> Result<wire::SettingsReply, CliError> {
        let ask = async { Ok(self.connect().await?.operator().settings(wire::SettingsRequest {}).await?.into_inner()) };
        let answer = tokio::time::timeout(SETTINGS_DEADLINE, ask).await;
        answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("the daemon did not answer").into()))
    }

    /// What messages call the daemon.
    pub fn daemon_name(&self) -> String {
        match self.server.as_deref().and_then(non_empty) {
            Some(server) => format!("the daemon at {server}"),
            None => format!("the daemon at unix:{}", default_socket_path().display()),
        }
    }
}

/// Whether a call that failed is worth making again, as while the daemon restarts.
pub(crate) fn is_transient(status: &Status) -> bool {
    let lasting = [
        Code::NotFound,
        Code::InvalidArgument,
        Code::Unimplemented,
        Code::Unauthenticated,
        Code::PermissionDenied,
        Code::FailedPrecondition,
    ];
    !lasting.contains(&status.code())
}
