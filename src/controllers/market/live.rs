//! The market controller, which runs the trader against the real chain, daemon and price script.

use std::{collections::BTreeMap, fs, io, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    task::JoinSet,
    time::{self, Instant, MissedTickBehavior},
};

use super::{
    error::TradeError,
    script::{self, ScriptError},
    trader::{BidConfig, Trader},
    world::{ChainAccess, MarketWorld, OrderFit, Quote},
};
use crate::{
    base::{diagnostic::Refusal, rejection::Rejection},
    capacity::{
        demand::Demand,
        gpu_choice::{self, PossibleCards},
    },
    chain::{
        Chain, transaction,
        wallet::{Wallet, WalletError},
    },
    daemon::{
        Daemon,
        journal::SharedJournal,
        leadership::Leadership,
        reader::Reader,
        store::Store,
        supervisor::{Controller, RunsOn},
        writer::Writer,
    },
    intake::admission::no_room,
    lease::{LeaseId, LeaseNamespace, OrderId},
    manifest::{
        group_spec::GroupSpec,
        money::{Coins, Decimal},
        resources::Attribute,
    },
    market::{
        duties::LeaseObservation,
        facts::{Account, Bid, Block, ChainLease, Escrow, Order, ProviderProfile, Receipt},
        message::{DraftTransaction, Message, SignedTransaction},
        price::Offer,
        refusal::ChainVerdict,
        report::{BidOutcome, OrderDecision},
        rules,
    },
    record::market::MarketSpec,
    settings::value::{Bidding, PriceStrategy},
    status::summary,
};

/// How long a round waits for price scripts. One that takes longer is heard in a later round.
const QUOTE_WAIT: Duration = Duration::from_secs(1);

/// Why bidding cannot start with these settings.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MarketSetupError {
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error("cannot read {path}: {source}")]
    UnreadableProviderConfig { path: String, source: io::Error },
    #[error("{path}: {source}")]
    InvalidProviderConfig { path: String, source: Refusal },
    #[error(transparent)]
    Wallet(#[from] WalletError),
}

/// Bids, withdraws and closes while this replica leads. What it needs is read and checked when the daemon starts.
pub(crate) struct MarketController {
    reader: Reader,
    writer: Writer,
    store: Arc<Store>,
    leadership: Leadership,
    journal: SharedJournal,
    chain: Arc<Chain>,
    /// The provider's key. A dry run has none.
    wallet: Option<Wallet>,
    terms: BidConfig,
}

/// The chain, the cluster and the price script, as the trader reaches them in a running daemon.
struct LiveWorld<'a> {
    market: &'a MarketController,
    /// The price scripts that have not been heard yet.
    scripts: Mutex<JoinSet<Quote>>,
}

impl MarketController {
    /// Reads and checks the files that bidding needs. Gives `None` if bidding is off.
    pub fn from_settings(daemon: &Daemon, chain: &Arc<Chain>) -> Result<Option<Self>, MarketSetupError> {
        let settings = daemon.reader.environment().settings.market.clone();
        if settings.bidding == Bidding::Off {
            return Ok(None);
        }
        if settings.prices.strategy == PriceStrategy::Script {
            script::check(&settings.prices.script)?;
        }
        let required = read_required_attributes(&settings.provider_config)?;
        let provider = chain.provider.clone();
        let wallet = if settings.bidding == Bidding::On { Some(Wallet::open(&settings, &provider)?) } else { None };
        let terms = BidConfig { provider, settings, required_attributes: required };
        Ok(Some(Self {
            reader: daemon.reader.clone(),
            writer: daemon.writer.clone(),
            store: daemon.store.clone(),
            leadership: daemon.leadership.clone(),
            journal: daemon.journal.clone(),
            chain: chain.clone(),
            wallet,
            terms,
        }))
    }
}

/// Reads the attributes that an order must have from the `provider-config` file, if there is one.
fn read_required_attributes(path: &str) -> Result<Vec<Attribute>, MarketSetupError> {
    if path.is_empty() {
        return Ok(Vec::new());
    }
    let bytes =
        fs::read(path).map_err(|source| MarketSetupError::UnreadableProviderConfig { path: path.into(), source })?;
    rules::required_attributes(&bytes)
        .map_err(|source| MarketSetupError::InvalidProviderConfig { path: path.into(), source })
}

impl Controller for MarketController {
    const NAME: &'static str = "market";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    /// Trades in rounds. When it is stopped, open bids stay open for the next leader.
    async fn run(&self) {
        let mut trader = Trader::new(LiveWorld { market: self, scripts: Mutex::default() }, self.terms.clone());
        let mut rounds = time::interval(self.terms.settings.poll);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            let report = trader.round().await;
            let mut journal = self.journal.lock();
            for problem in report.problems.iter().filter(|problem| !journal.report.problems.contains(problem)) {
                tracing::warn!(problem, "the market is held up");
            }
            journal.report = report;
        }
    }
}

impl LiveWorld<'_> {
    fn wallet(&self) -> Result<&Wallet, TradeError> {
        self.market.wallet.as_ref().ok_or(TradeError::NoKey)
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

    async fn profile(&self) -> Result<ProviderProfile, TradeError> {
        Ok(self.market.chain.profile().await?)
    }

    async fn balances(&self) -> Result<Coins, TradeError> {
        Ok(self.market.chain.balances().await?)
    }

    async fn account(&self) -> Result<Account, TradeError> {
        self.market.chain.account().await?.ok_or(TradeError::NoAccount)
    }

    async fn open_orders(&self) -> Result<Vec<Order>, TradeError> {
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

    fn open_leases(&self) -> Option<BTreeMap<LeaseId, ChainLease>> {
        let view = self.market.reader.chain_view();
        if view.is_listed { Some(view.leases.clone()) } else { None }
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

    async fn fit(&self, order: &OrderId, spec: &GroupSpec) -> Result<OrderFit, TradeError> {
        let reader = &self.market.reader;
        if reader.timeouts_start_at().is_none() || reader.index().sync_state.borrow().is_supply_catching_up() {
            return Err(TradeError::NotSynced);
        }
        let order = order.to_string();
        let spec = spec.clone();
        let answer = self.market.reader.compute(move |reader, settings| {
            let demand = Demand::of_order(&order, &spec, settings);
            let (gpus, shortfalls) = reader.fit_order(&demand, &order, settings);
            Ok(if shortfalls.is_empty() { Ok(gpus) } else { Err(no_room(&shortfalls)) })
        });
        Ok(answer.await?)
    }

    async fn possible_cards(&self, offer: &Offer) -> Result<PossibleCards, TradeError> {
        let Offer { spec, gpus, .. } = offer.clone();
        let cards = self.market.reader.compute(move |reader, settings| {
            Ok(gpu_choice::possible_cards(&reader.index().ledger(), &Demand::of_order("", &spec, settings), &gpus))
        });
        Ok(cards.await?)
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
