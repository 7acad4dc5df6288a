//! Whether the replicas on one node fit on the others.

use jiff::Timestamp;

use super::{
    allocation::{Allocation, Batch},
    lease_allocation,
    ledger::Ledger,
    projection::{Outlook, ProjectedCluster, Requester},
    scheduler::hardest_first,
    shortfall::Shortfall,
};
use crate::{
    lease::LeaseNamespace,
    observed::{lease::Observed, pod::Pod},
    resources::shape::Shape,
    settings::Settings,
};

/// One replica that is to leave its node.
pub(crate) struct Evacuee(Batch);

impl Evacuee {
    /// What the successor of `pod` will need. `None` if the pod is no replica, or its revision is not known.
    pub fn of(pod: &Pod, observed: &Observed, ledger: &Ledger) -> Option<Self> {
        let spec = &observed.readable_record()?.spec;
        let (service, pinned) = observed.origin_of(pod)?;
        // A new pod starts with its template's requests, and is resized only once it exists.
        let mut shape = lease_allocation::shape(spec, service, pinned);
        shape.requests = shape.requests.at_least(pinned.shape(service).requests);
        let claims = ledger.claims_of(&LeaseNamespace::of(&spec.lease));
        let shape = lease_allocation::shape_with_own_volumes(service, &shape, &pod.name, claims);
        let mut batch = Batch { service: service.name.clone(), shape, count: 1 };
        batch.keep_apart_from(observed.pods.values().map(AsRef::as_ref));
        Some(Self(batch))
    }

    pub fn shape(&self) -> &Shape {
        &self.0.shape
    }

    /// A sort key that puts the replica that is hardest to place first.
    pub fn difficulty(&self) -> impl Ord + use<> {
        hardest_first(&self.0.shape)
    }
}

/// The other nodes, as they fill up with one node's replicas.
pub(crate) struct Evacuation<'a>(ProjectedCluster<'a>);

impl<'a> Evacuation<'a> {
    pub fn new(node: &str, ledger: &'a Ledger, settings: &'a Settings, now: Timestamp) -> Self {
        Self(ProjectedCluster::with_outlook(ledger, settings, now, Requester::default(), Outlook::Evacuation(node)))
    }

    /// Finds room for `evacuee` beside those that have been placed, by the rules of admission.
    pub fn place(&mut self, Evacuee(batch): &Evacuee) -> Result<(), Shortfall> {
        let wanted = Allocation { pending: vec![batch.clone()], ..Allocation::default() };
        if let Some(shortfall) = self.0.shortfalls(&wanted).into_iter().next() {
            return Err(shortfall);
        }
        self.0.add_pending(&batch.shape);
        Ok(())
    }
}
