//! Keeps a leader from writing once its term is over.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

/// The time until which this replica may start a leader's write. It is closed at first, and its clones share one time.
///
/// A process that was frozen runs its tasks in any order when it wakes, so a worker cannot count on being stopped before
/// its next write. It has to look at the clock itself.
#[derive(Clone, Default)]
pub(crate) struct WriteFence(Arc<Mutex<Option<Instant>>>);

impl WriteFence {
    fn deadline(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn open_until(&self, deadline: Instant) {
        *self.deadline() = Some(deadline);
    }

    pub fn close(&self) {
        *self.deadline() = None;
    }

    pub fn is_open(&self) -> bool {
        self.deadline().is_some_and(|deadline| Instant::now() < deadline)
    }
}
