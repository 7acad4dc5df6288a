//! Lets a plan skip building a lease's objects, when an earlier plan has found them all in place.
//!
//! Most plans follow a change to the status of a pod or a workload. That changes no object, and building and comparing
//! them is nearly all of a plan's cost.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::{
    builder::object::ObjectKey,
    observed::{
        lease::Observed,
        running::{self, Target},
    },
    record::tenancy::LeaseRecord,
};

/// A plan's finding that no desired object needed a write. It is a few words in size, so one is kept for every lease.
#[derive(Debug, Clone)]
pub(crate) struct ObjectsInPlace {
    /// The [`digest`] for which the finding holds.
    pub(super) digest: u64,
    /// The objects that exist and are not desired, such as Jobs.
    undesired: Vec<ObjectKey>,
}

impl ObjectsInPlace {
    /// The finding of a plan that had this `digest`, and desired the `kept` objects.
    pub(super) fn new(digest: u64, observed: &Observed, kept: &HashSet<ObjectKey>) -> Self {
        Self { digest, undesired: observed.objects.keys().filter(|key| !kept.contains(key)).cloned().collect() }
    }

    /// The objects that must not be pruned.
    pub(super) fn kept(&self, observed: &Observed) -> HashSet<ObjectKey> {
        observed.objects.keys().filter(|key| !self.undesired.contains(key)).cloned().collect()
    }
}

/// A digest of all of a lease that its desired objects are built from, and of the live objects that they are compared
/// with. It leaves out canaries, adopted objects and pods, so it must not be used while any of them shapes an object.
pub(super) fn digest(observed: &Observed, record: &LeaseRecord, target: &Target<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&record.uid, record.generation, &target.choice).hash(&mut hasher);
    running::surge_allowance(observed, &record.spec).is_some().hash(&mut hasher);
    (&record.status.domains, &observed.domain_findings).hash(&mut hasher);
    for (key, live) in &observed.objects {
        (key, &live.uid, live.deleting, &live.body, &live.addresses).hash(&mut hasher);
    }
    hasher.finish()
}
