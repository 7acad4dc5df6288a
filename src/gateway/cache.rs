//! A cache whose entries expire. Callers who want the same entry wait for a single fetch.

use std::{hash::Hash, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use crate::net::limits::CallerTable;

/// Values by key, each kept for as long as its fetch said. A key's lock is held during its fetch.
pub(super) struct Cache<K, V>(CallerTable<K, Mutex<Option<Expiring<V>>>>);

/// A cached value, and the end of its lifetime.
struct Expiring<V> {
    value: V,
    expires_at: Instant,
}

impl<V> Expiring<V> {
    fn is_fresh(&self) -> bool {
        Instant::now() < self.expires_at
    }
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(CallerTable::default())
    }
}

impl<K: Hash + Eq + Clone, V: Clone> Cache<K, V> {
    /// Returns the cached value, or else runs `fetch`, which gives a value and its lifetime. An error is not cached.
    pub async fn get<E>(&self, key: &K, fetch: impl Future<Output = Result<(V, Duration), E>>) -> Result<V, E> {
        let entry = self.0.get(key);
        let mut cached = entry.lock().await;
        if let Some(cached) = cached.as_ref()
            && cached.is_fresh()
        {
            return Ok(cached.value.clone());
        }
        let asked_at = Instant::now();
        let (value, lifetime) = fetch.await?;
        *cached = Some(Expiring { value: value.clone(), expires_at: asked_at + lifetime });
        Ok(value)
    }

    /// Forgets one entry, after any fetch of it that is under way.
    pub async fn forget(&self, key: &K) {
        *self.0.get(key).lock().await = None;
    }

    /// Forgets the entries that have expired and are not being fetched.
    pub fn sweep(&self) {
        self.0
            .forget_idle(|entry| entry.try_lock().is_ok_and(|cached| !cached.as_ref().is_some_and(Expiring::is_fresh)));
    }
}
