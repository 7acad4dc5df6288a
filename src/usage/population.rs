//! Counts the workloads of a history by how large they are and how much of that they use.
//!
//! Workloads are busy at the same times, such as in the evening. To keep that, moments are sorted into *strata* by how
//! busy all workloads were together, and each stratum is counted apart.

use std::collections::BTreeMap;

use crate::{
    record::usage::PARTS_PER_LIMIT,
    resources::amounts::{bounded, round_down, to_float},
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
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SizeClass(usize);

impl SizeClass {
    pub fn of(limit: i64) -> Self {
        Self(round_down(to_float(limit).log2() * CLASSES_PER_DOUBLING).try_into().unwrap_or(0))
    }

    /// The entry for this class in a list that has one for each, which grows as needed.
    fn entry_in<T: Default>(self, list: &mut Vec<T>) -> Option<&mut T> {
        if list.len() <= self.0 {
            list.resize_with(self.0 + 1, T::default);
        }
        list.get_mut(self.0)
    }
}

/// One workload, or several that go together, at one moment.
pub(super) struct Draw {
    pub class: SizeClass,
    pub limit: i64,
    /// The parts of its limit that it used.
    pub parts: u8,
    /// How much it counts, up to 1.
    pub weight: f64,
}

/// The workloads at the moments that were about equally busy.
#[derive(Default)]
pub(super) struct Stratum {
    /// How long those moments lasted in all.
    pub seconds: f64,
    /// The number of leases at each moment, times its seconds.
    pub lease_seconds: f64,
    /// A histogram for each size class that has workloads, the smallest first.
    pub by_size: Vec<Option<Box<UseHistogram>>>,
}

/// The workloads of a stretch of history, for one resource.
#[derive(Default)]
pub(super) struct Population {
    pub strata: BTreeMap<i64, Stratum>,
    /// The largest limit in each size class, which stands for all of them.
    pub sizes: Vec<i64>,
}

impl Population {
    /// Counts one moment, at which this many `leases` used this `share` of their limits.
    pub fn add(&mut self, draws: &[Draw], leases: usize, share: f64, seconds: f64) {
        let stratum = self.strata.entry(round_down(share.max(IDLE_SHARE).log(STRATUM_RATIO))).or_default();
        stratum.seconds += seconds;
        stratum.lease_seconds += to_float(bounded(leases)) * seconds;
        for draw in draws {
            if let Some(size) = draw.class.entry_in(&mut self.sizes) {
                *size = draw.limit.max(*size);
            }
            if let Some(histogram) = draw.class.entry_in(&mut stratum.by_size)
                && let Some(leased) =
                    histogram.get_or_insert_with(|| Box::new([0.0; _])).get_mut(usize::from(draw.parts))
            {
                *leased += to_float(draw.limit) * draw.weight * seconds;
            }
        }
    }

    /// The size and the histogram of each class in `stratum`, the smallest first.
    pub fn classes<'a>(&'a self, stratum: &'a Stratum) -> impl Iterator<Item = (f64, &'a UseHistogram)> {
        self.sizes
            .iter()
            .zip(&stratum.by_size)
            .filter_map(|(size, histogram)| Some((to_float(*size), histogram.as_deref()?)))
    }

    /// The share of all that was leased that is in workloads larger than `size`.
    pub fn share_larger_than(&self, size: f64) -> f64 {
        let mut larger = 0.0;
        let mut all = 0.0;
        for (class_size, histogram) in self.strata.values().flat_map(|stratum| self.classes(stratum)) {
            let leased: f64 = histogram.iter().sum();
            all += leased;
            larger += if class_size > size { leased } else { 0.0 };
        }
        if all > 0.0 { larger / all } else { 0.0 }
    }
}
