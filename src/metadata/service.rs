//! The state that all of the metadata service's connections share, and whose limits each counts against.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    connection::{PodConnection, UnknownSource},
    snapshot::ServedLease,
    token::TokenVerifier,
};
use crate::{
    daemon::reader::Reader, lease::LeaseNamespace, net::limits::CallerTable, settings::metadata::MetadataSettings,
};

/// How long an answer that is over a limit is delayed, so that a flood slows itself down.
pub(super) const PENALTY: Duration = Duration::from_millis(500);

/// The metadata service's handle on the daemon, its caches, and what each caller has used.
pub(super) struct MetadataService {
    pub reader: Reader,
    pub settings: MetadataSettings,
    pub verifier: TokenVerifier,
    /// The leases whose pods have called, by namespace.
    pub leases: CallerTable<LeaseNamespace, ServedLease>,
    /// The addresses of strangers: callers that have not shown a lease.
    sources: CallerTable<IpAddr, UnknownSource>,
}

impl MetadataService {
    pub fn new(reader: Reader, settings: MetadataSettings) -> Self {
        Self {
            reader,
            settings,
            verifier: TokenVerifier::default(),
            leases: CallerTable::default(),
            sources: CallerTable::default(),
        }
    }

    /// Counts a new connection. Returns `None` if it comes from a pod whose lease is over its limit.
    pub fn admit_connection(&self, source: IpAddr) -> Option<Arc<PodConnection>> {
        let connection = Arc::new(PodConnection::new(source));
        let limit = self.settings.max_connections;
        if limit == 0 {
            return Some(connection);
        }
        if let Some((namespace, _)) = self.reader.index().only_pod_at(source) {
            if !self.count_against_lease(&connection, &namespace) {
                return None;
            }
        } else {
            self.sources.get(&source).add_stranger(&connection, limit);
        }
        Some(connection)
    }

    /// Counts a connection against a lease, unless it counts against one already. Returns false if that is over its
    /// limit.
    pub fn count_against_lease(&self, connection: &PodConnection, namespace: &LeaseNamespace) -> bool {
        if !connection.has_lease() {
            let pods = self.reader.index().lease(namespace).pods.len();
            if let Some(slot) = self.leases.get(namespace).usage.admit_connection(self.settings.max_connections, pods) {
                connection.hold_lease_slot(slot);
            }
        }
        connection.has_lease()
    }

    /// Counts a stranger's request against its address. Returns false if that is over the rate limit.
    pub fn admit_stranger(&self, source: IpAddr) -> bool {
        self.sources.get(&source).usage.admit_request(self.settings.rate_limit, 0, Instant::now())
    }

    /// Slows down a flood of the requests that need no token.
    pub async fn pace_stranger(&self, source: IpAddr) {
        if !self.admit_stranger(source) {
            sleep(PENALTY).await;
        }
    }

    /// Forgets the leases and the addresses that are idle.
    pub fn sweep(&self) {
        self.leases.forget_idle(|lease| lease.usage.is_idle() && lease.tokens.is_idle(Timestamp::now()));
        self.sources.forget_idle(UnknownSource::is_idle);
    }
}
