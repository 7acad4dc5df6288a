//! What the operator is told. It travels between replicas as JSON.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    lease::OrderId,
    manifest::money::{Coin, Coins},
};

const KEPT_DECISIONS: usize = 20_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub height: u64,
    pub open_orders: usize,
    pub leases: usize,
    /// Per block.
    pub income: Coins,
    pub earned: Coins,
    /// In open bids and in leases.
    pub locked: Coins,
    pub balance: Coins,
    /// What went wrong in the last round, or holds a transaction back.
    pub problems: Vec<String>,
}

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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub order: OrderId,
    pub outcome: BidOutcome,
    pub reason: String,
    pub price: Option<Coin>,
    pub at: Timestamp,
}

/// The latest report, and the latest decision about each of the latest orders.
#[derive(Default)]
pub(crate) struct Journal {
    pub report: Report,
    decisions: BTreeMap<OrderId, Decision>,
    arrivals: VecDeque<OrderId>,
}

impl Journal {
    /// False if it says nothing new.
    pub fn note(&mut self, decision: &Decision) -> bool {
        let old = self.decisions.insert(decision.order.clone(), decision.clone());
        self.arrivals.extend(old.is_none().then(|| decision.order.clone()));
        if self.arrivals.len() > KEPT_DECISIONS {
            self.arrivals.pop_front().and_then(|oldest| self.decisions.remove(&oldest));
        }
        old.is_none_or(|old| (old.outcome, &old.reason) != (decision.outcome, &decision.reason))
    }

    /// Newest first.
    pub fn decisions(&self) -> impl Iterator<Item = &Decision> {
        self.arrivals.iter().rev().filter_map(|order| self.decisions.get(order))
    }
}
