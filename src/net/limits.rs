//! What one lease, tenant or source may use. A lease's share grows with its pods, since each has a right to ask.

use std::{
    borrow::Borrow,
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc, Mutex, PoisonError, RwLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

const REQUESTS_PER_POD: usize = 10;
const WAITERS_PER_POD: usize = 2;
const CONNECTIONS_PER_POD: usize = 4;
/// How far ahead of its rate a caller may run.
const BURST: Duration = Duration::from_secs(2);

/// One caller's request rate, waiting requests and open connections.
#[derive(Default)]
pub(crate) struct CallerUsage {
    /// When the requests so far would have been made at exactly the rate.
    caught_up: Mutex<Option<Instant>>,
    waiters: Arc<AtomicUsize>,
    connections: Arc<AtomicUsize>,
}

/// One place under a limit on how many there may be at once. The place is given back when this is dropped.
pub(crate) struct Slot(Arc<AtomicUsize>);

impl Slot {
    /// Takes a place, unless `count` has reached `limit` plus `extra`. A `limit` of 0 means no limit.
    pub fn take(count: &Arc<AtomicUsize>, limit: usize, extra: usize) -> Option<Self> {
        let taken = count.fetch_add(1, Ordering::Relaxed);
        // If it is refused, dropping the slot undoes the count.
        let slot = Self(count.clone());
        if limit == 0 || taken < limit + extra { Some(slot) } else { None }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl CallerUsage {
    /// Counts a request, unless it is over `rate` a second.
    pub fn admit_request(&self, rate: usize, pods: usize, now: Instant) -> bool {
        if rate == 0 {
            return true;
        }
        let interval = Duration::from_secs(1) / u32::try_from(rate + pods * REQUESTS_PER_POD).unwrap_or(u32::MAX);
        let mut caught_up = self.caught_up.lock().unwrap_or_else(PoisonError::into_inner);
        let next = caught_up.unwrap_or(now).max(now) + interval;
        let is_within = next <= now + BURST;
        if is_within {
            *caught_up = Some(next);
        }
        is_within
    }

    /// Takes a slot for a request that waits, unless the caller is at its limit.
    pub fn admit_waiter(&self, limit: usize, pods: usize) -> Option<Slot> {
        Slot::take(&self.waiters, limit, pods * WAITERS_PER_POD)
    }

    /// Takes a slot for a connection, unless the caller is at its limit.
    pub fn admit_connection(&self, limit: usize, pods: usize) -> Option<Slot> {
        Slot::take(&self.connections, limit, pods * CONNECTIONS_PER_POD)
    }

    /// Whether forgetting this caller would change nothing.
    pub fn is_idle(&self) -> bool {
        let is_rested =
            self.caught_up.lock().unwrap_or_else(PoisonError::into_inner).is_none_or(|time| time <= Instant::now());
        is_rested && self.waiters.load(Ordering::Relaxed) + self.connections.load(Ordering::Relaxed) == 0
    }
}

/// A table with an entry for each caller, which is made on first use.
pub(crate) struct CallerTable<K, V>(RwLock<HashMap<K, Arc<V>>>);

impl<K, V> Default for CallerTable<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Hash + Eq, V: Default> CallerTable<K, V> {
    /// The entry for `key`, which is made if there is none.
    pub fn get<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Arc<V>
    where
        K: Borrow<Q>,
    {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner).get(key).cloned();
        known.unwrap_or_else(|| {
            self.0.write().unwrap_or_else(PoisonError::into_inner).entry(key.to_owned()).or_default().clone()
        })
    }

    /// Removes the entries that are idle and that no one holds.
    pub fn forget_idle(&self, is_idle: impl Fn(&V) -> bool) {
        self.0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|_, entry| Arc::strong_count(entry) > 1 || !is_idle(entry));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_allows_a_burst_and_then_refills() {
        let usage = CallerUsage::default();
        let start = Instant::now();
        let admitted = |after| {
            let now = start + Duration::from_secs(after);
            (0..1000).map(|_| usize::from(usage.admit_request(90, 1, now))).sum::<usize>()
        };
        assert_eq!([admitted(0), admitted(1), admitted(60)], [200, 100, 200]);
    }

    #[test]
    fn a_slot_is_given_back_and_a_refusal_takes_none() {
        let usage = CallerUsage::default();
        let held: Vec<Slot> = (0..10).filter_map(|_| usage.admit_waiter(1, 1)).collect();
        assert_eq!((held.len(), usage.is_idle()), (3, false));
        drop(held);
        assert!(usage.is_idle());
    }
}
