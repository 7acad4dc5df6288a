//! Keeps the books from which `leasehold market report` is made.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::{sync::watch, time::sleep};

use crate::{
    base::{errors::LastError, rejection::Rejection},
    chain::{Chain, ChainError},
    cluster::{Cluster, earnings::BooksError},
    daemon::{
        Daemon,
        reader::{Reader, chain_view::ChainView},
        store::Store,
        supervisor::{Controller, RunsOn},
    },
    earnings::booking::Facts,
    lease::LeaseId,
    market::facts::ChainLease,
    record::{
        earnings::{Books, ChainPoint},
        market::PaidFee,
        versioned::Versioned,
    },
};

/// The least time between two rounds, however many leases open and end.
const MIN_ROUND_PERIOD: Duration = Duration::from_secs(1);
const MAX_LOOKUPS_PER_ROUND: usize = 200;
const MAX_PARALLEL_LOOKUPS: usize = 4;

/// Why a round has failed. The next one makes up for it.
#[derive(Debug, thiserror::Error)]
enum RoundError {
    #[error(transparent)]
    Books(#[from] BooksError),
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error(transparent)]
    Market(#[from] Rejection),
}

/// Books each lease that opens or ends, each fee, and the end of each day.
pub(super) struct EarningsController {
    reader: Reader,
    store: Arc<Store>,
    cluster: Cluster,
    chain: Arc<Chain>,
    chain_view: watch::Receiver<Arc<ChainView>>,
}

impl EarningsController {
    pub fn new(daemon: &Daemon, chain: Arc<Chain>) -> Self {
        Self {
            reader: daemon.reader.clone(),
            store: daemon.store.clone(),
            cluster: daemon.fenced_cluster.clone(),
            chain,
            chain_view: daemon.chain_view.subscribe(),
        }
    }

    /// Brings the books up to date if that is due, and gives them as they are stored. `known` saves reading them.
    async fn round(&self, known: Option<Versioned<Books>>, view: &ChainView) -> Result<Versioned<Books>, RoundError> {
        let offset = self.chain.settings.report_offset.0;
        let fees = self.reader.market()?.spec.unbooked_fees.clone();
        let stored = match known {
            Some(known) => Some(known),
            None => self.cluster.books().await?,
        };
        let stored = match stored {
            Some(stored) if !stored.spec.is_due(&view.leases, &fees, Timestamp::now(), offset) => stored,
            stored => self.book(stored, view, &fees).await?,
        };
        if !fees.is_empty() {
            let is_booked = |paid: &PaidFee| stored.spec.booked_fees.contains(&paid.hash);
            self.store.edit_market(|record| record.unbooked_fees.retain(|paid| !is_booked(paid))).await?;
        }
        Ok(stored)
    }

    /// Books what the chain shows now, and stores the result.
    async fn book(
        &self,
        stored: Option<Versioned<Books>>,
        view: &ChainView,
        fees: &[PaidFee],
    ) -> Result<Versioned<Books>, RoundError> {
        let offset = self.chain.settings.report_offset.0;
        let unlisted = stored.iter().flat_map(|stored| stored.spec.unlisted(&view.leases));
        let looked_up = self.look_up(unlisted.take(MAX_LOOKUPS_PER_ROUND).cloned().collect()).await;
        let block = self.chain.block().await?;
        let latest = ChainPoint { height: block.height, time: block.time };
        let old =
            stored.unwrap_or_else(|| Versioned { resource_version: String::new(), spec: Books::new(latest, offset) });

        let mut books = old.spec.clone();
        let open_at = view.open_at(block.height);
        books.book(&Facts { latest, open: &view.leases, open_at, looked_up: &looked_up, fees, offset });
        let closed = books.close_days(offset);
        if books == old.spec && !old.resource_version.is_empty() {
            return Ok(old);
        }
        Ok(self.cluster.store_books(&old.resource_version, books, &closed).await?)
    }

    /// Asks the chain about each of `leases`, and gives the answers that it gets. The others are asked for again.
    async fn look_up(&self, leases: Vec<LeaseId>) -> Vec<(LeaseId, Option<ChainLease>)> {
        let ask = |id: LeaseId| async move { Some((id.clone(), self.chain.lease(&id).await.ok()?)) };
        let answers: Vec<_> = stream::iter(leases).map(ask).buffered(MAX_PARALLEL_LOOKUPS).collect().await;
        answers.into_iter().flatten().collect()
    }
}

impl Controller for EarningsController {
    const NAME: &'static str = "earnings";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        let mut views = self.chain_view.clone();
        let mut stored = None;
        let mut reported = LastError::default();
        loop {
            let view = views.borrow_and_update().clone();
            if view.is_complete {
                match self.round(stored.take(), &view).await {
                    Ok(books) => {
                        stored = Some(books);
                        reported.clear();
                    }
                    Err(error) if reported.is_new(&error) => {
                        tracing::warn!(%error, "could not keep the books; trying again");
                    }
                    Err(_) => {}
                }
            }
            sleep(MIN_ROUND_PERIOD).await;
            // The daemon holds the sender for as long as it runs.
            let _ = views.changed().await;
        }
    }
}
