//! Works out how often a sold-out node would want more than it has.
//!
//! A node is filled with workloads that are drawn at random from a [`Population`], until `sold` is leased. The chance
//! that they use more than `room` has a Chernoff bound. For any *tilt* θ > 0, let the *rate* λ be the number for which
//! `exp(θ·used − λ·limit)` averages 1 over all workloads. Then
//!
//! ```text
//! chance ≤ exp(−(θ·room − λ·sold))
//! ```
//!
//! and the best tilt is the one that makes this exponent largest. Unlike a bell curve, the bound holds for any mix of
//! sizes, for a node with three tenants, and where a few tenants use far more than the rest.
//!
//! The bound overstates the chance about tenfold. On a small node that leaves room for use to grow, and on a large one
//! hardly any. So the risk is the larger of the bound, and of a close estimate for use that has grown by [`GROWTH`].

use std::{f64::consts::PI, sync::OnceLock};

use super::population::{Population, Stratum, UseHistogram};
use crate::record::usage::PARTS_PER_LIMIT;

/// The factor by which tenants may use more than the history shows.
const GROWTH: f64 = 1.05;

/// The factor between one tilt that is tried and the next.
const TILT_RATIO: f64 = 1.2;
/// The smallest tilt, times the largest node's room.
const MIN_TILT: f64 = 0.2;
/// The largest tilt, times the smallest node's room. Steady use needs a large one.
const MAX_TILT: f64 = 4000.0;
/// The most tilts that are tried. It covers nodes that differ in size by a factor of 100,000.
const MAX_TILTS: usize = 120;
const MAX_NEWTON_STEPS: usize = 60;

/// A node's size for one resource.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct NodeRoom {
    /// What leases' pods may request.
    pub for_sale: f64,
    /// What they can really use, which is less if others use more than they request.
    pub usable: f64,
}

/// The workloads of one size class in one stratum.
struct ClassMoments {
    size: f64,
    /// How many there are, in any unit that is the same for the whole stratum.
    count: f64,
    /// For each tilt, the logarithm of the sum of `exp(θ·used)` over them.
    log_sums: Vec<f64>,
}

/// One stratum, made ready for questions.
struct StratumModel {
    /// The share of the time that is in it.
    weight: f64,
    /// Its size classes, the smallest first.
    classes: Vec<ClassMoments>,
    /// For each class, the rate at each tilt if no larger class is drawn. It is worked out when first needed.
    rates: Vec<OnceLock<Vec<f64>>>,
}

/// Answers how risky a level is on a node, for the workloads of one population.
pub(super) struct RiskModel {
    tilts: Vec<f64>,
    strata: Vec<StratumModel>,
}

impl RiskModel {
    /// Makes a model for questions about these `nodes`.
    pub fn new(population: &Population, nodes: &[NodeRoom]) -> Self {
        let largest = nodes.iter().map(|node| node.usable).fold(1.0, f64::max);
        let smallest = nodes.iter().map(|node| node.usable).fold(largest, f64::min).max(1.0);
        let tilts: Vec<f64> = std::iter::successors(Some(MIN_TILT / largest), |tilt| Some(tilt * TILT_RATIO))
            .take_while(|tilt| *tilt < MAX_TILT / smallest)
            .take(MAX_TILTS)
            .collect();
        // A moment counts by how many leases it shows, so that the days with the first few tenants weigh little.
        let lease_seconds: f64 = population.strata.values().map(|stratum| stratum.lease_seconds).sum();
        let model = |stratum: &Stratum| {
            let classes = class_moments(stratum, population, &tilts);
            let rates = classes.iter().map(|_| OnceLock::new()).collect();
            StratumModel { weight: stratum.lease_seconds / lease_seconds, classes, rates }
        };
        let strata = population.strata.values().map(model).collect();
        Self { tilts, strata }
    }

    /// The share of the time for which `node` would want more than it has, if it were sold out at `level`.
    pub fn risk(&self, node: NodeRoom, level: f64) -> f64 {
        let sold = node.for_sale * level;
        if sold <= node.usable {
            return 0.0;
        }
        let mut risk = 0.0;
        for stratum in &self.strata {
            // A higher level lets larger workloads onto the node. Taking the worst of all levels up to this one keeps
            // the risk from ever falling as the level rises.
            let fitting = |leased: f64| stratum.classes.partition_point(|class| class.size <= leased);
            let chances = (fitting(node.for_sale).saturating_sub(1)..fitting(sold))
                .map(|largest| self.chance(stratum.rates_up_to(largest, &self.tilts), sold, node.usable));
            risk += stratum.weight * chances.fold(0.0, f64::max);
        }
        risk.min(1.0)
    }

