//! The real world: the chain, the daemon and the price script.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{sync::Mutex, task::JoinSet, time::Instant};

use super::{
    script,
    trader::{Terms, Trader},
    world::{Answer, Exchange, World},
};
use crate::{
    base::rejection::Rejection,
    capacity::demand::Demand,
    chain::{Chain, trading::Verdict, transaction, wallet::Wallet},
    daemon::{
        Daemon,
        journal::SharedJournal,
        reader::Reader,
        store::Store,
        supervisor::{Controller, RunsOn},
        writer::Writer,
    },
    intake::admission::no_room,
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
        report::{BidOutcome, Decision},
        rules,
    },
    record::{market::MarketSpec, reservation::GpuChoices},
    settings::value::{Bidding, Strategy},
    status::summary,
};

/// A script that takes longer is heard in a later round.
const QUOTE_WAIT: Duration = Duration::from_secs(1);

/// What bidding needs, read and checked at the start.
pub(crate) struct MarketController {
    reader: Reader,
    writer: Writer,
    store: Arc<Store>,
    journal: SharedJournal,
    chain: Arc<Chain>,
    /// A dry run has none.
    wallet: Option<Wallet>,
    terms: Terms,
}

struct Live<'a> {
    market: &'a MarketController,
    scripts: Mutex<JoinSet<(OrderId, Answer<Decimal>)>>,
}

impl MarketController {
    /// `None` if bidding is off.
    pub fn open(daemon: &Daemon, chain: &Arc<Chain>) -> Result<Option<Self>, String> {
        let (settings, provider) = (daemon.reader.environment().settings.market.clone(), chain.provider.clone());
        if settings.bidding == Bidding::Off {
            return Ok(None);
        }
        if settings.prices.strategy == Strategy::Script {
            script::check(&settings.prices.script)?;
        }
        let required = match settings.provider_config.as_str() {
            "" => Vec::new(),
            path => {
                let bytes = std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
                rules::required_attributes(&bytes).map_err(|refusal| format!("{path}: {refusal}"))?
            }
        };
        let wallet = (settings.bidding == Bidding::On).then(|| Wallet::open(&settings, &provider)).transpose();
        let (wallet, terms) = (wallet.map_err(|error| error.to_string())?, Terms { provider, settings, required });
        Ok(Some(Self {
            reader: daemon.reader.clone(),
            writer: daemon.writer.clone(),
            store: daemon.store.clone(),
            journal: daemon.journal.clone(),
            chain: chain.clone(),
            wallet,
            terms,
        }))
    }
}

impl Controller for MarketController {
    const NAME: &'static str = "market";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    /// Trades in rounds. When it is stopped, open bids stay open for the next leader.
    async fn run(&self) {
        let mut trader = Trader::new(Live { market: self, scripts: Mutex::default() }, self.terms.clone());
        let mut rounds = tokio::time::interval(self.terms.settings.poll);
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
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

fn told<T>(result: Result<T, impl ToString>) -> Answer<T> {
    result.map_err(|error| error.to_string())
}

impl Live<'_> {
    fn wallet(&self) -> Answer<&Wallet> {
        self.market.wallet.as_ref().ok_or_else(|| "a dry run has no key".into())
    }

    fn timeouts_start_at(&self) -> Option<Timestamp> {
        self.market.reader.timeouts_start_at()
    }
}

impl Exchange for Live<'_> {
    async fn block(&self) -> Answer<Block> {
        told(self.market.chain.block().await)
    }

    async fn profile(&self) -> Answer<Profile> {
        told(self.market.chain.profile().await)
    }

    async fn balances(&self) -> Answer<Coins> {
        told(self.market.chain.balances().await)
    }

    async fn account(&self) -> Answer<Account> {
        told(self.market.chain.account().await)?
            .ok_or_else(|| "the provider's account is not on chain; send it funds".into())
    }

    async fn open_orders(&self) -> Answer<Vec<Order>> {
        told(self.market.chain.open_orders().await)
    }

    async fn order(&self, id: &OrderId) -> Answer<Option<Order>> {
        told(self.market.chain.order(id).await)
    }

    async fn live_bids(&self) -> Answer<Vec<Bid>> {
        Ok([told(self.market.chain.bids("open").await)?, told(self.market.chain.bids("active").await)?].concat())
    }

    async fn bid(&self, order: &OrderId) -> Answer<Option<Bid>> {
        told(self.market.chain.bid(order).await)
    }

    async fn is_lost(&self, order: &OrderId) -> Answer<bool> {
        told(self.market.chain.is_lost(order).await)
    }

