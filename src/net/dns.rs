//! Look-ups at one DNS server. No other server, no search domain and no hosts file is used.

use std::{net::SocketAddr, time::Duration};

use hickory_resolver::{
    TokioResolver,
    config::{NameServerConfig, ResolveHosts, ResolverConfig},
    net::{NetError, runtime::TokioRuntimeProvider},
    proto::rr::{Name, RData, RecordType},
};

use crate::domains::pointing::Resolution;

/// The time for one look-up, with its second try and the aliases that it follows.
const DEADLINE: Duration = Duration::from_secs(4);
const TRY_DEADLINE: Duration = Duration::from_secs(2);
const MAX_CACHED_ANSWERS: u64 = 4096;

/// Why a look-up has told nothing. An answer that there is no such record is no error.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LookupError {
    #[error("the resolver did not answer in time")]
    TimedOut,
    #[error(transparent)]
    Failed(#[from] NetError),
}

/// A caching client of one server.
pub(crate) struct Resolver(TokioResolver);

impl Resolver {
    /// A client that keeps each answer for its TTL, and for at most `max_age`.
    pub fn new(address: SocketAddr, max_age: Duration) -> Result<Self, LookupError> {
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        for connection in &mut server.connections {
            connection.port = address.port();
        }
        let config = ResolverConfig::from_name_servers(vec![server]);
        let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let options = builder.options_mut();
        options.timeout = TRY_DEADLINE;
        options.attempts = 1;
        options.use_hosts_file = ResolveHosts::Never;
        options.preserve_intermediates = true;
        options.cache_size = MAX_CACHED_ANSWERS;
        options.positive_max_ttl = Some(max_age);
        options.negative_max_ttl = Some(max_age);
        Ok(Self(builder.build()?))
    }

    /// The aliases and the addresses of `name`.
    pub async fn resolve(&self, name: &str) -> Result<Resolution, LookupError> {
        let (v4, v6) = tokio::try_join!(self.records(name, RecordType::A), self.records(name, RecordType::AAAA))?;
        let mut resolution = Resolution::default();
        for record in v4.into_iter().chain(v6) {
            if let RData::CNAME(alias) = &record {
                resolution.aliases.push(alias.to_lowercase().to_ascii().trim_end_matches('.').into());
            }
            resolution.addresses.extend(record.ip_addr());
        }
        Ok(resolution)
    }

    /// The values of the TXT records of `name`.
    pub async fn texts(&self, name: &str) -> Result<Vec<String>, LookupError> {
        let records = self.records(name, RecordType::TXT).await?;
        let texts = records.into_iter().filter_map(|record| match record {
            RData::TXT(text) => Some(String::from_utf8_lossy(&text.txt_data.concat()).into_owned()),
            _ => None,
        });
        Ok(texts.collect())
    }

    async fn records(&self, name: &str, record_type: RecordType) -> Result<Vec<RData>, LookupError> {
        // A name that is too long for DNS has no records.
        let Ok(name) = Name::from_ascii(format!("{name}.")) else { return Ok(Vec::new()) };
        match tokio::time::timeout(DEADLINE, self.0.lookup(name, record_type)).await {
            Ok(Ok(found)) => Ok(found.answers().iter().map(|record| record.data.clone()).collect()),
            Ok(Err(error)) if error.is_no_records_found() => Ok(Vec::new()),
            Ok(Err(NetError::Timeout)) | Err(_) => Err(LookupError::TimedOut),
            Ok(Err(error)) => Err(error.into()),
        }
    }
}
