//! Turns the workloads of a block into what the advice draws at random.
//!
//! A lease's replicas on one node rise and fall together, so they are one *placement*. Where nodes are not known, each
//! workload is a placement of its own.

use std::collections::BTreeMap;

use super::{
    population::{Draw, SizeClass},
    reading::{from_parts, lease_of, to_parts},
    resource::Measured,
};
use crate::{
    record::usage::{Series, UsageBlock, parts_at},
    resources::amounts::{bounded, to_float},
};

/// The share of all that is leased that one quiet lease may count for, however many leases there are.
const QUIET_LEASE_SHARE: f64 = 0.05;
/// How many times the average lease it may count for, if that is more.
const QUIET_LEASE_MULTIPLE: f64 = 2.0;

/// The series of one lease on one node.
struct Placement<'a> {
    /// The lease's number within the block.
    lease: usize,
    series: Vec<&'a Series>,
    /// The sum of its limits when all of it was measured.
    limit: i64,
    /// The class of that sum, which is worked out once.
    class: SizeClass,
}

/// What all workloads did in one slot.
#[derive(Default)]
pub(super) struct Slot {
    pub draws: Vec<Draw>,
    /// How many leases were measured.
    pub leases: usize,
    pub leased: f64,
    pub used: f64,
}

/// An amount that is leased, and how much of it is used.
#[derive(Clone, Copy, Default)]
struct LeaseTotal {
    leased: f64,
    used: f64,
}

/// The placements of one block, for one resource.
pub(super) struct Placements<'a> {
    resource: Measured,
    all: Vec<Placement<'a>>,
    leases: usize,
}

impl<'a> Placements<'a> {
    pub fn of(block: &'a UsageBlock, resource: Measured) -> Self {
        let mut by_lease = BTreeMap::<&str, BTreeMap<&str, Vec<&Series>>>::new();
        for series in block.workloads.iter().filter(|series| resource.limit(series) > 0) {
            let place = if series.node.is_empty() { &series.name } else { &series.node };
            by_lease.entry(lease_of(&series.name)).or_default().entry(place).or_default().push(series);
        }
        let leases = by_lease.len();
        let mut all = Vec::new();
        for (lease, by_node) in by_lease.into_values().enumerate() {
            for series in by_node.into_values() {
                let limit = series.iter().map(|series| resource.limit(series)).fold(0, i64::saturating_add);
                all.push(Placement { lease, series, limit, class: SizeClass::of(limit) });
            }
        }
        Self { resource, all, leases }
    }

    /// How many placements were measured in `slot`.
    pub fn count_at(&self, slot: usize) -> usize {
        let is_measured = |series: &&Series| parts_at(self.resource.used(series), slot).is_some();
        self.all.iter().filter(|placement| placement.series.iter().any(is_measured)).count()
    }

    pub fn at(&self, slot: usize) -> Slot {
        let mut result = Slot::default();
        let mut totals = vec![LeaseTotal::default(); self.leases];
        let mut lease_of_draw = Vec::with_capacity(self.all.len());
        result.draws.reserve(self.all.len());
        for placement in &self.all {
            let mut limit = 0_i64;
            let mut used = 0.0;
            for series in &placement.series {
                let Some(parts) = parts_at(self.resource.used(series), slot) else { continue };
                limit = limit.saturating_add(self.resource.limit(series));
                used += from_parts(parts, self.resource.limit(series));
            }
            let Some(total) = totals.get_mut(placement.lease) else { continue };
            if limit == 0 {
                continue;
            }
            let class = if limit == placement.limit { placement.class } else { SizeClass::of(limit) };
            result.draws.push(Draw { class, limit, parts: to_parts(used, to_float(limit)), weight: 1.0 });
            lease_of_draw.push(placement.lease);
            total.leased += to_float(limit);
            total.used += used;
            result.leased += to_float(limit);
            result.used += used;
        }
        result.leases = totals.iter().filter(|total| total.leased > 0.0).count();

        // One tenant could otherwise raise the advice by leasing much and using nothing, and then leave or wake up.
        let max_leased = result.leased * QUIET_LEASE_SHARE.max(QUIET_LEASE_MULTIPLE / to_float(bounded(result.leases)));
        for (draw, lease) in result.draws.iter_mut().zip(lease_of_draw) {
            let total = totals.get(lease).copied().unwrap_or_default();
            if total.leased > max_leased && total.used / total.leased < result.used / result.leased {
                draw.weight = max_leased / total.leased;
            }
        }
        result
    }
}
