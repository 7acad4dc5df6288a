//! The highest commit levels that a history of use allows at a stated risk.

use std::{borrow::Borrow, time::Duration};

use humantime::format_duration;
use jiff::Timestamp;

use super::{
    evidence::{Coverage, Evidence, ResourceEvidence},
    resource::Measured,
    risk::{NodeRoom, RiskModel},
    timeline::{self, Moment},
};
use crate::{
    capacity::ledger::Ledger,
    record::{autopilot::Risks, tuning::Levels, usage::UsageBlock},
    resources::amounts::{Amounts, Resource, bounded, nearest, to_float},
    settings::commit::{CommitLevel, CommitLevels, Risk},
};

/// The highest level that is advised. Past it, the rounding of the history would count for more than the allowance for
/// growth.
const MAX_ADVISED_LEVEL: f64 = 20.0;
/// The difference between one level that can be advised and the next.
const LEVEL_STEP: f64 = 0.05;
/// The share of all that is leased that may be too large for the nodes. With more, the history is not about them.
const MAX_OVERSIZED_SHARE: f64 = 0.5;
/// How exactly the highest level is searched for, before it is rounded.
const SEARCH_PRECISION: f64 = 0.0005;
/// The levels that a table of the trade-off has beside the advised one, as multiples of it.
const COMPARED_MULTIPLES: [f64; 5] = [0.5, 0.75, 1.1, 1.25, 1.5];
/// How many intervals a history may have ended ago and still speak for today.
const MAX_MISSED_INTERVALS: i64 = 24;

/// A node that leases can be on.
#[derive(Debug, Clone)]
pub(crate) struct NodeSize {
    /// The name under which the history may have it, if it is a real node.
    pub name: Option<String>,
    /// All that the machine has.
    pub capacity: Amounts,
    /// What leases' pods may request of it.
    pub for_sale: Amounts,
}

impl NodeSize {
    /// The nodes that are for sale or have leases' pods.
    pub fn all_in(ledger: &Ledger) -> Vec<Self> {
        let mut sizes = Vec::new();
        for node in ledger.nodes() {
            let load = ledger.load_of(&node.name);
            if node.obstacle.is_none() || load.requested.get(Resource::Pods) > 0 {
                let for_sale = (node.allocatable - load.others).at_least(Amounts::default());
                sizes.push(Self { name: Some(node.name.clone()), capacity: node.capacity, for_sale });
            }
        }
        sizes
    }
}

/// What advice is wanted for.
#[derive(Clone)]
pub(crate) struct Question {
    pub nodes: Vec<NodeSize>,
    pub risks: Risks,
    /// The levels in effect.
    pub levels: CommitLevels,
    /// How much history is needed for a rise.
    pub min_history: Duration,
    /// The present, if the history should reach up to it. A file's need not.
    pub now: Option<Timestamp>,
}

/// Why a history is no ground for a higher level.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Shortage {
    #[error("there is no usage history yet")]
    Empty,
    #[error("a rise needs {} of history, and there is {}", format_duration(*.needed), format_duration(*.measured))]
    Short { measured: Duration, needed: Duration },
    #[error("nothing has been measured since {since}")]
    Stale { since: Timestamp },
    #[error("no node takes leases")]
    NoNodes,
    #[error("most workloads are larger than the nodes; check the nodes' size and the history's units")]
    Oversized,
}

/// What one level would bring.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct TradeOff {
    pub level: CommitLevel,
    pub risk: f64,
    /// How much more tenants could lease than at the level in effect. It is negative for a lower level.
    pub extra_room: i64,
}

/// A node that the risk is worked out for, which stands for all of its size.
pub(crate) struct JudgedNode {
    pub name: Option<String>,
    pub room: NodeRoom,
}