    fn open_leases(&self) -> Option<BTreeMap<LeaseId, ChainLease>> {
        Some(self.market.reader.chain_view()).filter(|view| view.is_listed).map(|view| view.leases.clone())
    }

    async fn lease(&self, id: &LeaseId) -> Answer<Option<ChainLease>> {
        told(self.market.chain.lease(id).await)
    }

    async fn escrow(&self, lease: &LeaseId, rate: Decimal) -> Answer<Option<Escrow>> {
        told(self.market.chain.escrow(lease, rate).await)
    }

    async fn simulate(&self, draft: &Draft) -> Answer<Verdict<u64>> {
        let chain = &self.market.chain;
        told(chain.simulate(&transaction::for_simulation(draft, self.wallet()?, &chain.settings)).await)
    }

    fn sign(&self, draft: &Draft) -> Answer<SignedTransaction> {
        let signed = transaction::sign(draft, self.wallet()?, &self.market.chain.settings);
        for act in draft.messages.iter().map(crate::market::message::Message::act) {
            tracing::info!(hash = signed.hash, verb = ?act.verb, id = %act.id, "signed");
        }
        Ok(signed)
    }

    async fn broadcast(&self, signed: &SignedTransaction) -> Answer<Verdict<()>> {
        told(self.market.chain.broadcast(&signed.bytes).await)
    }

    async fn receipt(&self, hash: &str) -> Answer<Option<Receipt>> {
        told(self.market.chain.receipt(hash).await)
    }
}

impl World for Live<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn book(&self) -> Answer<MarketSpec> {
        told(self.market.reader.market()).map(|stored| stored.spec.clone())
    }

    async fn edit<T>(&self, change: impl FnOnce(&mut MarketSpec) -> T) -> Answer<T> {
        told(self.market.store.edit_market(change).await)
    }

    fn observation(&self, lease: &LeaseId) -> Option<LeaseObservation> {
        let timeouts_start_at = self.timeouts_start_at()?;
        Some((summary::presence(&self.market.reader.index().lease(&lease.namespace())), timeouts_start_at))
    }

    async fn fit(&self, order: &OrderId, spec: &GroupSpec) -> Answer<Result<GpuChoices, String>> {
        self.timeouts_start_at().ok_or("the cluster cannot be seen, so no order is judged")?;
        let (order, spec) = (order.to_string(), spec.clone());
        let answer = self.market.reader.compute(move |reader, settings| {
            if !settings.capacity.admission {
                return Ok(Ok(GpuChoices::new()));
            }
            Ok(match reader.fit(&Demand::of_order(&order, &spec, settings), Some(&order), settings) {
                (gpus, shortfalls) if shortfalls.is_empty() => Ok(gpus),
                (_, shortfalls) => Err(no_room(&shortfalls).to_string()),
            })
        });
        told(answer.await)
    }

    async fn reserve(&self, order: &Order, lifetime: Duration) -> Answer<Result<GpuChoices, String>> {
        match self.market.writer.reserve(order.id.clone(), order.spec.clone(), lifetime).await {
            Err(Rejection::Unavailable(cause)) => Err(cause),
            answer => Ok(told(answer.map(|reservation| reservation.cards))),
        }
    }

    async fn release(&self, order: &OrderId) -> Answer<()> {
        told(self.market.writer.cancel_reservation(order.clone()).await).map(drop)
    }

    fn ask_price(&self, order: &OrderId, offer: &Offer) {
        let (settings, order, offer) = (self.market.terms.settings.prices.clone(), order.clone(), offer.clone());
        // Only the trader has it, and never at two places at once.
        if let Ok(mut scripts) = self.scripts.try_lock() {
            scripts.spawn(async move { (order.clone(), script::quote_for(&settings, &order, &offer).await) });
        }
    }

    async fn quotes(&self) -> Vec<(OrderId, Answer<Decimal>)> {
        let (mut scripts, mut quotes, deadline) = (self.scripts.lock().await, Vec::new(), Instant::now() + QUOTE_WAIT);
        while let Ok(Some(ended)) = tokio::time::timeout_at(deadline, scripts.join_next()).await {
            quotes.extend(ended);
        }
        quotes
    }

    fn note(&self, decision: Decision) {
        if self.market.journal.lock().note(&decision) {
            let Decision { order, outcome, reason, price, .. } = decision;
            if outcome == BidOutcome::Declined {
                tracing::debug!(%order, reason, "no bid");
            } else {
                tracing::info!(%order, ?outcome, price = price.map(|price| price.to_string()), "{reason}");
            }
        }
    }
}
