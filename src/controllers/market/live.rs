//! The real chain, daemon and price script, as the trader reaches them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    task::JoinSet,
    time::{self, Instant},
};

use super::{
    error::TradeError,
    script,
    trader::BidConfig,
    world::{ChainAccess, MarketWorld, OrderFit, Quote},
};
use crate::{
    base::rejection::Rejection,
    capacity::{
        demand::Demand,
        gpu_choice::{self, PossibleGpus},
    },
    chain::{Chain, transaction, wallet::Wallet},
    daemon::{journal::SharedJournal, leadership::Leadership, reader::Reader, store::Store, writer::Writer},
    intake::admission::no_room,
    lease::{Address, LeaseId, LeaseNamespace, OrderId},
    manifest::{
        group_spec::GroupSpec,
        money::{Coins, Decimal},
    },
    market::{
        duties::LeaseObservation,
        facts::{Account, Bid, Block, ChainLease, Escrow, Listing, Order, ProviderProfile, Receipt},
        message::{DraftTransaction, Message, SignedTransaction},
        price::Offer,
        refusal::ChainVerdict,
        report::{BidOutcome, OrderDecision},
    },
    record::market::MarketSpec,
    status::summary,
};

/// How long a round waits for price scripts. One that takes longer is heard in a later round.
const QUOTE_WAIT: Duration = Duration::from_secs(1);

/// The parts of the daemon that trading uses, in every term as the leader.
pub(super) struct MarketParts {
    pub reader: Reader,
    pub writer: Writer,
    pub store: Arc<Store>,
    pub leadership: Leadership,
    pub journal: SharedJournal,
    pub chain: Arc<Chain>,
    /// The provider's key. A dry run has none.
    pub wallet: Option<Arc<Wallet>>,
    pub terms: BidConfig,
}

/// The chain, the cluster and the price script, as the trader reaches them in a running daemon.
pub(super) struct LiveWorld<'a> {
    market: &'a MarketParts,
    /// The price scripts that have not been heard yet.
    scripts: Mutex<JoinSet<Quote>>,
}

impl<'a> LiveWorld<'a> {
    pub fn new(market: &'a MarketParts) -> Self {
        Self { market, scripts: Mutex::default() }
    }

    fn wallet(&self) -> Result<&Wallet, TradeError> {
        self.market.wallet.as_deref().ok_or(TradeError::NoKey)
    }
}

impl ChainAccess for LiveWorld<'_> {
    async fn block(&self) -> Result<Block, TradeError> {
        // A round without a block does nothing, and no timeout counts that time against a tenant.
        if let Some(pod) = self.market.reader.environment().settings.go_pods.provider.first()
            && self.market.wallet.is_some()
        {
            return Err(TradeError::GoProviderRuns(pod.clone()));
        }
        Ok(self.market.chain.block().await?)
    }

    async fn block_time(&self, latest: Block) -> Result<Option<Duration>, TradeError> {
        Ok(self.market.chain.block_time(latest).await?)
    }

    async fn profile(&self) -> Result<ProviderProfile, TradeError> {
        Ok(self.market.chain.profile().await?)
    }

    async fn balances(&self) -> Result<Coins, TradeError> {
        Ok(self.market.chain.balances().await?)
    }

    async fn account(&self) -> Result<Account, TradeError> {
        self.market.chain.account().await?.ok_or(TradeError::NoAccount)
    }

    async fn open_orders(&self) -> Result<Listing<Order>, TradeError> {
        Ok(self.market.chain.open_orders().await?)
    }

    async fn order(&self, id: &OrderId) -> Result<Option<Order>, TradeError> {
        Ok(self.market.chain.order(id).await?)
    }

    async fn live_bids(&self) -> Result<Vec<Bid>, TradeError> {
        let mut bids = self.market.chain.bids("open").await?;
        bids.extend(self.market.chain.bids("active").await?);
        Ok(bids)
    }

    async fn bid(&self, order: &OrderId) -> Result<Option<Bid>, TradeError> {
        Ok(self.market.chain.bid(order).await?)
    }

    async fn is_lost(&self, order: &OrderId) -> Result<bool, TradeError> {
        Ok(self.market.chain.is_lost(order).await?)
    }

    fn open_leases(&self) -> BTreeMap<LeaseId, ChainLease> {
        self.market.reader.chain_view().leases.clone()
    }

    fn knows_every_lease(&self) -> bool {
        self.market.reader.chain_view().is_complete
    }

    async fn lease(&self, id: &LeaseId) -> Result<Option<ChainLease>, TradeError> {
        Ok(self.market.chain.lease(id).await?)
    }

    async fn escrow(&self, lease: &LeaseId, rate: Decimal) -> Result<Option<Escrow>, TradeError> {
        Ok(self.market.chain.escrow(lease, rate).await?)
    }

    async fn simulate(&self, draft: &DraftTransaction) -> Result<ChainVerdict<u64>, TradeError> {
        let chain = &self.market.chain;
        let bytes = transaction::for_simulation(draft, self.wallet()?, &chain.settings);
        Ok(chain.simulate(&bytes).await?)
    }

    fn sign(&self, draft: &DraftTransaction) -> Result<SignedTransaction, TradeError> {
        let signed = transaction::sign(draft, self.wallet()?, &self.market.chain.settings);
        for message in draft.messages.iter().map(Message::summary) {
            tracing::info!(hash = signed.hash, verb = ?message.verb, id = %message.id, "signed");
        }
        Ok(signed)
    }

    async fn broadcast(&self, signed: &SignedTransaction) -> Result<ChainVerdict<()>, TradeError> {
        // A process that was frozen can get here after another replica has begun to trade.
        if !self.market.leadership.is_leader() {
            return Err(TradeError::NotLeading);
        }
        Ok(self.market.chain.broadcast(&signed.bytes).await?)
    }

    async fn receipt(&self, hash: &str) -> Result<Option<Receipt>, TradeError> {
        Ok(self.market.chain.receipt(hash).await?)
    }
}

