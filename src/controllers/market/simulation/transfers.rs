//! An operator who sends funds with the provider's key while the trader uses it.

use jiff::Timestamp;

use super::{
    model,
    world::{SimulatedWorld, pause, time, transaction_of},
};
use crate::{
    LeaseId,
    base::rejection::Rejection,
    controllers::{
        market::{error::TradeError, world::ChainAccess},
        provider::submit::{AccountAccess, AccountDraft, SubmitError, submit},
    },
    manifest::money::{Coin, Decimal},
    market::{
        facts::{Account, Block, Receipt},
        message::SignedTransaction,
        refusal::{ChainVerdict, TransactionRefusal},
    },
    provider::message::AccountMessage,
    settings::market::MarketSettings,
};

/// What each transfer sends.
const AMOUNT: Decimal = Decimal::whole(1000);

/// One run of `market send`, by the name that the model knows it under.
struct Transfer {
    world: SimulatedWorld,
    name: String,
}

fn lost(error: TradeError) -> SubmitError {
    let TradeError::Daemon(rejection @ Rejection::Unavailable(_)) = error else { panic!("{error}") };
    rejection.into()
}

impl Transfer {
    fn transaction(&self, draft: &AccountDraft) -> model::Transaction {
        transaction_of(draft, |_| (self.name.clone(), model::Message::Send(AMOUNT.0)))
    }
}

impl AccountAccess for Transfer {
    fn now(&self) -> Timestamp {
        time(self.world.state().chain.time)
    }

    async fn pause(&self) {
        let height = self.world.state().chain.height;
        while self.world.state().chain.height == height {
            pause().await;
        }
    }

    async fn block(&self) -> Result<Block, SubmitError> {
        self.world.block().await.map_err(lost)
    }

    async fn account(&self) -> Result<Account, SubmitError> {
        self.world.account().await.map_err(lost)
    }

    async fn simulate(&self, draft: &AccountDraft) -> Result<ChainVerdict<u64>, SubmitError> {
        let transaction = self.transaction(draft);
        self.world
            .call(|state| state.chain.simulate(&transaction).map_err(TransactionRefusal::from_log))
            .await
            .map_err(lost)
    }

    fn sign(&self, draft: &AccountDraft) -> SignedTransaction {
        self.world.state().sign(self.transaction(draft))
    }

    async fn broadcast(&self, signed: &SignedTransaction) -> Result<ChainVerdict<()>, SubmitError> {
        self.world.broadcast(signed).await.map_err(lost)
    }

    async fn receipt(&self, hash: &str) -> Result<Option<Receipt>, SubmitError> {
        self.world.receipt(hash).await.map_err(lost)
    }
}

/// Makes one transfer after another, and asserts of each that what the operator is told is true, also later on.
pub async fn keep_sending(world: SimulatedWorld) {
    let message = AccountMessage::Send { to: LeaseId::example().owner().clone(), amount: Coin::new(AMOUNT, "uakt") };
    let fees = MarketSettings::default().fees;
    for number in 0.. {
        let transfer = Transfer { world: world.clone(), name: format!("transfer {number}") };
        let outcome = submit(&transfer, &message, &fees, fees.max_per_hour).await;
        // A transaction that is still under way would show by then.
        for _ in 0..15 {
            transfer.pause().await;
        }
        let times_sent = world.state().chain.sent.get(&transfer.name).map_or(0, |sent| sent / AMOUNT.0);
        let allowed = match &outcome {
            Ok(_) => 1..=1,
            Err(error) if error.may_have_taken_effect() => 0..=1,
            Err(_) => 0..=0,
        };
        assert!(allowed.contains(&times_sent), "sent {times_sent} times, and told {outcome:?}");
    }
}
