//! What the service keeps for one lease: its use of the limits, and its answers until the lease changes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use super::{
    answer::{self, EncodedAnswer},
    documents::LeaseDocuments,
    error::MetadataError,
    identity::IssuedTokens,
    query::Question,
};
use crate::{
    daemon::reader::Reader,
    net::limits::CallerUsage,
    observed::{lease::Observed, pod::Pod},
    settings::Settings,
};

/// The size at which one lease's answers are no longer cached.
const MAX_CACHED_BYTES: usize = 1 << 20;
/// What a question counts for in the cache, which is the most that one can take.
const QUESTION_BYTES: usize = 1024;

/// A lease whose pods have called.
#[derive(Default)]
pub(super) struct ServedLease {
    pub usage: CallerUsage,
    pub tokens: IssuedTokens,
    latest: Mutex<Option<Arc<LeaseSnapshot>>>,
}

/// One state of a lease, with the documents and the answers that were made from it.
pub(super) struct LeaseSnapshot {
    pub observed: Arc<Observed>,
    documents: Option<LeaseDocuments>,
    answers: Mutex<AnswerCache>,
}

/// The answers that were given about one state of a lease.
#[derive(Default)]
struct AnswerCache {
    by_question: HashMap<Question, Result<EncodedAnswer, MetadataError>>,
    bytes: usize,
}

impl ServedLease {
    /// The snapshot of `observed`, which is made anew only if the lease has changed.
    pub fn snapshot(&self, observed: &Arc<Observed>, reader: &Reader) -> Arc<LeaseSnapshot> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        // The index replaces a lease's `Arc` whenever it changes the lease, so an equal pointer is an equal state.
        if let Some(snapshot) = latest.as_ref()
            && Arc::ptr_eq(&snapshot.observed, observed)
        {
            return snapshot.clone();
        }
        let snapshot = Arc::new(LeaseSnapshot::of(observed.clone(), &reader.environment().settings));
        *latest = Some(snapshot.clone());
        snapshot
    }
}

impl LeaseSnapshot {
    pub fn of(observed: Arc<Observed>, settings: &Settings) -> Self {
        Self { documents: LeaseDocuments::of(&observed, settings), observed, answers: Mutex::default() }
    }

    /// The lease's documents. It has none while its record cannot be read.
    pub fn documents(&self) -> Result<&LeaseDocuments, MetadataError> {
        self.documents.as_ref().ok_or(MetadataError::NotYet("the provider has no record of this lease now"))
    }

    /// Answers a question of `pod`'s, from the cache if it has been asked before.
    pub fn answer(&self, question: &Question, pod: &Pod) -> Result<EncodedAnswer, MetadataError> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = answers.by_question.get(question) {
            return known.clone();
        }
        let answer = answer::of(question, self.documents()?, &self.observed, pod);
        if answers.bytes < MAX_CACHED_BYTES {
            answers.bytes += QUESTION_BYTES + answer.as_ref().map_or(0, |answer| answer.body.len());
            answers.by_question.insert(question.clone(), answer.clone());
        }
        answer
    }
}
