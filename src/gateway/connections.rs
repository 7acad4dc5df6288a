//! The open connections, and what each source has used.
//!
//! A connection is *anonymous* until a request on it has valid credentials. A source may have only so many of those, and
//! a new one then replaces the oldest. Refusing the new one would shut out a tenant who shares its source with a flood.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv6Addr},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use tokio_util::sync::CancellationToken;

use crate::net::{
    address::is_private,
    limits::{CallerTable, CallerUsage, Slot},
};

/// The most connections of one tenant, and the most anonymous ones of a source that is known.
pub(super) const MAX_CONNECTIONS: usize = 512;
/// The most anonymous connections of all clients together whose source is unknown.
pub(super) const MAX_UNKNOWN_CONNECTIONS: usize = 4096;

/// Where a connection comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// A public IPv4 address, or the /64 of a public IPv6 address, all of which one client may have.
    Known(IpAddr),
    /// Any number of clients, behind a proxy that does not name them.
    Unknown,
}

impl Source {
    /// The source of a client at `address`. The internet reaches us from a private address only through a proxy.
    pub fn of(address: IpAddr) -> Self {
        let address = address.to_canonical();
        if is_private(address) {
            return Self::Unknown;
        }
        Self::Known(match address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => address,
        })
    }

    fn max_anonymous_connections(self) -> usize {
        match self {
            Self::Known(_) => MAX_CONNECTIONS,
            Self::Unknown => MAX_UNKNOWN_CONNECTIONS,
        }
    }
}

/// What one source has used of its limits.
#[derive(Default)]
pub(super) struct SourceUsage {
    /// The requests and status streams that came without credentials. An unknown source counts them by connection.
    calls: CallerUsage,
    /// The requests that were made to the chain to check its credentials.
    pub credential_look_ups: CallerUsage,
    /// The manifests that it has sent for accounts that are not known to have a lease.
    pub manifests: CallerUsage,
    /// The source's anonymous connections, keyed by the order in which they were opened.
    anonymous: Mutex<BTreeMap<u64, Arc<Eviction>>>,
}

