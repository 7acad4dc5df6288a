//! What the provider can say to the chain: messages, and the transactions that carry them.

use std::time::Duration;

use crate::{
    lease::{Address, LeaseId},
    manifest::{money::Coin, resources::Resources},
    record::market::{MessageKind, MessageSummary},
};

/// Why the provider closes a bid or a lease. The numbers are the chain's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CloseReason {
    /// The lease has been unready for too long.
    Unstable = 10000,
    /// The lease was closed here.
    Decommission = 10001,
    Unspecified = 10002,
    /// Its tenant has sent no manifest in time.
    ManifestTimeout = 10003,
}

/// One message of a transaction.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Message {
    /// The lease that it is about. A bid has the id of the lease that it would become.
    pub id: LeaseId,
    pub body: MessageBody,
}

/// What a message asks of the chain.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum MessageBody {
    /// Places a bid.
    Bid {
        price: Coin,
        deposit: Coin,
        /// The resources on offer, each with its replica count.
        units: Vec<(Resources, u32)>,
        /// The reclamation window on offer. Zero means none.
        window: Duration,
    },
    /// Closes the bid, and its lease if it has one.
    Close(CloseReason),
    /// Gives the tenant notice, which starts the reclamation window.
    Reclaim(CloseReason),
    /// Collects what the lease has earned.
    Withdraw,
}

impl Message {
    pub fn is_bid(&self) -> bool {
        matches!(self.body, MessageBody::Bid { .. })
    }

    /// The message without its details, as the market record keeps it.
    pub fn summary(&self) -> MessageSummary {
        let verb = match self.body {
            MessageBody::Bid { .. } => MessageKind::Bid,
            MessageBody::Close(_) => MessageKind::Close,
            MessageBody::Reclaim(_) => MessageKind::Reclaim,
            MessageBody::Withdraw => MessageKind::Withdraw,
        };
        MessageSummary { verb, id: self.id.clone() }
    }
}

/// A transaction before it is signed.
#[derive(Debug, Clone)]
pub(crate) struct DraftTransaction {
    pub messages: Vec<Message>,
    pub account_number: u64,
    pub sequence: u64,
    /// The last block that it can be in.
    pub timeout_height: u64,
    /// The gas limit.
    pub gas: u64,
    pub fee: Coin,
    /// The account that pays the fee in the provider's place.
    pub granter: Option<Address>,
}

/// A transaction that is ready to be sent.
#[derive(Debug, Clone)]
pub(crate) struct SignedTransaction {
    pub hash: String,
    pub bytes: Vec<u8>,
}
