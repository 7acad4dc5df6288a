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
    /// Whether the lease's payment is closed, so that the same message can never succeed.
    pub is_payment_closed: bool,
}

impl TransactionRefusal {
    /// Reads the facts from the chain's words. The code would not do: that of a wrong sequence, 32, is used by other
    /// modules too.
    pub fn from_log(log: String) -> Self {
        Self {
            expected_sequence: number_after(&log, "account sequence mismatch, expected "),
            message_index: number_after(&log, "message index: "),
            is_payment_closed: log.contains("payment closed"),
            log,
        }
    }
}

/// The number that directly follows `words` in `log`.
fn number_after<T: FromStr>(log: &str, words: &str) -> Option<T> {
    let (_, rest) = log.split_once(words)?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
