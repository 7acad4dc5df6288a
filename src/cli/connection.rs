//! Finds the daemon and connects to it.

use std::path::{Path, PathBuf};

use clap::Args;
use tokio::io;
use tonic::{Code, Status};

use super::{Failure, files, output::Format};
use crate::{
    base::document::text,
    client::{
        dial::{self, Credentials, DaemonChannel, DaemonConnection},
        proto::wire::{
            inventory_client::InventoryClient, market_client::MarketClient, operator_client::OperatorClient,
            tuner_client,
        },
    },
};

pub(super) type Client = OperatorClient<DaemonChannel>;
pub(super) type TunerClient = tuner_client::TunerClient<DaemonChannel>;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connection {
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

fn read_text(path: &Path) -> Result<String, Failure> {
    text::decode(&files::read(path)?).map_err(|refusal| crate::cli::report::refuse(&files::name(path), &refusal))
}

impl Connection {
    pub async fn open(&self) -> Result<Client, Failure> {
        Ok(self.link().await?.operator())
    }

    pub async fn inventory(&self) -> Result<InventoryClient<DaemonChannel>, Failure> {
        Ok(self.link().await?.inventory())
    }

    pub async fn tuner(&self) -> Result<TunerClient, Failure> {
        Ok(self.link().await?.tuner())
    }

    pub async fn market(&self) -> Result<MarketClient<DaemonChannel>, Failure> {
        Ok(self.link().await?.market())
    }

    pub fn names_server(&self) -> bool {
        self.server.as_ref().is_some_and(|server| !server.is_empty())
    }

    pub async fn link(&self) -> Result<DaemonConnection, Failure> {
        let mut credentials = Credentials::default();
        if let Some(path) = &self.server_ca {
            credentials = credentials.with_authority(&read_text(path)?);
        }
        if let Some((certificate, key)) = self.client_cert.as_deref().zip(self.client_key.as_deref()) {
            credentials = credentials.with_identity(&read_text(certificate)?, &read_text(key)?);
        }
        if let Some(path) = &self.token_file {
            credentials = credentials.with_token(&read_text(path)?);
        }
        DaemonConnection::open(
            self.server.as_deref().unwrap_or_default(),
            &credentials,
            "give its address with --server",
        )
        .await
        .map_err(super::refused)
    }
}

/// Whether a call that failed is worth making again, as while the daemon restarts.
pub(super) fn is_transient(status: &Status) -> bool {
    let lasting = [Code::NotFound, Code::Unauthenticated, Code::PermissionDenied, Code::FailedPrecondition];
    !lasting.contains(&status.code())
}

/// The far end of `--server kube:NAMESPACE`: joins stdin and stdout to the default socket.
pub(super) async fn relay() -> Result<(), Failure> {
    let path = dial::default_socket_path();
    let stream = tokio::net::UnixStream::connect(&path).await.map_err(|error| {
        Failure::Refused(format!("no daemon answers on {} in this pod: {error}; see the pod's log", path.display()))
    })?;
    let (mut from_daemon, mut to_daemon) = stream.into_split();
    let (mut stdin, mut stdout) = (io::stdin(), io::stdout());
    tokio::select! {
     sent = io::copy(&mut stdin, &mut to_daemon) => sent?,
     received = io::copy(&mut from_daemon, &mut stdout) => received?,
    };
    Ok(())
}

/// A command's own arguments, with those that every client has.
#[derive(Args)]
pub(super) struct With<T: Args> {
    #[command(flatten)]
    pub own: T,
    /// The output format; a stream is printed as one JSON object a line
    #[arg(short, long, value_enum, default_value_t)]
    pub output: Format,
    #[command(flatten)]
    pub connection: Connection,
}