impl MarketWorld for LiveWorld<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn record(&self) -> Result<MarketSpec, TradeError> {
        Ok(self.market.reader.market()?.spec.clone())
    }

    async fn edit_record<T>(&self, change: impl FnOnce(&mut MarketSpec) -> T) -> Result<T, TradeError> {
        Ok(self.market.store.edit_market(change).await?)
    }

    fn observation(&self, lease: &LeaseId) -> Option<LeaseObservation> {
        let timeouts_start_at = self.market.reader.timeouts_start_at()?;
        let observed = self.market.reader.index().lease(&LeaseNamespace::of(lease));
        Some((summary::presence(&observed), timeouts_start_at))
    }

    fn block_of(&self, owner: &Address) -> Result<Option<String>, TradeError> {
        Ok(self.market.reader.blocks_in_force()?.spec.check_owner(owner).err().map(|refusal| refusal.to_string()))
    }

    async fn fit(&self, order: &OrderId, spec: &GroupSpec) -> Result<OrderFit, TradeError> {
        let reader = &self.market.reader;
        if reader.timeouts_start_at().is_none() || reader.index().sync_state.borrow().is_supply_catching_up() {
            return Err(TradeError::NotSynced);
        }
        let order = order.to_string();
        let spec = spec.clone();
        let answer = self.market.reader.compute(move |reader, settings| {
            let demand = Demand::of_order(&order, &spec, settings);
            let fit = reader.fit_order(&demand, &order, settings);
            Ok(if fit.shortfalls.is_empty() { Ok(fit.gpus) } else { Err(no_room(&fit.shortfalls)) })
        });
        Ok(answer.await?)
    }

    async fn possible_gpus(&self, offer: &Offer) -> Result<PossibleGpus, TradeError> {
        let Offer { spec, gpus, .. } = offer.clone();
        let possible = self.market.reader.compute(move |reader, settings| {
            Ok(gpu_choice::possible_gpus(&reader.index().ledger(), &Demand::of_order("", &spec, settings), &gpus))
        });
        Ok(possible.await?)
    }

    async fn reserve(&self, order: &Order, lifetime: Duration) -> Result<OrderFit, TradeError> {
        match self.market.writer.reserve(order.id.clone(), order.spec.clone(), lifetime).await {
            Ok(reservation) => Ok(Ok(reservation.gpus)),
            // This says nothing about the room.
            Err(rejection @ Rejection::Unavailable(_)) => Err(rejection.into()),
            Err(rejection) => Ok(Err(rejection)),
        }
    }

    async fn cancel_reservation(&self, order: &OrderId) -> Result<(), TradeError> {
        self.market.writer.cancel_reservation(order.clone()).await?;
        Ok(())
    }

    fn start_price_script(&self, order: &OrderId, offer: &Offer) {
        let settings = self.market.terms.settings.prices.clone();
        let order = order.clone();
        let offer = offer.clone();
        // The lock is free: only the trader takes it, and never in two places at once.
        if let Ok(mut scripts) = self.scripts.try_lock() {
            scripts.spawn(async move {
                let amount = script::run(&settings, &order, &offer).await;
                (order, amount)
            });
        }
    }

    async fn quotes(&self) -> Vec<Quote> {
        let mut scripts = self.scripts.lock().await;
        let mut quotes = Vec::new();
        let deadline = Instant::now() + QUOTE_WAIT;
        while let Ok(Some(ended)) = time::timeout_at(deadline, scripts.join_next()).await {
            quotes.extend(ended);
        }
        quotes
    }

    fn note(&self, decision: OrderDecision) {
        let is_news = self.market.journal.lock().note(&decision);
        if is_news {
            let OrderDecision { order, outcome, reason, price, .. } = decision;
            if outcome == BidOutcome::Declined {
                tracing::debug!(%order, reason, "no bid");
            } else {
                tracing::info!(%order, ?outcome, price = price.map(|price| price.to_string()), "{reason}");
            }
        }
    }
}
