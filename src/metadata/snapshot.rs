//! What the service keeps for one lease: its use of the limits, and its answers until the lease changes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use super::{
    Refusal,
    documents::Documents,
    query::{Content, Question},
};
use crate::{
    daemon::reader::Reader,
    net::limits::CallerUsage,
    observed::{lease::Observed, pod::Pod},
};

/// Of cached replies, for one lease.
const MAX_CACHED_BYTES: usize = 1 << 20;
/// A question's own size, at most.
const ENTRY_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Tenant {
    pub usage: CallerUsage,
    latest: Mutex<Option<Arc<Snapshot>>>,
}

/// One state of a lease.
pub(super) struct Snapshot {
    pub observed: Arc<Observed>,
    documents: Option<Documents>,
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Answers {
    by_question: HashMap<Question, Result<Content, Refusal>>,
    bytes: usize,
}

impl Tenant {
    /// The index replaces a lease's `Arc` whenever it changes the lease, so an equal pointer is an equal state.
    pub fn snapshot(&self, observed: &Arc<Observed>, reader: &Reader) -> Arc<Snapshot> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(same) = latest.as_ref().filter(|latest| Arc::ptr_eq(&latest.observed, observed)) {
            return same.clone();
        }
        let documents = Documents::of(observed, &reader.environment().settings);
        latest.insert(Arc::new(Snapshot { observed: observed.clone(), documents, answers: Mutex::default() })).clone()
    }
}

impl Snapshot {
    pub fn documents(&self) -> Result<&Documents, Refusal> {
        self.documents.as_ref().ok_or(Refusal::NotYet("the provider has no record of this lease now"))
    }

    pub fn answer(&self, question: &Question, pod: &Pod) -> Result<Content, Refusal> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = answers.by_question.get(question) {
            return known.clone();
        }
        let answer = question.answer(self.documents()?, &self.observed, pod);
        if answers.bytes < MAX_CACHED_BYTES {
            answers.bytes += ENTRY_BYTES + answer.as_ref().map_or(0, |content| content.body.len());
            answers.by_question.insert(question.clone(), answer.clone());
        }
        answer
    }
}
