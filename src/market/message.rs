//! What the provider can say to the chain, and what the chain's refusals mean.

use std::time::Duration;

use crate::{
    lease::{Address, LeaseId},
    manifest::{money::Coin, resources::Resources},
    record::market::{MessageKind, MessageSummary},
};

/// The numbers are the chain's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CloseReason {
    Unstable = 10000,
    Decommission = 10001,
    Unspecified = 10002,
    ManifestTimeout = 10003,
}

/// A bid has the id of the lease that it would become.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Message {
    pub id: LeaseId,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Body {
    /// A window of zero is none.
    Bid {
        price: Coin,
        deposit: Coin,
        units: Vec<(Resources, u32)>,
        window: Duration,
    },
    /// Closes the bid, and its lease if it has one.
    Close(CloseReason),
    Reclaim(CloseReason),
    Withdraw,
}

impl Message {
    pub fn act(&self) -> MessageSummary {
        let verb = match self.body {
            Body::Bid { .. } => MessageKind::Bid,
            Body::Close(_) => MessageKind::Close,
            Body::Reclaim(_) => MessageKind::Reclaim,
            Body::Withdraw => MessageKind::Withdraw,
        };
        MessageSummary { verb, id: self.id.clone() }
    }
}

/// A transaction before it is signed.
#[derive(Debug, Clone)]
pub(crate) struct Draft {
    pub messages: Vec<Message>,
    pub account_number: u64,
    pub sequence: u64,
    /// It can be in no later block.
    pub timeout_height: u64,
    pub gas: u64,
    pub fee: Coin,
    pub granter: Option<Address>,
}

#[derive(Debug, Clone)]
pub(crate) struct SignedTransaction {
    pub hash: String,
    pub bytes: Vec<u8>,
}

fn number_after<T: std::str::FromStr>(log: &str, words: &str) -> Option<T> {
    log.split_once(words)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The sequence that the node wants. It goes by the words, as other modules use the code 32 too.
pub(crate) fn expected_sequence(log: &str) -> Option<u64> {
    number_after(log, "account sequence mismatch, expected ")
}

/// Which of a transaction's messages was refused. A panic on chain names none.
pub(crate) fn culprit(log: &str) -> Option<usize> {
    number_after(log, "message index: ")
}
