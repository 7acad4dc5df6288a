//! The leases that need another look, each at most once, in the order that they came to need it.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    /// Only a leader has a use for the queue.
    is_open: bool,
    order: VecDeque<(String, Instant)>,
    members: HashSet<String>,
}

impl Queue {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Also empties it.
    pub fn set_open(&self, is_open: bool) {
        *self.state() = State { is_open, ..State::default() };
    }

    pub fn add(&self, lease: &str) {
        let mut state = self.state();
        if state.is_open && state.members.insert(lease.into()) {
            state.order.push_back((lease.into(), Instant::now()));
            self.added.notify_one();
        }
    }

    pub fn len(&self) -> usize {
        self.state().order.len()
    }

    /// The next lease, and when it was added.
    pub async fn next(&self) -> (String, Instant) {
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
