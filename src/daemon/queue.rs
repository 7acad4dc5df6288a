//! The leases that need another look, each at most once, in the order that they came to need it.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use tokio::sync::Notify;

use crate::lease::LeaseNamespace;

/// The work queue of the lease controller. The index adds to it.
#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<Waiting>,
    added: Notify,
}

#[derive(Default)]
struct Waiting {
    /// Whether it takes leases. Only a leader has a use for the queue.
    is_open: bool,
    order: VecDeque<(LeaseNamespace, Instant)>,
    members: HashSet<LeaseNamespace>,
}

impl Queue {
    fn state(&self) -> MutexGuard<'_, Waiting> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Empties the queue, and sets whether it takes leases from now on.
    pub fn set_open(&self, is_open: bool) {
        *self.state() = Waiting { is_open, ..Waiting::default() };
    }

    /// Adds a lease by its namespace, unless it is waiting already.
    pub fn add(&self, lease: &LeaseNamespace) {
        let mut state = self.state();
        if state.is_open && state.members.insert(lease.clone()) {
            state.order.push_back((lease.clone(), Instant::now()));
            self.added.notify_one();
        }
    }

    pub fn len(&self) -> usize {
        self.state().order.len()
    }

    /// Waits for the next lease, and gives it with the time at which it was added.
    pub async fn next(&self) -> (LeaseNamespace, Instant) {
        loop {
            {
                let mut state = self.state();
                if let Some((lease, added)) = state.order.pop_front() {
                    state.members.remove(&lease);
                    return (lease, added);
                }
            }
            self.added.notified().await;
        }
    }
}

#[cfg(test)]
mod tests;
