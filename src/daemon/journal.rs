//! The market controller's latest report and decisions, shared with those who show them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::market::report::Journal;

/// A [`Journal`] behind a lock. It is empty on a replica that has never led.
#[derive(Clone, Default)]
pub(crate) struct SharedJournal(Arc<Mutex<Journal>>);

impl SharedJournal {
    pub fn lock(&self) -> MutexGuard<'_, Journal> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