/// The advice for one resource.
pub(crate) struct ResourceAdvice {
    pub resource: Measured,
    /// The advised level.
    pub level: CommitLevel,
    pub in_effect: CommitLevel,
    pub accepted_risk: Risk,
    /// Why no rise is advised, if the history is too thin for one.
    pub shortage: Option<Shortage>,
    /// What leases' pods may request on all nodes together.
    pub for_sale: i64,
    /// The use of all workloads together, the oldest first.
    pub timeline: Vec<Moment>,
    /// The latest moment of the history.
    pub latest: Option<Moment>,
    /// The share of all that is leased that is in workloads too large for any of the nodes.
    pub oversized_share: f64,
    nodes: Vec<JudgedNode>,
    /// A model of the whole history, and one of its last day.
    models: [RiskModel; 2],
}

/// The advised levels, and what they rest on.
pub(crate) struct Advice {
    pub coverage: Coverage,
    /// How many nodes it is for.
    pub nodes: usize,
    pub cpu: ResourceAdvice,
    pub memory: ResourceAdvice,
}

impl Advice {
    /// Answers `question` from the blocks of a history, which come the newest first.
    pub fn of(blocks: impl Iterator<Item = impl Borrow<UsageBlock>>, question: &Question) -> Self {
        Self::from_evidence(Evidence::gather(blocks), question)
    }

    pub fn from_evidence(Evidence { coverage, cpu, memory }: Evidence, question: &Question) -> Self {
        Self {
            cpu: ResourceAdvice::new(Measured::Cpu, cpu, &coverage, question),
            memory: ResourceAdvice::new(Measured::Memory, memory, &coverage, question),
            coverage,
            nodes: question.nodes.len(),
        }
    }

    pub fn on(&self, resource: Measured) -> &ResourceAdvice {
        resource.pick(&self.cpu, &self.memory)
    }

    /// The levels that rest on enough history, and that were advised for these `risks`.
    pub fn dependable_levels(&self, risks: &Risks) -> Levels {
        let [cpu, memory] = Measured::ALL.map(|resource| {
            let advice = self.on(resource);
            (advice.shortage.is_none() && advice.accepted_risk == resource.risk(risks)).then_some(advice.level)
        });
        Levels { cpu, memory, ..Levels::default() }
    }
}

impl ResourceAdvice {
    fn new(resource: Measured, evidence: ResourceEvidence, coverage: &Coverage, question: &Question) -> Self {
        let nodes = node_rooms(resource, &question.nodes, &evidence);
        let in_effect = resource.level(&question.levels);
        let rooms: Vec<NodeRoom> = nodes.iter().map(|node| node.room).collect();
        let largest_node = rooms.iter().map(|room| room.for_sale).fold(0.0, f64::max);
        let oversized_share = evidence.all.share_larger_than(largest_node * f64::from(in_effect));
        let mut advice = Self {
            resource,
            level: in_effect,
            in_effect,
            accepted_risk: resource.risk(&question.risks),
            shortage: shortage(&evidence, &nodes, oversized_share, coverage, question),
            oversized_share,
            for_sale: question.nodes.iter().map(|node| node.for_sale).sum::<Amounts>().get(resource.resource()),
            latest: evidence.moments.iter().copied().max_by_key(|moment| moment.time),
            models: [&evidence.all, &evidence.last_day].map(|population| RiskModel::new(population, &rooms)),
            timeline: timeline::peaks(evidence.moments),
            nodes,
        };
        let highest = advice.highest_level();
        advice.level = if advice.shortage.is_some() { highest.min(in_effect) } else { highest };
        advice
    }

    /// The share of the time for which the worst-off node would want more than it has, if sold out at `level`.
    ///
    /// The last day counts by itself too, so that use which has just risen is not averaged away by two quiet weeks.
    pub fn risk_at(&self, level: CommitLevel) -> f64 {
        self.nodes.iter().map(|node| self.risk_on(node.room, level.into())).fold(0.0, f64::max)
    }

    fn risk_on(&self, node: NodeRoom, level: f64) -> f64 {
        self.models.iter().map(|model| model.risk(node, level)).fold(0.0, f64::max)
    }

