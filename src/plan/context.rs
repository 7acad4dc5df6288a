//! What a plan depends on besides the lease itself.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use super::in_place::ObjectsInPlace;
use crate::{
    builder::object::ObjectKey,
    capacity::{shortfall::Shortfall, successors::Replacement},
    lease::LeaseNamespace,
    observed::unsynced::Unsynced,
    rollout::measurement::MeasurementResult,
    settings::Settings,
};

/// Answers the planner's questions about the nodes and about other leases.
pub(crate) trait RestOfCluster: Sync {
    /// What a new pod of `replacement` is known to lack; see [`Replacement::shortfall`].
    fn shortfall_of(&self, replacement: &Replacement<'_>, now: Timestamp) -> Option<Shortfall>;

    /// The address that the oldest Service with this sharing key has, in any lease.
    fn shared_address(&self, sharing_key: &str) -> Option<String>;
}

/// A cluster of which nothing is known but the lease itself.
struct UnknownCluster;

impl RestOfCluster for UnknownCluster {
    fn shortfall_of(&self, _: &Replacement<'_>, _: Timestamp) -> Option<Shortfall> {
        None
    }

    fn shared_address(&self, _: &str) -> Option<String> {
        None
    }
}

/// What a plan depends on besides the lease itself.
#[derive(Clone)]
pub(crate) struct PlanContext<'a> {
    pub settings: &'a Settings,
    /// The `type` and `data` of the operator's pull secret.
    pub pull_secret: Option<&'a Value>,
    /// Gives the namespace of the lease that holds a hostname or a leased-IP port.
    pub claim_holder: &'a (dyn Fn(&ObjectKey) -> Option<LeaseNamespace> + Sync),
    pub cluster: &'a dyn RestOfCluster,
    pub now: Timestamp,
    /// The earliest time that a timeout may count from: since when we have seen and reached the cluster without a break.
    pub timeouts_start_at: Timestamp,
    /// When the rollout last got further: the latest [`progressed_at`](super::result::Plan::progressed_at) of its
    /// plans, or when events last showed a pod pulling its image.
    pub last_active: Option<Timestamp>,
    /// The last plan ended in an error.
    pub is_retry: bool,
    /// Another Service has taken one of the node ports that the lease remembers.
    pub node_ports_lost: bool,
    /// The results of the last plan's measurements, by id.
    pub measurement_results: HashMap<String, MeasurementResult>,
    /// What the last plan found, if that had the same `settings` and `pull_secret`.
    pub objects_in_place: Option<ObjectsInPlace>,
    pub unsynced: Unsynced,
}

impl<'a> PlanContext<'a> {
    /// The context of a plan that has no earlier plan to go by.
    pub fn at(
        now: Timestamp,
        settings: &'a Settings,
        pull_secret: Option<&'a Value>,
        holder: &'a (dyn Fn(&ObjectKey) -> Option<LeaseNamespace> + Sync),
    ) -> Self {
        Self {
            settings,
            pull_secret,
            claim_holder: holder,
            cluster: &UnknownCluster,
            now,
            timeouts_start_at: now,
            last_active: None,
            is_retry: false,
            node_ports_lost: false,
            measurement_results: HashMap::new(),
            objects_in_place: None,
            unsynced: Unsynced::default(),
        }
    }
}