impl SourceUsage {
    fn anonymous(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Eviction>>> {
        self.anonymous.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What it takes to close an anonymous connection from outside.
#[derive(Default)]
struct Eviction {
    signal: CancellationToken,
    /// The status streams on the connection. They have limits of their own, and Console counts the end of its stream
    /// as an outage, so a connection that has one is not evicted.
    status_streams: Arc<AtomicUsize>,
}

/// The sources that have a connection, or have used something lately.
#[derive(Default)]
pub(super) struct Connections {
    sources: CallerTable<Source, SourceUsage>,
    next_number: AtomicU64,
}

impl Connections {
    /// Registers a new connection. If `is_limited`, it evicts the source's oldest anonymous ones beyond the limit.
    pub fn open(&self, source: Source, is_limited: bool) -> Connection {
        let source_usage = self.sources.get(&source);
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let eviction = Arc::<Eviction>::default();
        let mut anonymous = source_usage.anonymous();
        anonymous.insert(number, eviction.clone());
        let limit = source.max_anonymous_connections();
        if is_limited && anonymous.len() > limit {
            let evictable = anonymous.iter().filter(|(_, other)| other.status_streams.load(Ordering::Relaxed) == 0);
            let excess: Vec<u64> = evictable.rev().skip(limit).map(|(number, _)| *number).collect();
            for evicted in excess.iter().filter_map(|number| anonymous.remove(number)) {
                evicted.signal.cancel();
            }
        }
        drop(anonymous);
        Connection {
            source,
            source_usage,
            number,
            eviction,
            own_calls: CallerUsage::default(),
            tenant_slot: OnceLock::new(),
        }
    }

    /// Forgets the sources that are idle. Each open connection holds on to its own.
    pub fn sweep(&self) {
        self.sources.forget_idle(|usage| {
            [&usage.calls, &usage.credential_look_ups, &usage.manifests].iter().all(|part| part.is_idle())
        });
    }
}

/// One open connection. Dropping it gives its place back.
pub(super) struct Connection {
    source: Source,
    pub source_usage: Arc<SourceUsage>,
    number: u64,
    eviction: Arc<Eviction>,
    own_calls: CallerUsage,
    /// The slot that this connection takes in a tenant's limit, once a tenant has been authenticated on it.
    tenant_slot: OnceLock<Slot>,
}

impl Connection {
    /// What its calls without credentials are counted by: its source, or itself if that is unknown.
    pub fn anonymous_calls(&self) -> &CallerUsage {
        match self.source {
            Source::Known(_) => &self.source_usage.calls,
            Source::Unknown => &self.own_calls,
        }
    }

    /// The token that is cancelled when the connection must make way for a newer one.
    pub fn evicted(&self) -> &CancellationToken {
        &self.eviction.signal
    }

    /// Keeps the connection from being evicted for as long as the slot is held.
    pub fn note_status_stream(&self) -> Option<Slot> {
        Slot::take(&self.eviction.status_streams, 0, 0)
    }

    /// Counts the connection as the tenant's from here on, unless that has `limit` already. 0 is no limit.
    pub fn assign_to(&self, tenant: &CallerUsage, limit: usize) -> bool {
        if self.tenant_slot.get().is_none() {
            let Some(slot) = tenant.admit_connection(limit, 0) else { return false };
            // Of two calls at once, the second gives its slot back.
            drop(self.tenant_slot.set(slot));
            self.source_usage.anonymous().remove(&self.number);
        }
        true
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.source_usage.anonymous().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(address: &str) -> Source {
        Source::of(address.parse().unwrap())
    }

    fn survivors(connections: &[Connection]) -> usize {
        connections.iter().filter(|connection| !connection.evicted().is_cancelled()).count()
    }

    #[test]
    fn a_private_address_is_a_proxy_and_an_ipv6_client_has_its_whole_network() {
        for proxy in
            ["10.233.64.9", "172.16.0.1", "192.168.1.1", "100.64.0.1", "127.0.0.1", "fd00::1", "::ffff:10.0.0.1"]
        {
            assert_eq!(source(proxy), Source::Unknown, "{proxy}");
        }
        assert_eq!(source("2001:db8::1"), source("2001:db8::ffff:2"));
        assert_ne!(source("2001:db8::1"), source("2001:db8:0:1::1"));
        assert_ne!(source("::ffff:203.0.113.1"), source("::ffff:203.0.113.2"));
    }

    #[test]
    fn a_flood_evicts_only_its_own_sources_oldest_anonymous_connections() {
        for (flooded, limit) in [(source("203.0.113.1"), MAX_CONNECTIONS), (Source::Unknown, MAX_UNKNOWN_CONNECTIONS)] {
            let connections = Connections::default();
            let open = || connections.open(flooded, true);
            let spared = [connections.open(source("203.0.113.2"), true), open(), open()];
            assert!(spared[1].assign_to(&CallerUsage::default(), 1));
            let stream = spared[2].note_status_stream();

            let flood: Vec<Connection> = (0..limit + 100).map(|_| open()).collect();
            assert_eq!((survivors(&spared), survivors(&flood[..100]), survivors(&flood[100..])), (3, 0, limit));
            drop(stream);
            let newest = [open()];
            assert_eq!((survivors(&spared), survivors(&flood), survivors(&newest)), (2, limit - 1, 1));
        }
    }

    #[test]
    fn a_connection_takes_one_of_its_tenants_places_until_it_closes() {
        let connections = Connections::default();
        let tenant = CallerUsage::default();
        let [first, second] = [(); 2].map(|()| connections.open(Source::Unknown, true));
        assert_eq!([&first, &first, &second].map(|connection| connection.assign_to(&tenant, 1)), [true, true, false]);
        drop(first);
        assert!(second.assign_to(&tenant, 1));
    }
}
