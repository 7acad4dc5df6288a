//! The real chain and the provider's key, as a submission reaches them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::submit::{AccountAccess, AccountDraft, SubmitError};
use crate::{
    chain::{Chain, transaction, wallet::Wallet},
    market::{
        facts::{Account, Block, Receipt},
        message::SignedTransaction,
        refusal::ChainVerdict,
    },
};

const PAUSE: Duration = Duration::from_secs(1);

/// Signs with the provider's key, and sends to the nodes in `chain-rest`.
pub(crate) struct Signer {
    pub chain: Arc<Chain>,
    pub wallet: Arc<Wallet>,
}

impl AccountAccess for Signer {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn pause(&self) {
        tokio::time::sleep(PAUSE).await;
    }

    async fn block(&self) -> Result<Block, SubmitError> {
        Ok(self.chain.block().await?)
    }

    async fn account(&self) -> Result<Account, SubmitError> {
        self.chain.account().await?.ok_or(SubmitError::NoAccount)
    }

    async fn simulate(&self, draft: &AccountDraft) -> Result<ChainVerdict<u64>, SubmitError> {
        Ok(self.chain.simulate(&transaction::for_simulation(draft, &self.wallet, &self.chain.settings)).await?)
    }

    fn sign(&self, draft: &AccountDraft) -> SignedTransaction {
        transaction::sign(draft, &self.wallet, &self.chain.settings)
    }

    async fn broadcast(&self, signed: &SignedTransaction) -> Result<ChainVerdict<()>, SubmitError> {
        Ok(self.chain.broadcast(&signed.bytes).await?)
    }

    async fn receipt(&self, hash: &str) -> Result<Option<Receipt>, SubmitError> {
        Ok(self.chain.receipt(hash).await?)
    }
}
