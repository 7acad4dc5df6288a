//! An open connection, and when it is closed.

use std::{
    collections::VecDeque,
    net::IpAddr,
    sync::{
        Arc, Mutex, OnceLock, PoisonError, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{sync::Notify, time::timeout};

use crate::net::limits::{CallerUsage, Slot};

/// How often a connection is checked for idleness.
/// One that has had no whole request since the last check is closed. That bounds
/// the time for a handshake, for headers and for idling alike.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

/// An address that is not known to be a pod's. Behind NAT it stands for many tenants.
#[derive(Default)]
pub(super) struct UnknownSource {
    pub usage: CallerUsage,
    /// Its connections that have not shown a lease, oldest first.
    strangers: Mutex<VecDeque<Weak<PodConnection>>>,
}

impl UnknownSource {
    /// Whether forgetting this address would change nothing.
    pub fn is_idle(&self) -> bool {
        let strangers = self.strangers.lock().unwrap_or_else(PoisonError::into_inner);
        self.usage.is_idle() && strangers.iter().all(|connection| connection.strong_count() == 0)
    }

    /// Adds a connection that has not shown a lease.
    ///
    /// Over the limit the oldest is closed, not the newest, or one tenant could lock the others out.
    pub fn add_stranger(&self, connection: &Arc<PodConnection>, limit: usize) {
        let mut strangers = self.strangers.lock().unwrap_or_else(PoisonError::into_inner);
        strangers.retain(|known| known.upgrade().is_some_and(|known| !known.has_lease()));
        if strangers.len() >= limit {
            let oldest = strangers.pop_front().and_then(|oldest| oldest.upgrade());
            if let Some(oldest) = oldest {
                oldest.displaced.notify_one();
            }
        }
        strangers.push_back(Arc::downgrade(connection));
    }
}

/// An open connection to the metadata service.
pub(super) struct PodConnection {
    pub source: IpAddr,
    /// Its slot among its lease's connections, once its lease is known.
    lease_slot: OnceLock<Slot>,
    /// Notified when a newer connection from its address takes its place.
    displaced: Notify,
    open_calls: Arc<AtomicUsize>,
    /// Whether it has had a call since the last look at whether it is idle.
    was_used: AtomicBool,
}

impl PodConnection {
    pub fn new(source: IpAddr) -> Self {
        Self {
            source,
            lease_slot: OnceLock::new(),
            displaced: Notify::new(),
            open_calls: Arc::default(),
            was_used: AtomicBool::new(false),
        }
    }

    /// Whether the connection counts against a lease's limit of connections.
    pub fn has_lease(&self) -> bool {
        self.lease_slot.get().is_some()
    }

    /// Keeps `slot` until the connection is closed. If a concurrent call was first, `slot` is given back.
    pub fn hold_lease_slot(&self, slot: Slot) {
        let _ = self.lease_slot.set(slot);
    }

    /// Marks the start of a call. The connection does not count as idle until the result is dropped.
    pub fn begin_call(&self) -> Option<Slot> {
        self.was_used.store(true, Ordering::Relaxed);
        Slot::take(&self.open_calls, 0, 0)
    }

    /// Returns when the connection should be closed, because it is idle or has been displaced.
    pub async fn until_unwanted(&self) {
        while timeout(IDLE_INTERVAL, self.displaced.notified()).await.is_err() {
            if self.open_calls.load(Ordering::Relaxed) > 0 {
                self.was_used.store(true, Ordering::Relaxed);
            } else if !self.was_used.swap(false, Ordering::Relaxed) {
                return;
            }
        }
    }
}
