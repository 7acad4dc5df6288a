//! Whose limit a connection counts against, and when it is closed.

use std::{
    collections::VecDeque,
    net::IpAddr,
    sync::{
        Arc, Mutex, OnceLock, PoisonError, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::sync::Notify;

use super::Service;
use crate::net::limits::{CallerUsage, Slot};

/// A connection is closed when it has had no whole request for between one and two of these. That bounds
/// the time for a handshake, for headers and for idling alike.
const IDLE: Duration = Duration::from_secs(5);

/// An address that is no pod's. Behind NAT it stands for many tenants.
#[derive(Default)]
pub(super) struct Source {
    pub usage: CallerUsage,
    /// Its connections that have not shown a lease, oldest first.
    strangers: Mutex<VecDeque<Weak<Connection>>>,
}

impl Source {
    pub fn is_idle(&self) -> bool {
        let strangers = self.strangers.lock().unwrap_or_else(PoisonError::into_inner);
        self.usage.is_idle() && strangers.iter().all(|connection| connection.strong_count() == 0)
    }

    /// Over the limit the oldest is closed, not the newest, or one tenant could lock the others out.
    fn add(&self, connection: &Arc<Connection>, limit: usize) {
        let mut strangers = self.strangers.lock().unwrap_or_else(PoisonError::into_inner);
        strangers.retain(|known| known.upgrade().is_some_and(|known| known.slot.get().is_none()));
        if strangers.len() >= limit {
            strangers.pop_front().and_then(|oldest| oldest.upgrade()).inspect(|oldest| oldest.displaced.notify_one());
        }
        strangers.push_back(Arc::downgrade(connection));
    }
}

pub(super) struct Connection {
    pub source: IpAddr,
    /// Its place among its lease's connections.
    slot: OnceLock<Slot>,
    displaced: Notify,
    calls: Arc<AtomicUsize>,
    was_used: AtomicBool,
}

impl Connection {
    /// `None` if it comes from a pod whose lease is over its limit.
    pub fn admit(service: &Service, source: IpAddr) -> Option<Arc<Self>> {
        let connection = Arc::new(Self {
            source,
            slot: OnceLock::new(),
            displaced: Notify::new(),
            calls: Arc::default(),
            was_used: AtomicBool::new(false),
        });
        match (service.reader.index().only_pod_at(source), service.settings.max_connections) {
            (_, 0) => {}
            (Some((lease, _)), _) => connection.join(service, &lease).then_some(())?,
            (None, limit) => service.sources.get(&source).add(&connection, limit),
        }
        Some(connection)
    }

    /// Counts it against `lease`, unless it has one. False if that is over its limit.
    pub fn join(&self, service: &Service, lease: &str) -> bool {
        if self.slot.get().is_none() {
            let pods = service.reader.index().lease(lease).pods.len();
            let slot = service.tenants.get(lease).usage.admit_connection(service.settings.max_connections, pods);
            slot.map(|slot| self.slot.set(slot));
        }
        self.slot.get().is_some()
    }

    /// The connection does not count as idle until this is dropped.
    pub fn busy(&self) -> Option<Slot> {
        self.was_used.store(true, Ordering::Relaxed);
        Slot::take(&self.calls, 0, 0)
    }

    /// Returns when it should be closed.
    pub async fn unwanted(&self) {
        while tokio::time::timeout(IDLE, self.displaced.notified()).await.is_err() {
            if self.calls.load(Ordering::Relaxed) > 0 {
                self.was_used.store(true, Ordering::Relaxed);
            } else if !self.was_used.swap(false, Ordering::Relaxed) {
                return;
            }
        }
    }
}
