//! Changes the `Market` record, and answers an operator's questions about the market.

use jiff::Timestamp;

use super::Store;
use crate::{
    base::rejection::Rejection,
    cluster::source::WatchSource,
    daemon::write::{MarketAnswer, MarketQuery},
    lease::OrderId,
    market::{command::MarketCommand, report::OrderDecision},
    record::{
        format::FORMAT,
        market::{MARKET_NAME, MarketSpec},
    },
    settings::value::Bidding,
};

/// The most decisions that one answer lists.
const MAX_DECISIONS: usize = 1000;

impl Store {
    /// Applies `change` to the `Market` record, and writes it if it differs. Changes are made one at a time.
    pub async fn edit_market<T>(&self, change: impl FnOnce(&mut MarketSpec) -> T) -> Result<T, Rejection> {
        let _turn = self.market_writes.lock().await;
        let old = self.reader.market()?;
        let mut new = old.spec.clone();
        let result = change(&mut new);
        if new != old.spec {
            new.format = FORMAT;
            let written =
                self.cluster.store_singleton(WatchSource::Markets, MARKET_NAME, &old.resource_version, &new).await;
            written.map_err(|error| self.write_failure(&error))?;
        }
        Ok(result)
    }

    pub(super) async fn answer_market_query(&self, query: MarketQuery) -> Result<MarketAnswer, Rejection> {
        match (query, self.reader.environment().settings.market.bidding) {
            (_, Bidding::Off) => Err(Rejection::Conflict(
                "bidding is off; start the daemon with `--bidding dry-run` or `--bidding on`".into(),
            )),
            (MarketQuery::Status(Some(MarketCommand::Withdraw | MarketCommand::Close(_))), Bidding::DryRun) => {
                Err(Rejection::Conflict("a dry run sends nothing to the chain".into()))
            }
            (MarketQuery::Status(command), _) => self.market_status_after(command).await,
            (MarketQuery::Explain(name), _) => {
                Ok(MarketAnswer { decisions: self.decisions_about(&name)?, ..MarketAnswer::default() })
            }
        }
    }

    async fn market_status_after(&self, command: Option<MarketCommand>) -> Result<MarketAnswer, Rejection> {
        let edited = self.edit_market(|record| {
            if let Some(command) = command {
                record.obey(command, Timestamp::now());
            }
            record.clone()
        });
        let book = edited.await?;
        let journal = self.journal.lock();
        let mut report = journal.report.clone();
        report.problems.extend_from_slice(&journal.upkeep_problems);
        Ok(MarketAnswer { report, book, ..MarketAnswer::default() })
    }

    /// The journal's decisions about the order with this id or dseq, or about all orders if `name` is empty.
    fn decisions_about(&self, name: &str) -> Result<Vec<OrderDecision>, Rejection> {
        let matching = |is_named: &dyn Fn(&OrderId) -> bool| -> Vec<OrderDecision> {
            let journal = self.journal.lock();
            journal.decisions().filter(|decision| is_named(&decision.order)).take(MAX_DECISIONS).cloned().collect()
        };
        if name.is_empty() {
            return Ok(matching(&|_| true));
        }
        let decisions = if let Ok(dseq) = name.trim().parse::<u64>() {
            matching(&|order| order.dseq() == dseq)
        } else {
            let id: OrderId = name.parse().map_err(|error| Rejection::Invalid(format!("{error}, or only the dseq")))?;
            matching(&|order| *order == id)
        };
        if decisions.is_empty() {
            return Err(Rejection::NotFound(format!(
                "the order {} has not been judged since this daemon began to lead; only open orders are",
                name.trim()
            )));
        }
        Ok(decisions)
    }
}
