//! What must hold while nodes are cordoned, drained or lost, and what may be sold.

use super::{Checker, Invariant, InvariantResult, Scene, require, tenancy};
use crate::{
    builder::object::Kind,
    record::tenancy::LeaseRecord,
    simulator::{
        event::Extra,
        model::{Happening, pod::Pod},
    },
};

/// The CPU that a replica of an order requests at the highest commit level of any sequence.
const LEAST_ORDER_MILLICORES: i64 = 250;

impl Checker {
    pub fn note_node_event(&mut self) {
        self.has_node_news = true;
        self.note_disturbance();
    }

    /// Checks a step of the daemon's that takes a pod from its node.
    pub(super) fn check_node_happening(&mut self, happening: &Happening) -> InvariantResult {
        self.note_disturbance();
        match happening {
            Happening::PodForceDeleted(pod) => {
                let has_volume = matches!(pod.owner, Some((Kind::StatefulSet, _)));
                require(!has_volume && pod.deleted.is_some(), Invariant::VolumeHasOneWriter, || {
                    format!("pod {} was deleted by force, and may still run", pod.name)
                })
            }
            Happening::PodDrained(pod, Some(harm)) => {
                require(self.has_node_news || !pod.is_serving(), Invariant::DrainStopsNoPodInVain, || {
                    format!("pod {} was evicted although {harm}", pod.name)
                })
            }
            Happening::DoomedUpdate(cause) => {
                require(self.has_node_news, Invariant::UpdateStopsNoPodInVain, || cause.clone())
            }
            _ => Ok(()),
        }
    }

    /// Checks that a pod on a lost node holds up neither a Deployment nor the release of a closed lease's hostnames.
    pub(super) fn check_stuck_pods(&mut self, scene: &Scene<'_>) -> InvariantResult {
        self.has_node_news = false;
        let cluster = scene.cluster;
        if scene.is_daemon_hindered() || self.lost_revision.is_some() {
            return Ok(());
        }
        for namespace in self.owners.keys() {
            let is_being_deleted =
                cluster.get(Kind::Namespace, namespace, namespace).is_some() && !cluster.is_active(namespace);
            let mut claims = cluster.list(Kind::ProviderHost, namespace);
            let has_claim =
                claims.any(|(_, claim)| claim["metadata"]["labels"]["akash.network/namespace"] == namespace.as_str());
            let holds_host = has_claim || cluster.routed_hosts(namespace).next().is_some();
            require(!(is_being_deleted && holds_host), Invariant::CloseFreesHostsAtOnce, || {
                "a closed lease still has a route or a hostname".into()
            })?;

            let is_held = scene.index.lease(namespace).readable_record().is_none_or(LeaseRecord::is_restored);
            if tenancy(cluster, namespace)["spec"]["state"] != "Active" || is_held {
                continue;
            }
            for (name, deployment) in cluster.list(Kind::Deployment, namespace) {
                let is_own =
                    |pod: &&Pod| pod.owner.as_ref().is_some_and(|(_, uid)| deployment["metadata"]["uid"] == *uid);
                let has_pod = cluster.pods_in(namespace).filter(is_own).any(Pod::is_active);
                require(has_pod || deployment["spec"]["replicas"] == 0, Invariant::UpdateStopsNoPodInVain, || {
                    format!("{name} has no pod, and waits for one on a lost node to stop")
                })?;
            }
        }
        Ok(())
    }

    /// Checks the bidder's answer to an order. `is_current` is whether its index had caught up with the cluster.
    pub fn check_bid(&self, scene: &Scene<'_>, extra: Extra, would_bid: bool, is_current: bool) -> InvariantResult {
        let cluster = scene.cluster;
        let has_room = cluster.free_room(|_| true).iter().any(|(_, free)| *free >= LEAST_ORDER_MILLICORES);
        let is_known_to_be_full = cluster.has_several_nodes() && is_current && !self.has_node_news && !has_room;
        require(!would_bid || (extra == Extra::Nothing && !is_known_to_be_full), Invariant::OnlyTheKnownIsSold, || {
            format!("the bidder would bid on an order for a replica and: {extra:?}")
        })
    }
}
