//! What the provider can say to the chain: messages, and the transactions that carry them.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    facts::{Account, Block},
    gas,
};
use crate::{
    lease::{Address, LeaseId},
    manifest::{money::Coin, resources::Resources},
    record::market::{MessageKind, MessageSummary},
    settings::market::FeeSettings,
};

/// The number of blocks for which a transaction is valid.
pub(crate) const VALID_BLOCKS: u64 = 10;
/// The time between two blocks on mainnet, which is assumed where it has not been measured.
pub(crate) const USUAL_BLOCK_TIME: Duration = Duration::from_secs(6);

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

/// A transaction before it is signed. `M` is the kind of its messages.
#[derive(Debug, Clone)]
pub(crate) struct DraftTransaction<M = Message> {
    pub messages: Vec<M>,
    pub memo: String,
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

impl<M> DraftTransaction<M> {
    /// A draft that is ready to be simulated. Its gas limit and its fee are set after that.
    pub fn new(messages: Vec<M>, account: Account, timeout_height: u64, fees: &FeeSettings) -> Self {
        Self {
            messages,
            memo: String::new(),
            account_number: account.number,
            sequence: account.sequence,
            timeout_height,
            gas: 0,
            fee: gas::simulation_fee(fees),
            granter: fees.granter.clone(),
        }
    }
}

/// The last block that a transaction may be in, if it is to be valid for `valid_blocks` from now. `latest` may come from
/// a node that lags, so the blocks that should have been made since are added.
pub(crate) fn timeout_height(latest: Block, valid_blocks: u64, block_time: Duration, now: Timestamp) -> u64 {
    let lag = Duration::try_from(now.duration_since(latest.time)).unwrap_or_default();
    let missed_blocks = lag.as_millis().checked_div(block_time.as_millis()).unwrap_or(0);
    latest.height.saturating_add(valid_blocks).saturating_add(missed_blocks.try_into().unwrap_or(0))
}

/// A transaction that is ready to be sent.
#[derive(Debug, Clone)]
pub(crate) struct SignedTransaction {
    pub hash: String,
    pub bytes: Vec<u8>,
}
