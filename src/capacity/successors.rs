//! Whether the pods that replace a lease's running ones would find nodes.
//!
//! An update of the same size is never refused, but since the lease was admitted a node may have been cordoned, lost or
//! relabelled.

use jiff::Timestamp;

use super::{
    allocation::{Allocation, Batch, ScheduledPod},
    cluster_snapshot::ClusterSnapshot,
    fit::schedule_all,
    lease_allocation,
    ledger::Ledger,
    projection::{Outlook, ProjectedCluster, Requester},
    scheduler::hardest_first,
    shortfall::Shortfall,
    supply::Supply,
};
use crate::{
    lease::LeaseNamespace,
    manifest::service::Service,
    observed::{lease::Observed, pod::Pod},
    record::{template::PinnedTemplate, tenancy::TenancySpec},
    settings::Settings,
};

/// The services whose pods an update is about to replace, each with its new template.
pub(crate) struct Replacement<'a> {
    pub observed: &'a Observed,
    pub spec: &'a TenancySpec,
    pub services: &'a [(&'a Service, &'a PinnedTemplate)],
    /// All services of the update. One that keeps its template may still give up replicas.
    pub all_services: &'a [(&'a Service, &'a PinnedTemplate)],
}

impl Replacement<'_> {
    /// What a new pod would lack if the old ones stopped now. `None` if all have room, or if that cannot be known.
    pub fn shortfall(&self, ledger: &Ledger, settings: &Settings, now: Timestamp) -> Option<Shortfall> {
        // With admission off, an autoscaler adds a node once a pod is pending.
        if self.services.is_empty() || !settings.capacity.admission || ledger.unknown.contains(&Supply::Nodes) {
            return None;
        }
        let namespace = LeaseNamespace::of(&self.spec.lease);
        let wanted = self.what_needs_a_node(ledger, settings, &namespace);
        if wanted.pending.is_empty() {
            return None;
        }
        let order = self.spec.lease.order().to_string();
        let requester = Requester { namespace: Some(&namespace), order: Some(&order), allocation: Some(&wanted) };
        let cluster = ProjectedCluster::with_outlook(ledger, settings, now, requester, Outlook::Restart);
        let mut batches: Vec<&Batch> = wanted.pending.iter().collect();
        batches.sort_by_key(|batch| hardest_first(&batch.shape));
        schedule_all(cluster.projected, &batches).err()?.into_iter().next()
    }

    /// The new replicas that cannot simply take an old pod's place, with the old pods that make way for them.
    fn what_needs_a_node(&self, ledger: &Ledger, settings: &Settings, namespace: &LeaseNamespace) -> Allocation {
        let classes = ClusterSnapshot::new(ledger, settings, |_| false);
        let claims = ledger.claims_of(namespace);
        let mut wanted = Allocation::default();
        let mut leaving: Vec<&Pod> = Vec::new();
        for (service, pinned) in self.services {
            let mut shape = lease_allocation::shape(self.spec, service, pinned);
            if ledger.unknown.contains(&Supply::Storage) {
                shape = shape.with_volumes([].into_iter());
            }
            let leaves_its_place = |old: &&Pod| {
                let shape = lease_allocation::shape_with_own_volumes(service, &shape, &old.name, claims);
                let new = classes.pod_info(&shape);
                let node = old.usage.node.as_ref().and_then(|name| ledger.node(name));
                node.is_some_and(|node| node.obstacle.is_none() && new.matches_labels(node))
                    && old.usage.requests.covers(&new.requests)
            };
            let old_pods = self.observed.pods_of(&service.name).filter(|pod| pod.is_stable());
            let (mut in_place, mut making_way): (Vec<&Pod>, Vec<&Pod>) = old_pods.partition(leaves_its_place);
            making_way.extend(in_place.split_off(in_place.len().min(service.count as usize)));

            wanted.pending.extend(lease_allocation::pending_batches(service, service.count, shape, &in_place, claims));
            leaving.extend(making_way);
        }
        for (service, _) in self.all_services {
            if self.services.iter().all(|(replaced, _)| replaced.name != service.name) {
                let pods = self.observed.pods_of(&service.name).filter(|pod| pod.is_stable() && !pod.has_ended);
                leaving.extend(pods.filter(|pod| pod.usage.node.is_some()).skip(service.count as usize));
            }
        }
        // A canary's pods and those of a service that the update removes make way for their peers, though their room is not counted on.
        let stays = |pod: &&Pod| {
            let is_wanted = self.all_services.iter().any(|(service, _)| pod.service.as_ref() == Some(&service.name));
            is_wanted && pod.is_stable() && leaving.iter().all(|other| other.name != pod.name)
        };
        for batch in &mut wanted.pending {
            batch.keep_apart_from(self.observed.pods.values().map(AsRef::as_ref).filter(stays));
        }
        wanted.pods = leaving.into_iter().filter_map(room_of).collect();
        wanted
    }
}

/// The room that `pod` takes on its node, if it has one.
fn room_of(pod: &Pod) -> Option<ScheduledPod> {
    let node = pod.usage.node.clone()?;
    Some(ScheduledPod { node, requests: pod.usage.requests, limits: pod.usage.limits, replica_of: None })
}
