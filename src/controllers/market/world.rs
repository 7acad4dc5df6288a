//! All that the trader asks of the outside and does to it.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;

use super::{error::TradeError, script::ScriptError};
use crate::{
    base::rejection::Rejection,
    capacity::gpu_choice::PossibleGpus,
    lease::{Address, LeaseId, OrderId},
    manifest::{
        group_spec::GroupSpec,
        money::{Coins, Decimal},
    },
    market::{
        duties::LeaseObservation,
        facts::{Account, Bid, Block, ChainLease, Escrow, Listing, Order, ProviderProfile, Receipt},
        message::{DraftTransaction, SignedTransaction},
        price::Offer,
        refusal::ChainVerdict,
        report::OrderDecision,
    },
    record::{market::MarketSpec, reservation::GpuChoices},
};

const MAX_PARALLEL_REQUESTS: usize = 8;

/// The GPUs that an order would get, or why the cluster has no room for it.
pub(super) type OrderFit = Result<GpuChoices, Rejection>;

/// What the price script has answered for an order.
pub(super) type Quote = (OrderId, Result<Decimal, ScriptError>);

/// The chain, as the trader uses it. See the methods of the same names on [`crate::chain::Chain`].
pub(super) trait ChainAccess {
    async fn block(&self) -> Result<Block, TradeError>;
    async fn block_time(&self, latest: Block) -> Result<Option<Duration>, TradeError>;
    async fn profile(&self) -> Result<ProviderProfile, TradeError>;
    async fn balances(&self) -> Result<Coins, TradeError>;
    async fn account(&self) -> Result<Account, TradeError>;
    async fn open_orders(&self) -> Result<Listing<Order>, TradeError>;
    async fn order(&self, id: &OrderId) -> Result<Option<Order>, TradeError>;
    /// Our bids that are open or active.
    async fn live_bids(&self) -> Result<Vec<Bid>, TradeError>;
    async fn bid(&self, order: &OrderId) -> Result<Option<Bid>, TradeError>;
    async fn is_lost(&self, order: &OrderId) -> Result<bool, TradeError>;
    /// Our open leases, as far as the chain follower knows them.
    fn open_leases(&self) -> BTreeMap<LeaseId, ChainLease>;
    /// Whether the chain follower has listed our leases, or else has an answer for each that is in the cluster.
    fn knows_every_lease(&self) -> bool;
    async fn lease(&self, id: &LeaseId) -> Result<Option<ChainLease>, TradeError>;
    async fn escrow(&self, lease: &LeaseId, rate: Decimal) -> Result<Option<Escrow>, TradeError>;
    async fn simulate(&self, draft: &DraftTransaction) -> Result<ChainVerdict<u64>, TradeError>;
    /// Signs a transaction with the provider's key.
    fn sign(&self, draft: &DraftTransaction) -> Result<SignedTransaction, TradeError>;
    async fn broadcast(&self, signed: &SignedTransaction) -> Result<ChainVerdict<()>, TradeError>;
    async fn receipt(&self, hash: &str) -> Result<Option<Receipt>, TradeError>;
}

/// The trader's whole outside: the chain, the clock, the market record, the cluster and the price script.
pub(super) trait MarketWorld: ChainAccess {
    fn now(&self) -> Timestamp;
    /// Reads the market record.
    fn record(&self) -> Result<MarketSpec, TradeError>;
    /// Changes the market record as it is now, unless someone else does so first. After an error it may have been
    /// changed.
    async fn edit_record<T>(&self, change: impl FnOnce(&mut MarketSpec) -> T) -> Result<T, TradeError>;
    /// What the cluster has of a lease, or `None` while the cache is not synced.
    fn observation(&self, lease: &LeaseId) -> Option<LeaseObservation>;
    /// The notice of the operator's block of `owner`, if there is one.
    fn block_of(&self, owner: &Address) -> Result<Option<String>, TradeError>;
    /// Checks whether the cluster has room for an order, and reserves none.
    async fn fit(&self, order: &OrderId, spec: &GroupSpec) -> Result<OrderFit, TradeError>;
    /// The GPUs that the units of `offer` could end up with.
    async fn possible_gpus(&self, offer: &Offer) -> Result<PossibleGpus, TradeError>;
    /// Reserves room for an order, or renews its reservation.
    async fn reserve(&self, order: &Order, lifetime: Duration) -> Result<OrderFit, TradeError>;
    /// Frees an order's reservation, if it has one.
    async fn cancel_reservation(&self, order: &OrderId) -> Result<(), TradeError>;
    /// Starts the price script, whose answer comes from [`Self::quotes`].
    fn start_price_script(&self, order: &OrderId, offer: &Offer);
    /// What the scripts have answered, after a short wait for those that run.
    async fn quotes(&self) -> Vec<Quote>;
    /// Tells the operator of a decision.
    fn note(&self, decision: OrderDecision);
}

/// Makes the requests, a few at a time, and gives their answers in order.
pub(super) async fn ask_all<F: Future>(requests: Vec<F>) -> Vec<F::Output> {
    let mut waiting = requests.into_iter();
    let mut answers = Vec::new();
    while waiting.len() > 0 {
        let batch = join_all(waiting.by_ref().take(MAX_PARALLEL_REQUESTS));
        answers.extend(batch.await);
    }
    answers
}
