//! What the operator is told about the market. It travels between replicas as JSON.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    lease::OrderId,
    manifest::money::{Coin, Coins},
};

const MAX_DECISIONS: usize = 20_000;

/// How the market stood after the latest round.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MarketReport {
    /// The height at which the orders were last listed.
    pub height: u64,
    pub open_orders: usize,
    pub leases: usize,
    /// What the open leases pay per block.
    pub income: Coins,
    /// What has been withdrawn from open leases, and from those that were seen to end.
    pub earned: Coins,
    /// The deposits of open bids and of leases.
    pub locked: Coins,
    pub balance: Coins,
    /// What went wrong in the last round, or holds a transaction back.
    pub problems: Vec<String>,
}

/// How far we have got with an order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BidOutcome {
    Declined,
    Priced,
    Bid,
    Won,
    Lost,
    Closed,
}

impl BidOutcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Declined => "Declined",
            Self::Priced => "Priced",
            Self::Bid => "Bid",
            Self::Won => "Won",
            Self::Lost => "Lost",
            Self::Closed => "Closed",
        }
    }
}

/// What was decided about an order or became of our bid on it, and why.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OrderDecision {
    pub order: OrderId,
    pub outcome: BidOutcome,
    pub reason: String,
    /// Whether `reason` may quote the price script's output, which can hold the operator's secrets.
    #[serde(default)]
    pub quotes_script: bool,
    pub price: Option<Coin>,
    pub at: Timestamp,
}

impl OrderDecision {
    /// The decision as it is shown to a caller who may see no secret.
    #[must_use]
    pub fn without_secrets(mut self) -> Self {
        if self.quotes_script {
            self.reason = "the price script gives no price; a full credential shows why".into();
        }
        self
    }
}

/// The latest report, and the latest decision about each of the latest orders.
#[derive(Default)]
pub(crate) struct Journal {
    pub report: MarketReport,
    /// What the latest round of the provider's upkeep could not do.
    pub upkeep_problems: Vec<String>,
    decisions: BTreeMap<OrderId, OrderDecision>,
    /// The orders that have a decision, oldest first.
    arrivals: VecDeque<OrderId>,
}

impl Journal {
    /// Keeps a decision in place of the order's last one. Gives whether its outcome or its reason is new.
    pub fn note(&mut self, decision: &OrderDecision) -> bool {
        let old = self.decisions.insert(decision.order.clone(), decision.clone());
        if let Some(old) = old {
            return old.outcome != decision.outcome || old.reason != decision.reason;
        }
        self.arrivals.push_back(decision.order.clone());
        if self.arrivals.len() > MAX_DECISIONS
            && let Some(oldest) = self.arrivals.pop_front()
        {
            self.decisions.remove(&oldest);
        }
        true
    }

    /// The decisions, with the newest order first.
    pub fn decisions(&self) -> impl Iterator<Item = &OrderDecision> {
        self.arrivals.iter().rev().filter_map(|order| self.decisions.get(order))
    }
}