    /// The chance that workloads with these `rates`, which lease `sold`, use more than `room`.
    fn chance(&self, rates: &[f64], sold: f64, room: f64) -> f64 {
        let exponent =
            |room: f64| self.tilts.iter().zip(rates).map(|(tilt, rate)| tilt * room - rate * sold).fold(0.0, f64::max);
        let bound = (-exponent(room)).exp();
        bound.max(close_estimate(exponent(room / GROWTH)))
    }
}

/// The chance that goes with a Chernoff `exponent`: the normal distribution's tail beyond `sqrt(2·exponent)`.
fn close_estimate(exponent: f64) -> f64 {
    if exponent <= 0.0 {
        // The mean use alone is more than the room.
        return 1.0;
    }
    let deviations = (2.0 * exponent).sqrt();
    let density = (-exponent).exp() / (2.0 * PI).sqrt();
    2.0 * density / (deviations + (deviations.powi(2) + 8.0 / PI).sqrt())
}

impl StratumModel {
    /// The rate at each tilt, for the classes up to the one with this index.
    fn rates_up_to(&self, largest: usize, tilts: &[f64]) -> &[f64] {
        let Some((rates, classes)) = self.rates.get(largest).zip(self.classes.get(..=largest)) else { return &[] };
        rates.get_or_init(|| (0..tilts.len()).map(|tilt| solve_rate(classes, tilt)).collect())
    }
}

/// Finds the rate for the tilt with this index, by Newton's method. The function is convex, so that cannot overshoot.
fn solve_rate(classes: &[ClassMoments], tilt: usize) -> f64 {
    let log_count = classes.iter().map(|class| class.count).sum::<f64>().ln();
    let mut rate = 0.0;
    for _ in 0..MAX_NEWTON_STEPS {
        let log_term = |class: &ClassMoments| class.log_sums.get(tilt).unwrap_or(&0.0) - rate * class.size;
        // Every term is divided by the largest, so that none overflows.
        let largest = classes.iter().map(log_term).fold(f64::MIN, f64::max);
        let mut sum = 0.0;
        let mut sum_by_size = 0.0;
        for class in classes {
            let term = (log_term(class) - largest).exp();
            sum += term;
            sum_by_size += term * class.size;
        }
        let step = (largest + sum.ln() - log_count) * sum / sum_by_size;
        rate += step;
        if step <= rate * 1e-7 {
            break;
        }
    }
    rate
}

fn class_moments(stratum: &Stratum, population: &Population, tilts: &[f64]) -> Vec<ClassMoments> {
    // The next tenant may be a miner even if none was so far, and the fewer there were, the less they prove. This share
    // of flat-out workloads is added: half with one lease, 1% with ten, and next to nothing with a hundred.
    let leases = stratum.lease_seconds / stratum.seconds;
    let unseen_share = 1.0 / (1.0 + leases.powi(2));

    let mut classes = Vec::new();
    for (size, histogram) in population.classes(stratum) {
        let count = histogram.iter().sum::<f64>() / size;
        let mut counts: UseHistogram = histogram.map(|leased| leased / size * (1.0 - unseen_share));
        if let Some(flat_out) = counts.last_mut() {
            *flat_out += count * unseen_share;
        }
        let log_sums = tilts.iter().map(|tilt| log_sum(&counts, tilt * size)).collect();
        classes.push(ClassMoments { size, count, log_sums });
    }
    classes
}

/// The logarithm of the sum of `exp(exponent · used share)` over the workloads in `counts`.
fn log_sum(counts: &UseHistogram, exponent: f64) -> f64 {
    // Horner's rule, with each term divided by that of a flat-out workload so that none overflows.
    let factor_per_part = (-exponent / f64::from(PARTS_PER_LIMIT)).exp();
    exponent + counts.iter().fold(0.0, |sum, count| sum * factor_per_part + count).ln()
}
