//! Why a step of a round fails, and why an order gets no bid. Each text is a sentence for the operator.

use std::time::Duration;

use super::script::ScriptError;
use crate::{
    base::{diagnostic::Refusal, rejection::Rejection},
    chain::ChainError,
    lease::OrderId,
    market::{
        price::PriceError,
        refusal::{RefusalCause, TransactionRefusal},
        rules::RuleError,
    },
    settings::value::ShowValue,
};

/// Why a step of a round has failed. A later round tries it again.
#[derive(Debug, thiserror::Error)]
pub(super) enum TradeError {
    #[error(transparent)]
    Chain(#[from] ChainError),
    /// The market record or a reservation cannot be read or written.
    #[error(transparent)]
    Daemon(#[from] Rejection),
    #[error("the cluster cannot be seen, so no order is judged")]
    NotSynced,
    #[error("this replica's term as the leader is over")]
    NotLeading,
    #[error("the provider's account is not on chain; send it funds")]
    NoAccount,
    #[error("the Go provider runs ({0}) and may use the same key, so nothing is traded until it is stopped")]
    GoProviderRuns(String),
    #[error("a dry run has no key")]
    NoKey,
    #[error("another program is using the provider's key: {0}")]
    KeyInUse(#[source] TransactionRefusal),
    #[error(
        "the node no longer shows our bid on {order}, so no new bid is made; give chain-rest a node that has it, or \
         delete it from spec.bids of the Market `market`"
    )]
    BidMissing { order: OrderId },
    #[error("the chain does not show the order {order}")]
    OrderMissing { order: OrderId },
    #[error("the order {order} has lost its price")]
    PriceMissing { order: OrderId },
}

/// Why no bid is made on an order.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoBid {
    #[error("it is older than bid-max-order-age, {}, so its tenant has probably left", .limit.show())]
    TooOld { limit: Duration },
    #[error("its group is not valid: {0}")]
    InvalidGroup(#[source] Refusal),
    #[error(transparent)]
    Rule(#[from] RuleError),
    /// The operator has blocked its owner, with this notice.
    #[error("{0}")]
    Blocked(String),
    /// The cluster has no room for it, or will reserve none.
    #[error(transparent)]
    NoRoom(Rejection),
    #[error(transparent)]
    Price(#[from] PriceError),
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error("the chain refuses the bid: {0}")]
    NotTaken(#[source] MessageFailure),
}

/// Why a message has had no effect on chain.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum MessageFailure {
    #[error(transparent)]
    Refused(TransactionRefusal),
    #[error("it was in no block in time; the node may lag, or gas-prices may be too low")]
    Expired,
    #[error("it has had no effect and no receipt; another program may have used the key, or the node keeps no index")]
    NoEffect,
}

impl MessageFailure {
    pub fn cause(&self) -> RefusalCause {
        match self {
            Self::Refused(refusal) => refusal.cause,
            Self::Expired | Self::NoEffect => RefusalCause::Other,
        }
    }
}
