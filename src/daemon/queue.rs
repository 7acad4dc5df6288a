//! The leases that need another look, each at most once: by priority, and within one in the order that they came.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use tokio::sync::Notify;

use crate::{lease::LeaseNamespace, observed::priority::Priority};

/// The work queue of the lease controller. The index adds to it.
#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<Waiting>,
    added: Notify,
}

/// A lease that has come off the queue.
pub(crate) struct Queued {
    pub namespace: LeaseNamespace,
    pub priority: Priority,
    /// When it was added with that priority.
    pub added_at: Instant,
}

/// A place in the queue: a priority, and then a serial number.
type Place = (Priority, u64);

#[derive(Default)]
struct Waiting {
    /// Whether it takes leases. Only a leader has a use for the queue.
    is_open: bool,
    order: BTreeMap<Place, Queued>,
    places: HashMap<LeaseNamespace, Place>,
    last_serial: u64,
}

impl Queue {
    fn state(&self) -> MutexGuard<'_, Waiting> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Empties the queue, and sets whether it takes leases from now on.
    pub fn set_open(&self, is_open: bool) {
        *self.state() = Waiting { is_open, ..Waiting::default() };
    }

    /// Adds a lease by its namespace. One that is waiting already keeps its place, unless this priority is more urgent.
    pub fn add(&self, lease: &LeaseNamespace, priority: Priority) {
        let mut state = self.state();
        if !state.is_open || state.places.get(lease).is_some_and(|(waiting, _)| *waiting <= priority) {
            return;
        }
        state.last_serial += 1;
        let place = (priority, state.last_serial);
        if let Some(old) = state.places.insert(lease.clone(), place) {
            state.order.remove(&old);
        }
        state.order.insert(place, Queued { namespace: lease.clone(), priority, added_at: Instant::now() });
        self.added.notify_one();
    }

    pub fn len(&self) -> usize {
        self.state().order.len()
    }

    /// Waits for the most urgent lease whose priority is `lowest` or more urgent.
    pub async fn next(&self, lowest: Priority) -> Queued {
        loop {
            {
                let mut state = self.state();
                if let Some(first) = state.order.first_entry().filter(|first| first.get().priority <= lowest) {
                    let queued = first.remove();
                    state.places.remove(&queued.namespace);
                    return queued;
                }
            }
            self.added.notified().await;
        }
    }
}

#[cfg(test)]
mod tests;
