//! Each pod's latest measurements, which its tenant may read.

use std::collections::HashMap;

use jiff::Timestamp;

use super::sample::Sample;
use crate::{observed::lease::Leases, resources::amounts::Resource};

/// How many measurements are kept of each pod. With the default interval they cover a quarter of an hour.
const MAX_MEASUREMENTS: usize = 15;

/// What one pod used at one time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Measurement {
    /// The time, in Unix seconds.
    pub second: i64,
    pub millicores: i64,
    pub memory_bytes: i64,
}

/// The latest measurements of each pod that exists, by its uid.
#[derive(Debug, Default)]
pub(crate) struct RecentUse(HashMap<String, Box<[Measurement]>>);

impl RecentUse {
    /// These measurements with those of `sample` added, and without the pods that are gone.
    #[must_use]
    pub fn with(&self, sample: &Sample, leases: &Leases, at: Timestamp) -> Self {
        let mut pods = HashMap::new();
        for (namespace, observed) in leases {
            for pod in observed.pods.values() {
                let new = sample.used_by(namespace, pod).map(|used| Measurement {
                    second: at.as_second(),
                    millicores: used.get(Resource::Cpu),
                    memory_bytes: used.get(Resource::Memory),
                });
                let old = self.of(&pod.uid);
                let forgotten = (old.len() + usize::from(new.is_some())).saturating_sub(MAX_MEASUREMENTS);
                let kept: Box<[Measurement]> = old.iter().copied().skip(forgotten).chain(new).collect();
                if !kept.is_empty() {
                    pods.insert(pod.uid.clone(), kept);
                }
            }
        }
        Self(pods)
    }

    /// The measurements of the pod with this uid, oldest first.
    pub fn of(&self, uid: &str) -> &[Measurement] {
        self.0.get(uid).map_or(&[], |measurements| measurements)
    }
}
