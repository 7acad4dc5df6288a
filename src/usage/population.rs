//! Counts the workloads of a history by how large they are and how much of that they use.
//!
//! Workloads are busy at the same times, such as in the evening. To keep that, moments are sorted into *strata* by how
//! busy all workloads were together, and each stratum is counted apart.

use std::collections::BTreeMap;

use crate::{
    record::usage::PARTS_PER_LIMIT,
    resources::amounts::{round_down, to_float},
};

/// The factor between the overall use of one stratum and of the next.
const STRATUM_RATIO: f64 = 1.02;
/// The overall use below which all moments are in one stratum.
const IDLE_SHARE: f64 = 0.002;
/// How many size classes there are between a size and its double.
const CLASSES_PER_DOUBLING: f64 = 3.0;

/// The amount that was leased by the workloads that used each number of parts of their limit.
pub(super) type UseHistogram = [f64; PARTS_PER_LIMIT as usize + 1];

/// A range of limits, which is numbered by their logarithm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SizeClass(i64);

impl SizeClass {
    pub fn of(limit: i64) -> Self {
        Self(round_down(to_float(limit).log2() * CLASSES_PER_DOUBLING))
    }
}

/// The workloads at the moments that were about equally busy.
#[derive(Default)]
pub(super) struct Stratum {
    /// How long those moments lasted in all.
    pub seconds: f64,
    /// The number of workloads at each moment, times its seconds.
    pub workload_seconds: f64,
    pub by_size: BTreeMap<SizeClass, Box<UseHistogram>>,
}

impl Stratum {
    /// Counts workloads of one `class` at one moment, each given as its limit and the parts of it that it used.
    pub fn add(&mut self, class: SizeClass, workloads: &[(i64, u8)], seconds: f64) {
        let histogram = self.by_size.entry(class).or_insert_with(|| Box::new([0.0; _]));
        for (limit, parts) in workloads {
            if let Some(leased) = histogram.get_mut(usize::from(*parts)) {
                *leased += to_float(*limit) * seconds;
            }
            self.workload_seconds += seconds;
        }
    }
}

/// The workloads of a stretch of history, for one resource.
#[derive(Default)]
pub(super) struct Population {
    pub strata: BTreeMap<i64, Stratum>,
    /// The largest limit in each class, which stands for all of them.
    pub sizes: BTreeMap<SizeClass, i64>,
}

impl Population {
    /// Counts one moment. `by_size` has the limit and the used parts of each workload, and `share` their overall use.
    pub fn add(&mut self, by_size: &[(SizeClass, Vec<(i64, u8)>)], share: f64, seconds: f64) {
        let stratum = self.strata.entry(round_down(share.max(IDLE_SHARE).log(STRATUM_RATIO))).or_default();
        stratum.seconds += seconds;
        for (class, workloads) in by_size {
            let Some(largest) = workloads.iter().map(|(limit, _)| *limit).max() else { continue };
            stratum.add(*class, workloads, seconds);
            let size = self.sizes.entry(*class).or_default();
            *size = largest.max(*size);
        }
    }
}
