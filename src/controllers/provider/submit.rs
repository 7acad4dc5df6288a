//! Sends one message about the provider's account, and follows it to its end.
//!
//! The trader may be using the same key, in this process or another. No lock is needed: a node takes each sequence once,
//! and says which one it wants. A message is signed again only after the node has refused it, so it never takes effect
//! twice.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    base::{rejection::Rejection, request_id::new_request_id},
    chain::ChainError,
    manifest::money::{Coin, Decimal},
    market::{
        facts::{Account, Block, Receipt},
        gas::{self, GasNeed},
        message::{DraftTransaction, SignedTransaction, USUAL_BLOCK_TIME, VALID_BLOCKS, timeout_height},
        refusal::{ChainVerdict, TransactionRefusal},
    },
    provider::message::AccountMessage,
    settings::market::FeeSettings,
};

/// How often a message is offered to a node that wants another sequence.
const MAX_ATTEMPTS: usize = 10;
/// How often the end of a transaction is looked for, with a pause before each look.
const MAX_LOOKS: usize = 300;

pub(crate) type AccountDraft = DraftTransaction<AccountMessage>;

/// The chain and the key, as a submission uses them. See the methods of the same names on [`crate::chain::Chain`].
pub(crate) trait AccountAccess {
    fn now(&self) -> Timestamp;
    /// Waits for a fraction of a block.
    async fn pause(&self);
    async fn block(&self) -> Result<Block, SubmitError>;
    async fn account(&self) -> Result<Account, SubmitError>;
    async fn simulate(&self, draft: &AccountDraft) -> Result<ChainVerdict<u64>, SubmitError>;
    fn sign(&self, draft: &AccountDraft) -> SignedTransaction;
    async fn broadcast(&self, signed: &SignedTransaction) -> Result<ChainVerdict<()>, SubmitError>;
    async fn receipt(&self, hash: &str) -> Result<Option<Receipt>, SubmitError>;
}

/// Why a message is not known to have taken effect.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SubmitError {
    #[error(transparent)]
    Chain(#[from] ChainError),
    /// The daemon may not send anything now.
    #[error(transparent)]
    Daemon(#[from] Rejection),
    #[error("the provider's account is not on chain; send it AKT first")]
    NoAccount,
    #[error("the chain refuses it, and nothing was spent: {0}")]
    Refused(#[source] TransactionRefusal),
    #[error("its fee has come to {fee}, which is more than the {max} that is allowed, and nothing was spent")]
    FeeTooHigh { fee: Coin, max: Coin },
    #[error("other transactions of the same key kept coming first, and nothing was spent; try again")]
    KeyBusy,
    #[error("the transaction {hash} has failed in its block, and only its fee of {fee} was spent: {refusal}")]
    Failed { hash: String, fee: Coin, refusal: TransactionRefusal },
    #[error("the transaction {hash} was in no block in time, and nothing was spent; try again, or raise gas-prices")]
    Expired { hash: String },
    #[error(
        "the node shows no receipt for the transaction {hash}, which may have been carried out; look at \
         `leasehold provider show` before you try again"
    )]
    NoReceipt { hash: String, fee: Coin },
}

impl SubmitError {
    /// Whether the message may have taken effect all the same.
    pub fn may_have_taken_effect(&self) -> bool {
        matches!(self, Self::NoReceipt { .. })
    }
}

/// A transaction that has taken effect.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Submitted {
    pub hash: String,
    pub height: u64,
    pub gas_used: u64,
    #[serde(skip)]
    pub fee: Coin,
}

/// Simulates a message, and gives its transaction with the sequence, the gas limit and the fee that it needs now.
pub(crate) async fn prepare(
    access: &impl AccountAccess,
    message: &AccountMessage,
    fees: &FeeSettings,
) -> Result<AccountDraft, SubmitError> {
    let timeout_height = timeout_height(access.block().await?, VALID_BLOCKS, USUAL_BLOCK_TIME, access.now());
    let mut draft = DraftTransaction::new(vec![message.clone()], access.account().await?, timeout_height, fees);
    // Two equal commands at once would otherwise sign the same bytes, and each would take the other's for its own.
    draft.memo = new_request_id();
    for _ in 0..MAX_ATTEMPTS {
        match access.simulate(&draft).await? {
            // The second simulation has the real fee, and so shows whether the wallet covers that and the message too.
            Ok(_) if draft.gas > 0 => return Ok(draft),
            Ok(simulated) => {
                (draft.gas, draft.fee) =
                    gas::limit_and_fee(GasNeed { simulated, messages: 1, ..GasNeed::default() }, fees);
            }
            // The account shows only the transactions that are in blocks, and the node counts those that wait too.
            Err(refusal) => draft.sequence = refusal.expected_sequence.ok_or(SubmitError::Refused(refusal))?,
        }
    }
    Err(SubmitError::KeyBusy)
}

/// Sends a message for a fee of up to `max_fee`, and waits until it has taken effect or cannot any more.
pub(crate) async fn submit(
    access: &impl AccountAccess,
    message: &AccountMessage,
    fees: &FeeSettings,
    max_fee: Decimal,
) -> Result<Submitted, SubmitError> {
    for _ in 0..MAX_ATTEMPTS {
        let draft = prepare(access, message, fees).await?;
        if draft.fee.amount > max_fee {
            return Err(SubmitError::FeeTooHigh { max: Coin::new(max_fee, &draft.fee.denom), fee: draft.fee });
        }
        let signed = access.sign(&draft);
        match access.broadcast(&signed).await {
            Ok(Err(refusal)) if refusal.expected_sequence.is_some() => access.pause().await,
            Ok(Err(refusal)) => return Err(SubmitError::Refused(refusal)),
            answer => return follow(access, &draft, &signed, answer.is_ok()).await,
        }
    }
    Err(SubmitError::KeyBusy)
}

/// Waits for the end of a transaction that a node has taken, or may have if its broadcast was not `answered`.
async fn follow(
    access: &impl AccountAccess,
    draft: &AccountDraft,
    signed: &SignedTransaction,
    mut answered: bool,
) -> Result<Submitted, SubmitError> {
    let hash = signed.hash.clone();
    let fee = draft.fee.clone();
    for _ in 0..MAX_LOOKS {
        access.pause().await;
        if !answered {
            // The same bytes can land only once, and a refusal may only mean that the node has them.
            answered = access.broadcast(signed).await.is_ok();
        }
        let is_late = access.block().await.is_ok_and(|block| block.height > draft.timeout_height.saturating_add(1));
        match access.receipt(&hash).await {
            Ok(Some(Receipt { height, gas_used, failure: None })) => {
                return Ok(Submitted { hash, height, gas_used, fee });
            }
            Ok(Some(Receipt { failure: Some(refusal), .. })) if !refusal.was_free() => {
                return Err(SubmitError::Failed { hash, fee, refusal });
            }
            _ => {}
        }
        // The node may keep no index, and the next request may go to one that lags. So it has expired only if one reply
        // shows both that its time is over and that its sequence is unused.
        if is_late && let Ok(account) = access.account().await {
            match account.height {
                _ if account.sequence > draft.sequence => break,
                Some(height) if height >= draft.timeout_height => return Err(SubmitError::Expired { hash }),
                Some(_) => {}
                None => break,
            }
        }
    }
    Err(SubmitError::NoReceipt { hash, fee })
}
