//! The `Market` record, and what the leader knows of the market.

use std::sync::{Arc, MutexGuard, PoisonError};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Daemon;
use crate::{
    base::rejection::Rejection,
    cluster::source::Source,
    lease::OrderId,
    market::{
        command::MarketCommand,
        report::{Decision, Journal, Report},
    },
    record::{format::FORMAT, market::MarketSpec, versioned::Versioned},
    settings::value::Bidding,
};

const MAX_DECISIONS: usize = 1000;

/// Travels between replicas as JSON, as does its answer.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MarketQuery {
    /// After the command, if there is one.
    Status(Option<MarketCommand>),
    /// An order's id, or a dseq. Empty for the latest orders.
    Explain(String),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MarketAnswer {
    pub report: Report,
    pub book: MarketSpec,
    pub decisions: Vec<Decision>,
}

impl Daemon {
    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The default if there is none.
    pub fn market(&self) -> Result<Arc<Versioned<MarketSpec>>, Rejection> {
        let stored = self.cluster.index.market().transpose();
        Ok(stored
            .map_err(|cause| Rejection::Conflict(format!("the Market record is not used, as {cause}")))?
            .unwrap_or_default())
    }

    pub async fn edit_market<T>(&self, change: impl FnOnce(&mut MarketSpec) -> T) -> Result<T, Rejection> {
        let _turn = self.market_writes.lock().await;
        let old = self.market()?;
        let mut new = old.spec.clone();
        let result = change(&mut new);
        if new != old.spec {
            new.format = FORMAT;
            let stored = self
                .cluster
                .store_singleton(Source::Markets, crate::record::market::MARKET_NAME, &old.resource_version, &new)
                .await;
            stored.map_err(|error| self.write_failure(&error))?;
        }
        Ok(result)
    }

    pub(super) async fn answer_about_market(&self, question: MarketQuery) -> Result<MarketAnswer, Rejection> {
        let name = match (question, self.environment().settings.market.bidding) {
            (_, Bidding::Off) => {
                return Err(Rejection::Conflict(
                    "bidding is off; start the daemon with `--bidding dry-run` or `--bidding on`".into(),
                ));
            }
            (MarketQuery::Status(Some(MarketCommand::Withdraw | MarketCommand::Close(_))), Bidding::DryRun) => {
                return Err(Rejection::Conflict("a dry run sends nothing to the chain".into()));
            }
            (MarketQuery::Status(command), _) => {
                let book = self.edit_market(|book| {
                    if let Some(command) = command {
                        book.obey(command, Timestamp::now());
                    }
                    book.clone()
                });
                return Ok(MarketAnswer {
                    book: book.await?,
                    report: self.journal().report.clone(),
                    ..MarketAnswer::default()
                });
            }
            (MarketQuery::Explain(name), _) => name,
        };
        let dseq = name.trim().parse::<u64>().ok();
        let order = (dseq.is_none() && !name.is_empty()).then(|| name.parse::<OrderId>()).transpose();
        let order = order.map_err(|error| Rejection::Invalid(format!("{error}, or only the dseq")))?;
        let is_asked = |it: &&Decision| {
            dseq.is_none_or(|dseq| dseq == it.order.dseq()) && order.as_ref().is_none_or(|order| *order == it.order)
        };
        let decisions: Vec<_> = self.journal().decisions().filter(is_asked).take(MAX_DECISIONS).cloned().collect();
        if decisions.is_empty() && !name.is_empty() {
            return Err(Rejection::NotFound(format!(
                "the order {} has not been judged since this daemon began to lead; only open orders are",
                name.trim()
            )));
        }
        Ok(MarketAnswer { decisions, ..MarketAnswer::default() })
    }
}
