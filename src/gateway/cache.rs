//! Answers that are kept for a time. Callers who want the same one wait for a single fetch.

use std::{hash::Hash, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use crate::net::limits::CallerTable;

pub(super) struct Cache<K, V>(CallerTable<K, Mutex<Option<(Instant, V)>>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(CallerTable::default())
    }
}

impl<K: Hash + Eq + Clone, V: Clone> Cache<K, V> {
    /// `fetch` also says how long its answer holds. An error is not kept.
    pub async fn get<E>(&self, key: &K, fetch: impl Future<Output = Result<(V, Duration), E>>) -> Result<V, E> {
        let entry = self.0.get(key);
        let mut kept = entry.lock().await;
        if let Some((_, value)) = kept.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Ok(value.clone());
        }
        let asked = Instant::now();
        let (value, lifetime) = fetch.await?;
        Ok(kept.insert((asked + lifetime, value)).1.clone())
    }

    pub fn sweep(&self) {
        self.0.forget(|entry| {
            entry.try_lock().is_ok_and(|kept| kept.as_ref().is_none_or(|(until, _)| *until <= Instant::now()))
        });
    }
}
