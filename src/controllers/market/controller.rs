//! The market controller, which sets the trader up and decides when it takes a round.

use std::{fs, io, num::NonZero, sync::Arc, thread, time::Duration};

use tokio::time::{self, Instant, MissedTickBehavior};

use super::{
    live::{LiveWorld, MarketParts},
    script::{self, ScriptError},
    trader::{BidConfig, Trader},
};
use crate::{
    base::diagnostic::Refusal,
    chain::{
        Chain,
        wallet::{Wallet, WalletError},
    },
    daemon::{
        Daemon,
        event_feed::EventFeed,
        supervisor::{Controller, RunsOn},
    },
    manifest::resources::Attribute,
    market::rules,
    settings::value::{Bidding, PriceStrategy},
};

/// How long a round waits after an event for the others of its block, so that their bids share one transaction.
const EVENT_WAIT: Duration = Duration::from_millis(20);
/// The least time between the starts of two rounds, however many events come.
const MIN_ROUND_PERIOD: Duration = Duration::from_millis(250);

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
    parts: MarketParts,
    events: EventFeed,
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
        let wallet =
            if settings.bidding == Bidding::On { Some(Arc::new(Wallet::open(&settings, &provider)?)) } else { None };
        // It follows the CPU limit of a container.
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let terms = BidConfig { provider, settings, required_attributes: required, cores };
        let parts = MarketParts {
            reader: daemon.reader.clone(),
            writer: daemon.writer.clone(),
            store: daemon.store.clone(),
            leadership: daemon.leadership.clone(),
            journal: daemon.journal.clone(),
            chain: chain.clone(),
            wallet,
            terms,
        };
        Ok(Some(Self { parts, events: daemon.chain_events.clone() }))
    }

    /// The provider's key. A dry run has none.
    pub fn wallet(&self) -> Option<Arc<Wallet>> {
        self.parts.wallet.clone()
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

    /// Trades in rounds, by the clock and at each event that calls for one. When it is stopped, open bids stay open for
    /// the next leader.
    async fn run(&self) {
        let mut trader = Trader::new(LiveWorld::new(&self.parts), self.parts.terms.clone());
        let mut events = self.events.listen();
        let mut rounds = time::interval(self.parts.terms.settings.poll);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut began_at = Instant::now();
        loop {
            tokio::select! {
                _ = rounds.tick() => {}
                () = async { while !trader.hear(&events.next().await) {} } => {
                    time::sleep_until((began_at + MIN_ROUND_PERIOD).max(Instant::now() + EVENT_WAIT)).await;
                    rounds.reset();
                }
            }
            while let Some(event) = events.next_queued() {
                trader.hear(&event);
            }
            began_at = Instant::now();
            let report = trader.round().await;
            let mut journal = self.parts.journal.lock();
            for problem in report.problems.iter().filter(|problem| !journal.report.problems.contains(problem)) {
                tracing::warn!(problem, "the market is held up");
            }
            journal.report = report;
        }
    }
}