    /// The node that runs short first as the level rises past the advised one.
    pub fn deciding_node(&self) -> Option<&JudgedNode> {
        let risk = |node: &JudgedNode| self.risk_on(node.room, f64::from(self.level) + LEVEL_STEP);
        let too_risky =
            self.nodes.iter().map(|node| (risk(node), node)).filter(|(risk, _)| *risk > self.accepted_risk.into());
        too_risky.max_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, node)| node)
    }

    /// Whether there is anything to work out a risk from.
    pub fn has_evidence(&self) -> bool {
        self.latest.is_some() && !self.nodes.is_empty()
    }

    /// The highest level that is within the accepted risk on every node.
    fn highest_level(&self) -> CommitLevel {
        let accepted = f64::from(self.accepted_risk);
        let mut highest = MAX_ADVISED_LEVEL;
        for node in &self.nodes {
            if self.risk_on(node.room, highest) <= accepted {
                continue;
            }
            let mut safe = 1.0;
            while highest - safe > SEARCH_PRECISION {
                let middle = f64::midpoint(safe, highest);
                if self.risk_on(node.room, middle) <= accepted {
                    safe = middle;
                } else {
                    highest = middle;
                }
            }
            highest = safe;
        }
        CommitLevel::rounded_down(highest)
    }

    /// The level in effect, the advised one and some around it, the lowest first. There are none with no evidence.
    pub fn trade_offs(&self) -> Vec<TradeOff> {
        if !self.has_evidence() {
            return Vec::new();
        }
        let around = COMPARED_MULTIPLES.map(|multiple| CommitLevel::rounded_down(f64::from(self.level) * multiple));
        let mut levels = [&around[..], &[self.in_effect, self.level]].concat();
        levels.sort_by(|a, b| f64::from(*a).total_cmp(&f64::from(*b)));
        levels.dedup();
        let trade_off = |level: CommitLevel| TradeOff {
            level,
            risk: self.risk_at(level),
            extra_room: nearest(to_float(self.for_sale) * (f64::from(level) - f64::from(self.in_effect))),
        };
        levels.into_iter().map(trade_off).collect()
    }
}

/// The distinct sizes of the nodes that have any of `resource` to sell, the smallest first.
fn node_rooms(measured: Measured, nodes: &[NodeSize], evidence: &ResourceEvidence) -> Vec<JudgedNode> {
    let resource = measured.resource();
    let mut rooms = Vec::new();
    for node in nodes.iter().filter(|node| node.for_sale.get(resource) > 0) {
        let for_sale = to_float(node.for_sale.get(resource));
        let share_of_others = node.name.as_ref().map_or(0.0, |name| evidence.share_of_others(name));
        let left_by_others = to_float(node.capacity.get(resource)) * (1.0 - share_of_others);
        let room = NodeRoom { for_sale, usable: for_sale.min(left_by_others) };
        rooms.push(JudgedNode { name: node.name.clone(), room });
    }
    rooms.sort_by(|a, b| a.room.usable.total_cmp(&b.room.usable));
    rooms.dedup_by_key(|node| node.room);
    rooms
}

fn shortage(
    evidence: &ResourceEvidence,
    nodes: &[JudgedNode],
    oversized_share: f64,
    coverage: &Coverage,
    question: &Question,
) -> Option<Shortage> {
    let Some(end) = coverage.end else { return Some(Shortage::Empty) };
    let max_silence = bounded(coverage.interval_seconds) * MAX_MISSED_INTERVALS;
    if evidence.moments.is_empty() {
        Some(Shortage::Empty)
    } else if evidence.measured < question.min_history {
        Some(Shortage::Short { measured: evidence.measured, needed: question.min_history })
    } else if question.now.is_some_and(|now| now.as_second() - end.as_second() > max_silence) {
        Some(Shortage::Stale { since: end })
    } else if nodes.is_empty() {
        Some(Shortage::NoNodes)
    } else if oversized_share > MAX_OVERSIZED_SHARE {
        Some(Shortage::Oversized)
    } else {
        None
    }
}
