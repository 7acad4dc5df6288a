//! All that the trader asks and does. An error is a sentence for the operator.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    chain::trading::Verdict,
    lease::{LeaseId, OrderId},
    manifest::{
        group_spec::GroupSpec,
        money::{Coins, Decimal},
    },
    market::{
        duties::LeaseObservation,
        facts::{Account, Bid, Block, ChainLease, Escrow, Order, Profile, Receipt},
        message::{Draft, SignedTransaction},
        price::Offer,
        report::Decision,
    },
    record::{market::MarketSpec, reservation::GpuChoices},
};

pub(super) type Answer<T> = Result<T, String>;

/// See the methods of the same names on `Chain`.
pub(super) trait Exchange {
    async fn block(&self) -> Answer<Block>;
    async fn profile(&self) -> Answer<Profile>;
    async fn balances(&self) -> Answer<Coins>;
    async fn account(&self) -> Answer<Account>;
    async fn open_orders(&self) -> Answer<Vec<Order>>;
    async fn order(&self, id: &OrderId) -> Answer<Option<Order>>;
    /// Ours that are open or active.
    async fn live_bids(&self) -> Answer<Vec<Bid>>;
    async fn bid(&self, order: &OrderId) -> Answer<Option<Bid>>;
    async fn is_lost(&self, order: &OrderId) -> Answer<bool>;
    /// Ours, from the follower's latest listing. `None` until there is one.
    fn open_leases(&self) -> Option<BTreeMap<LeaseId, ChainLease>>;
    async fn lease(&self, id: &LeaseId) -> Answer<Option<ChainLease>>;
    async fn escrow(&self, lease: &LeaseId, rate: Decimal) -> Answer<Option<Escrow>>;
    async fn simulate(&self, draft: &Draft) -> Answer<Verdict<u64>>;
    fn sign(&self, draft: &Draft) -> Answer<SignedTransaction>;
    async fn broadcast(&self, signed: &SignedTransaction) -> Answer<Verdict<()>>;
    async fn receipt(&self, hash: &str) -> Answer<Option<Receipt>>;
}

pub(super) trait World: Exchange {
    fn now(&self) -> Timestamp;
    fn book(&self) -> Answer<MarketSpec>;
    /// Changes the record as it is now, unless someone else does so first. After an error it may have been changed.
    async fn edit<T>(&self, change: impl FnOnce(&mut MarketSpec) -> T) -> Answer<T>;
    /// `None` while the cluster cannot be seen.
    fn observation(&self, lease: &LeaseId) -> Option<LeaseObservation>;
    /// The cards that it would get, or why it does not fit.
    async fn fit(&self, order: &OrderId, spec: &GroupSpec) -> Answer<Result<GpuChoices, String>>;
    async fn reserve(&self, order: &Order, lifetime: Duration) -> Answer<Result<GpuChoices, String>>;
    async fn release(&self, order: &OrderId) -> Answer<()>;
    /// Starts the price script.
    fn ask_price(&self, order: &OrderId, offer: &Offer);
    /// What the scripts have answered, after a short wait for those that run.
    async fn quotes(&self) -> Vec<(OrderId, Answer<Decimal>)>;
    fn note(&self, decision: Decision);
}

const PARALLEL_QUESTIONS: usize = 8;

/// The answers, in order.
pub(super) async fn ask_all<F: Future>(questions: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let (mut questions, mut answers) = (questions.into_iter().collect::<Vec<_>>(), Vec::new());
    while !questions.is_empty() {
        let rest = questions.split_off(questions.len().min(PARALLEL_QUESTIONS));
        answers.extend(futures::future::join_all(std::mem::replace(&mut questions, rest)).await);
    }
    answers
}
