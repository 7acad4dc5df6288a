//! Follows the pending transaction until it is in a block or can never be.

use jiff::Timestamp;

use super::{
    error::{MessageFailure, TradeError},
    state::FundsState,
    trader::Trader,
    world::MarketWorld,
};
use crate::{
    manifest::money::{Coin, Decimal},
    market::{
        facts::{BidState, Block, Receipt, ReclamationNotice},
        refusal::RefusalCause,
    },
    record::market::{MarketSpec, MessageKind, MessageSummary, PendingTransaction},
    resources::amounts::bounded,
};

/// How a transaction has ended.
enum TransactionEnd {
    /// It is in the block at this height, and has taken effect.
    Landed { height: u64 },
    /// It is in a block, and has failed there after it had used this much gas. Its fee is spent.
    Failed { failure: MessageFailure, gas_used: u64 },
    /// It can no longer take effect, and has cost nothing.
    Expired,
}

impl From<Receipt> for TransactionEnd {
    fn from(Receipt { height, gas_used, failure }: Receipt) -> Self {
        match failure {
            Some(refusal) if refusal.was_free() => Self::Expired,
            Some(refusal) => Self::Failed { failure: MessageFailure::Refused(refusal), gas_used },
            None => Self::Landed { height },
        }
    }
}

impl<W: MarketWorld> Trader<W> {
    /// Takes the pending transaction out of the market record if it has ended, which makes way for the next.
    pub(super) async fn follow_pending(&mut self, block: Block) -> Result<(), TradeError> {
        let Some(pending) = self.world.record()?.pending else { return Ok(()) };
        let Some(end) = self.end_of(&pending, block).await? else {
            self.resend_if_unanswered(&pending).await;
            return Ok(());
        };
        let fee = Coin::new(pending.fee, self.terms.settings.fees.denom());
        let now = self.world.now();
        self.world.edit_record(|record| clear_pending(record, &pending, &end, fee, now)).await?;
        match end {
            TransactionEnd::Landed { height } => {
                self.outbox.note_success();
                for message in &pending.acts {
                    self.note_landed(message, height);
                }
            }
            TransactionEnd::Failed { failure, gas_used } => self.note_failed(&pending, &failure, gas_used),
            TransactionEnd::Expired => self.note_expired(&pending),
        }
        self.balances = self.world.balances().await?;
        Ok(())
    }

    /// How the pending transaction has ended, or `None` while it can still get into a block.
    async fn end_of(&self, pending: &PendingTransaction, block: Block) -> Result<Option<TransactionEnd>, TradeError> {
        if let Some(receipt) = self.find_receipt(pending).await {
            return Ok(Some(receipt.into()));
        }
        if bounded(self.world.account().await?.sequence) > pending.sequence {
            if let Some(receipt) = self.find_receipt(pending).await {
                return Ok(Some(receipt.into()));
            }
            // A transaction that fails uses its sequence up too, and so does another program with the same key.
            if self.has_taken_effect(pending).await? {
                return Ok(Some(TransactionEnd::Landed { height: block.height }));
            }
            let gas_used = pending.gas.unwrap_or(0).unsigned_abs();
            return Ok(Some(TransactionEnd::Failed { failure: MessageFailure::NoEffect, gas_used }));
        }
        if bounded(block.height) > pending.timeout_height {
            return Ok(Some(TransactionEnd::Expired));
        }
        Ok(None)
    }

    /// Looks for a receipt. An error counts as none, since that is how a node with no index answers.
    async fn find_receipt(&self, pending: &PendingTransaction) -> Option<Receipt> {
        self.world.receipt(&pending.hash).await.ok().flatten()
    }

