//! Follows the pending transaction until it is in a block or can never be.

use super::{
    error::{MessageFailure, TradeError},
    trader::Trader,
    world::MarketWorld,
};
use crate::{
    market::{
        facts::{Block, Receipt},
        refusal::TransactionRefusal,
    },
    record::market::{MarketSpec, MessageKind, MessageSummary, PendingTransaction},
    resources::amounts::bounded,
};

/// How a transaction has ended.
enum TransactionEnd {
    /// It is in the block at this height, and has taken effect.
    Landed { height: u64 },
    /// It is in a block, and has failed there. Its fee is spent.
    Failed(TransactionRefusal),
    /// It is in no block, and its timeout height has passed.
    Expired,
}

impl From<Receipt> for TransactionEnd {
    fn from(receipt: Receipt) -> Self {
        match receipt.failure {
            Some(refusal) => Self::Failed(refusal),
            None => Self::Landed { height: receipt.height },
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
        self.world.edit_record(|record| clear_pending(record, &pending, &end)).await?;
        match end {
            TransactionEnd::Landed { height } => {
                for message in &pending.acts {
                    self.note_landed(message, height);
                }
            }
            TransactionEnd::Failed(refusal) => {
                for (index, message) in pending.acts.iter().enumerate() {
                    if refusal.message_index.is_none_or(|refused| refused == index) {
                        self.back_off(message, MessageFailure::Refused(refusal.clone()));
                    }
                }
            }
            // A close that must be quick would make the next transaction expire too.
            TransactionEnd::Expired => {
                for message in &pending.acts {
                    if matches!(message.verb, MessageKind::Close | MessageKind::Reclaim) {
                        self.back_off(message, MessageFailure::Expired);
                    }
                }
            }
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
            // Its sequence is used up, so without a receipt it is taken to have landed.
            let receipt = self.find_receipt(pending).await;
            return Ok(Some(receipt.map_or(TransactionEnd::Landed { height: block.height }, Into::into)));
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
            && funds.is_dry
        {
            // If it is still open, something else has covered it.
            funds.is_dry = false;
            funds.dry_at = u64::MAX;
        }
        self.outbox.note_settled(order.deployment(), height);
    }
}

/// Takes a transaction that has ended out of the market record, if it is still the pending one.
fn clear_pending(record: &mut MarketSpec, pending: &PendingTransaction, end: &TransactionEnd) {
    if record.pending.as_ref().is_none_or(|stored| stored.hash != pending.hash) {
        return;
    }
    match end {
        TransactionEnd::Landed { .. } => {
            record.pending = None;
            if record.sweep.is_some() && pending.sweep.is_some() {
                record.sweep.clone_from(&pending.sweep);
            }
        }
        TransactionEnd::Failed(_) => record.pending = None,
        TransactionEnd::Expired => record.drop_pending(&pending.hash),
    }
}
