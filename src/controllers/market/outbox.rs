//! What the trader remembers of its past transactions, so that it sends nothing that is bound to fail.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::error::MessageFailure;
use crate::{
    base::time::{add_duration, has_passed},
    lease::DeploymentId,
    market::{
        facts::Block,
        message::SignedTransaction,
        refusal::{RefusalCause, TransactionRefusal},
    },
    record::market::MessageSummary,
};

/// How long a message that has failed is not sent again, and how long its failure is reported.
const FAILURE_BACKOFF: Duration = Duration::from_mins(1);
/// How long after its last failure a message's failures are still counted.
const FAILURE_MEMORY: Duration = Duration::from_mins(10);
/// After this many failures, a round of withdrawals goes on without the lease.
const MAX_FAILURES: u32 = 3;
/// How many transactions in a row may fail for a cause that names no message, before their messages are held back.
const MAX_FAILED_TRANSACTIONS: u32 = 3;
/// How long nothing is sent after a node has refused a whole transaction.
const REFUSED_TRANSACTION_PAUSE: Duration = Duration::from_secs(15);

/// The recent failures and settlements that hold messages back.
#[derive(Default)]
pub(super) struct Outbox {
    /// The pending transaction, if its broadcast got no answer.
    pub unanswered: Option<SignedTransaction>,
    /// Whether closes with a short timeout were left out of the last transaction.
    pub hasty_closes_have_waited: bool,
    /// The gas that the last transaction had used when it ran out, or 0.
    pub gas_used_by_last_attempt: u64,
    /// How many transactions in a row have failed for a cause that names no message.
    failed_transactions: u32,
    failures: BTreeMap<MessageSummary, FailureCount>,
    /// The height at which we last settled each deployment.
    settled_at: BTreeMap<DeploymentId, u64>,
    /// Nothing is sent before this time.
    paused_until: Timestamp,
    /// The latest failure for the report, and when it was.
    latest_problem: Option<(Timestamp, String)>,
}

/// How often a message has failed, and when last.
#[derive(Default)]
struct FailureCount {
    count: u32,
    last_at: Timestamp,
}

impl Outbox {
    /// Whether no transaction may be sent now.
    pub fn is_paused(&self, now: Timestamp) -> bool {
        now < self.paused_until
    }

    /// Whether a message has failed too lately to be sent again.
    pub fn is_backing_off(&self, message: &MessageSummary, now: Timestamp) -> bool {
        self.failures.get(message).is_some_and(|failures| !has_passed(failures.last_at, FAILURE_BACKOFF, now))
    }

    /// Whether a message has failed so often that no other should wait for it.
    pub fn is_hopeless(&self, message: &MessageSummary) -> bool {
        self.failures.get(message).is_some_and(|failures| failures.count >= MAX_FAILURES)
    }

    /// Whether a message about a lease may be sent now. Even a simulation fails at the height of its deployment's last
    /// settlement.
    pub fn may_send(&self, message: &MessageSummary, block: Block, now: Timestamp) -> bool {
        let settled_at = self.settled_at.get(&message.id.order().deployment());
        !self.is_backing_off(message, now) && settled_at.is_none_or(|height| block.height > *height)
    }

    /// The latest failure in words, while it is recent.
    pub fn recent_problem(&self, now: Timestamp) -> Option<String> {
        let (at, problem) = self.latest_problem.as_ref()?;
        if has_passed(*at, FAILURE_BACKOFF, now) { None } else { Some(problem.clone()) }
    }

    /// Notes that one of our messages has settled a deployment at this height.
    pub fn note_settled(&mut self, deployment: DeploymentId, height: u64) {
        self.settled_at.insert(deployment, height);
    }

    /// Notes that a message other than a bid has failed.
    pub fn note_failure(&mut self, message: &MessageSummary, failure: &MessageFailure, now: Timestamp) {
        self.latest_problem = Some((now, format!("cannot {} {}: {failure}", message.verb.as_str(), message.id)));
        let failures = self.failures.entry(message.clone()).or_default();
        failures.last_at = now;
        failures.count = if failure.cause() == RefusalCause::PaymentClosed { MAX_FAILURES } else { failures.count + 1 };
    }

    /// Notes that a transaction has taken effect.
    pub fn note_success(&mut self) {
        self.failed_transactions = 0;
        self.gas_used_by_last_attempt = 0;
    }

    /// Notes that a transaction has had no effect, for a cause that names no message. Gives whether that has happened so
    /// often that sending the same again would only cost fees.
    pub fn note_failed_transaction(&mut self, failure: &MessageFailure, now: Timestamp) -> bool {
        self.note_problem(failure, now);
        self.failed_transactions += 1;
        self.failed_transactions >= MAX_FAILED_TRANSACTIONS
    }

    /// Keeps the failure of a whole transaction for the report.
    pub fn note_problem(&mut self, failure: &MessageFailure, now: Timestamp) {
        self.latest_problem = Some((now, format!("a transaction has failed: {failure}")));
    }

    /// Notes that a node has refused a whole transaction. Unless only its sequence was wrong, sending pauses.
    pub fn note_refused_transaction(&mut self, refusal: &TransactionRefusal, now: Timestamp) {
        if refusal.expected_sequence.is_none() {
            self.paused_until = add_duration(now, REFUSED_TRANSACTION_PAUSE);
        }
        self.latest_problem = Some((now, format!("the node refuses our transaction: {refusal}")));
    }

    /// Forgets the failures and settlements that no longer matter.
    pub fn forget_old(&mut self, block: Block, now: Timestamp) {
        self.failures.retain(|_, failures| !has_passed(failures.last_at, FAILURE_MEMORY, now));
        self.settled_at.retain(|_, height| *height >= block.height);
    }
}