    /// Whether the chain's state shows the first of a transaction's messages, which all take effect or none.
    async fn has_taken_effect(&self, pending: &PendingTransaction) -> Result<bool, TradeError> {
        let Some(MessageSummary { verb, id }) = pending.acts.first() else { return Ok(true) };
        Ok(match verb {
            MessageKind::Bid => self.world.bid(&id.order()).await?.is_some(),
            MessageKind::Close => {
                let bid = self.world.bid(&id.order()).await?;
                bid.is_some_and(|bid| matches!(bid.state, BidState::Closed | BidState::Lost))
            }
            MessageKind::Reclaim => {
                self.world.lease(id).await?.is_some_and(|lease| lease.notice != ReclamationNotice::Owed)
            }
            MessageKind::Withdraw => {
                let escrow = self.world.escrow(id, Decimal::ZERO).await?;
                escrow.is_some_and(|escrow| Some(bounded(escrow.settled_at)) > pending.signed_at)
            }
        })
    }

    /// Holds back the message that has made a transaction fail. If the chain names none, all are sent again at once,
    /// with more gas if that may be the cause.
    fn note_failed(&mut self, pending: &PendingTransaction, failure: &MessageFailure, gas_used: u64) {
        if let MessageFailure::Refused(refusal) = failure
            && refusal.cause != RefusalCause::OutOfGas
            && let Some(named) = refusal.message_index.and_then(|index| pending.acts.get(index))
        {
            return self.back_off(named, failure.clone());
        }
        if matches!(failure, MessageFailure::NoEffect) || failure.cause() == RefusalCause::OutOfGas {
            self.outbox.gas_used_by_last_attempt = gas_used;
        }
        if self.outbox.note_failed_transaction(failure, self.world.now()) {
            // Only a settlement can panic, or cost much more than its simulation.
            let has_settlement = pending.acts.iter().any(MessageSummary::settles);
            for message in pending.acts.iter().filter(|message| message.settles() || !has_settlement) {
                self.back_off(message, failure.clone());
            }
        }
    }

    /// Reports a transaction that came too late. Its closes wait, or through a node that lags they would take every turn.
    fn note_expired(&mut self, pending: &PendingTransaction) {
        self.outbox.note_problem(&MessageFailure::Expired, self.world.now());
        for message in &pending.acts {
            if matches!(message.verb, MessageKind::Close | MessageKind::Reclaim) {
                self.back_off(message, MessageFailure::Expired);
            }
        }
    }

    /// Broadcasts the pending transaction again if no node has answered yet.
    async fn resend_if_unanswered(&mut self, pending: &PendingTransaction) {
        let Some(signed) = self.outbox.unanswered.take() else { return };
        // The same bytes can land only once, and a refusal may only mean that the node has them.
        if signed.hash == pending.hash && self.world.broadcast(&signed).await.is_err() {
            self.outbox.unanswered = Some(signed);
        }
    }

    /// Updates what is remembered of a bid or a lease after a message about it has taken effect.
    fn note_landed(&mut self, message: &MessageSummary, height: u64) {
        let order = message.id.order();
        let tracked = self.tracked_bid(&order);
        if message.verb == MessageKind::Close {
            tracked.state = None;
        }
        if !message.settles() {
            return;
        }
        if let Some(funds) = self.accounts.funds.get_mut(&order.deployment())
            && funds.state == FundsState::RunOut
        {
            funds.state = FundsState::Withdrawn;
        }
        self.outbox.note_settled(order.deployment(), height);
    }
}

/// Takes a transaction that has ended out of the market record, if it is still the pending one.
fn clear_pending(
    record: &mut MarketSpec,
    pending: &PendingTransaction,
    end: &TransactionEnd,
    fee: Coin,
    now: Timestamp,
) {
    if record.pending.as_ref().is_none_or(|stored| stored.hash != pending.hash) {
        return;
    }
    if !matches!(end, TransactionEnd::Expired) {
        record.note_paid(&pending.hash, fee, &pending.acts, now);
    }
    match end {
        TransactionEnd::Landed { .. } => {
            record.pending = None;
            if record.sweep.is_some() && pending.sweep.is_some() {
                record.sweep.clone_from(&pending.sweep);
            }
        }
        TransactionEnd::Failed { .. } => record.pending = None,
        TransactionEnd::Expired => record.drop_pending(&pending.hash),
    }
}
