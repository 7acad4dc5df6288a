//! What the chain's refusal of a transaction means.

use std::str::FromStr;

/// The chain's answer to a transaction. Unlike a failure to reach the chain, a refusal is certain.
pub(crate) type ChainVerdict<T> = Result<T, TransactionRefusal>;

/// The chain has refused a transaction, or it has failed in a block.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{log}")]
pub(crate) struct TransactionRefusal {
    /// The chain's own words.
    log: String,
    /// The account sequence that the node wants, if ours was wrong.
    pub expected_sequence: Option<u64>,
    /// Which of the transaction's messages was refused. A panic on chain names none.
    pub message_index: Option<usize>,
    pub cause: RefusalCause,
}

/// The causes of a refusal that call for something else than another attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RefusalCause {
    /// The lease's payment is closed, so the same message can never succeed.
    PaymentClosed,
    /// The order takes no more bids. Closed bids count too, so it never will again.
    OrderFull,
    /// The provider's record lacks what the order asks for.
    RecordMismatch,
    OutOfGas,
    /// The transaction came after its timeout height.
    TooLate,
    Other,
}

/// The chain's words for each cause.
const CAUSES: [(&str, RefusalCause); 6] = [
    ("payment closed", RefusalCause::PaymentClosed),
    ("too many existing bids", RefusalCause::OrderFull),
    ("attribute mismatch", RefusalCause::RecordMismatch),
    ("capabilities mismatch", RefusalCause::RecordMismatch),
    ("out of gas", RefusalCause::OutOfGas),
    ("tx timeout height", RefusalCause::TooLate),
];

impl TransactionRefusal {
    /// Reads the facts from the chain's words. The code would not do: that of a wrong sequence, 32, is used by other
    /// modules too.
    pub fn from_log(log: String) -> Self {
        Self {
            expected_sequence: number_after(&log, "account sequence mismatch, expected "),
            message_index: number_after(&log, "message index: "),
            cause: CAUSES
                .iter()
                .find(|(words, _)| log.contains(words))
                .map_or(RefusalCause::Other, |(_, cause)| *cause),
            log,
        }
    }

    /// Whether a block has turned the transaction away before it took the fee and the sequence.
    pub fn was_free(&self) -> bool {
        self.cause == RefusalCause::TooLate || self.expected_sequence.is_some()
    }
}

/// The number that directly follows `words` in `log`.
fn number_after<T: FromStr>(log: &str, words: &str) -> Option<T> {
    let (_, rest) = log.split_once(words)?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
