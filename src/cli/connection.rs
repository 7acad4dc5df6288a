//! Finds the daemon and connects to it.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use super::{Failure, files, output::Format};
use crate::{
    api::{
        socket,
        wire::{inventory_client::InventoryClient, operator_client::OperatorClient, tuner_client},
    },
    cluster::client::root_cause,
    document::text,
    settings::value::unix_path,
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 64 << 20;

type Line = InterceptedService<Channel, Bearer>;
pub(super) type Client = OperatorClient<Line>;
pub(super) type TunerClient = tuner_client::TunerClient<Line>;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connection {
    /// The daemon: unix:PATH or HOST:PORT [default: where `serve` listens by default]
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

#[derive(Clone)]
pub(super) struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

fn read_text(path: &Path) -> Result<String, Failure> {
    text::decode(&files::read(path)?).map_err(|refusal| super::report::refuse(&files::name(path), &refusal))
}

impl Connection {
    pub async fn open(&self) -> Result<Client, Failure> {
        Ok(Client::new(self.line().await?).max_decoding_message_size(LARGEST_REPLY))
    }

    pub async fn inventory(&self) -> Result<InventoryClient<Line>, Failure> {
        Ok(InventoryClient::new(self.line().await?).max_decoding_message_size(LARGEST_REPLY))
    }

    pub async fn tuner(&self) -> Result<TunerClient, Failure> {
        Ok(TunerClient::new(self.line().await?).max_decoding_message_size(LARGEST_REPLY))
    }

    pub fn names_server(&self) -> bool {
        self.server.as_ref().is_some_and(|server| !server.is_empty())
    }

    async fn line(&self) -> Result<Line, Failure> {
        let server = self.server.clone().filter(|server| !server.is_empty());
        let server = server.unwrap_or_else(|| format!("unix:{}", socket::default_path().display()));
        let path = unix_path(&server).or_else(|| server.starts_with(['/', '.']).then(|| server.as_str().into()));
        let endpoint = if let Some(path) = path {
            Endpoint::from_shared(format!("unix:{}", path.display()))
        } else {
            let address =
                ["https://", "tcp://", "tcp:"].iter().find_map(|scheme| server.strip_prefix(scheme)).unwrap_or(&server);
            if address.contains("://") {
                return Err(Failure::Refused(format!(
                    "cannot use the server {server}: write unix:PATH, or HOST:PORT for TLS"
                )));
            }
            let tls = self.tls()?;
            Endpoint::from_shared(format!("https://{address}")).and_then(|endpoint| endpoint.tls_config(tls))
        };
        let channel = async { endpoint?.connect_timeout(CONNECT_DEADLINE).connect().await }.await.map_err(|error| {
            let cause = root_cause(&error);
            Failure::Refused(format!("cannot reach the daemon at {server}: {cause}; start `leasehold serve`, or give its address with --server"))
        })?;
        let header = self.token_file.as_deref().map(|path| {
            let header = format!("Bearer {}", read_text(path)?.trim()).parse();
            header.map_err(|_| Failure::Refused(format!("{} must hold one token, on one line", path.display())))
        });
        Ok(InterceptedService::new(channel, Bearer(header.transpose()?)))
    }

    fn tls(&self) -> Result<ClientTlsConfig, Failure> {
        let tls = match &self.server_ca {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_text(path)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match self.client_cert.as_deref().zip(self.client_key.as_deref()) {
            Some((certificate, key)) => tls.identity(Identity::from_pem(read_text(certificate)?, read_text(key)?)),
            None => tls,
        })
    }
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
