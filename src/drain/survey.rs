//! Says of each lease's pod on a node whether it can be evicted now, and if not, why.

use std::sync::Arc;

use jiff::Timestamp;

use super::impact::{self, Downtime};
use crate::{
    base::time::add_duration,
    builder::{labels::NODE_TOPOLOGY, object::Kind},
    capacity::{
        evacuation::{Evacuation, Evacuee},
        ledger::Ledger,
    },
    lease::{LeaseId, LeaseNamespace},
    manifest::service::ServiceName,
    observed::{lease::Observed, node::Node, pod::Pod},
    settings::Settings,
    status::nodes::remedy,
};

/// What keeps a pod on its node, if anything.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum MoveState {
    /// It may be evicted now.
    Movable,
    /// It will go by itself, or once this has passed.
    Waiting(String),
    Stopping,
    /// It stays until someone removes this cause.
    Blocked(String),
}

/// One lease's pod on the node.
pub(crate) struct PodMove {
    pub namespace: LeaseNamespace,
    pub lease: Option<LeaseId>,
    pub pod: Arc<Pod>,
    pub state: MoveState,
    pub ties: Vec<String>,
    pub downtime: Downtime,
}

/// How far a node's maintenance has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DrainState {
    /// It has none.
    InService,
    Scheduled,
    Draining,
    /// Only pods that cannot move are left.
    Blocked,
    Drained,
}

/// What a drain of one node has left to do.
pub(crate) struct Survey {
    pub state: DrainState,
    /// The leases' pods there, the hardest to place first.
    pub moves: Vec<PodMove>,
    /// The leases that have a volume on the node and no pod, such as suspended ones.
    pub idle_volumes: Vec<LeaseNamespace>,
}

/// What a survey is made from.
pub(crate) struct Surveyor<'a> {
    pub leases: &'a [(LeaseNamespace, Arc<Observed>)],
    pub ledger: &'a Ledger,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl Surveyor<'_> {
    /// Surveys `node`, whether or not it has a maintenance.
    pub fn survey(&self, node: &Node) -> Survey {
        let mut found = Vec::new();
        let mut idle_volumes = Vec::new();
        for (namespace, observed) in self.leases {
            let count_before = found.len();
            for pod in observed.pods.values().filter(|pod| pod.usage.node.as_ref() == Some(&node.name)) {
                found.push((namespace, &**observed, pod, Evacuee::of(pod, observed, self.ledger)));
            }
            let mut hosts =
                self.ledger.claims_of(namespace).values().filter_map(|topology| topology.get(NODE_TOPOLOGY));
            if found.len() == count_before && hosts.any(|host| Some(host) == node.labels.get(NODE_TOPOLOGY)) {
                idle_volumes.push(namespace.clone());
            }
        }
        found.sort_by_key(|(namespace, _, pod, evacuee)| {
            (evacuee.as_ref().map(Evacuee::difficulty), *namespace, &pod.name)
        });
        idle_volumes.sort();

        let mut evacuation = Evacuation::new(&node.name, self.ledger, self.settings, self.now);
        let moves = found.into_iter().map(|(namespace, observed, pod, evacuee)| {
            let state = self.state_of(pod, observed, node, evacuee.as_ref(), &mut evacuation);
            PodMove {
                namespace: namespace.clone(),
                lease: observed.id(),
                pod: pod.clone(),
                ties: evacuee.as_ref().map(|evacuee| impact::ties(pod, evacuee.shape())).unwrap_or_default(),
                downtime: self.downtime(pod, observed, &state),
                state,
            }
        });
        let moves: Vec<PodMove> = moves.collect();
        Survey { state: DrainState::of(node, &moves), moves, idle_volumes }
    }

    /// Judges one pod, and takes the room that it needs from `evacuation`.
    fn state_of(
        &self,
        pod: &Pod,
        observed: &Observed,
        node: &Node,
        evacuee: Option<&Evacuee>,
        evacuation: &mut Evacuation<'_>,
    ) -> MoveState {
        if node.lost_since.is_some() && (pod.deleting || pod.has_stable_name) {
            return MoveState::Blocked(format!("its node is not ready; {}", remedy(&node.name)));
        }
        if pod.is_overdue(self.now) {
            return MoveState::Blocked("it has not stopped; check the node's kubelet and device plugins".into());
        }
        if pod.deleting {
            return MoveState::Stopping;
        }
        if pod.is_prepull {
            return MoveState::Movable;
        }
        if pod.job.is_some() {
            return MoveState::Waiting("a job is not cut off, and ends by its deadline".into());
        }
        let Some((evacuee, service)) = evacuee.zip(pod.service.as_ref()) else {
            return MoveState::Blocked("its lease has no revision for it; `leasehold status` says why".into());
        };
        if impact::has_local_volume(evacuee.shape()) {
            return MoveState::Blocked("its volume is on this node".into());
        }
        // With admission off, an autoscaler adds a node once a pod is pending.
        if let Err(shortfall) = evacuation.place(evacuee)
            && self.settings.capacity.admission
        {
            return MoveState::Blocked(format!("it fits nowhere else: {}", shortfall.message));
        }
        self.turn_of(pod, service, observed, node)
    }

    /// Whether it is the pod's turn among its service's replicas, of which one moves at a time.
    fn turn_of(&self, pod: &Pod, service: &ServiceName, observed: &Observed, node: &Node) -> MoveState {
        let replicas = || observed.pods_of(service).filter(|other| other.role == pod.role && !other.has_ended);
        let is_on_its_way_out =
            |other: &Pod| other.deleting && !other.is_overdue(self.now) && !observed.is_on_lost_node(other);
        if replicas().any(is_on_its_way_out) {
            return MoveState::Waiting("another replica is stopping".into());
        }
        if !pod.ready {
            return MoveState::Movable;
        }
        let (wanted, available) = replica_counts(pod, observed);
        let ready = replicas().filter(|other| other.is_live() && other.ready).count();
        let is_whole = available >= wanted && ready >= wanted as usize;
        // A change of readiness does not restart the wait, or a replica that keeps flapping would hold up the drain.
        let began = node.maintenance().map_or(self.now, |maintenance| maintenance.at);
        let waits_since = replicas().map(|other| other.created).fold(began, Timestamp::max);
        let has_waited_enough = add_duration(waits_since, self.settings.policies.max_disruption_wait) <= self.now;
        let budget =
            observed.objects.get(&(Kind::PodDisruptionBudget, service.to_string())).and_then(|live| live.budget);
        let is_allowed = budget.is_none_or(|budget| budget.exhausted_since.is_none());
        // A budget that has been widened allows an eviction although a replica is down.
        let is_widened = budget.is_some_and(|budget| budget.max_unavailable > 1);
        if is_allowed && (is_whole || has_waited_enough || is_widened) {
            MoveState::Movable
        } else {
            MoveState::Waiting("another replica is not available yet".into())
        }
    }

    fn downtime(&self, pod: &Pod, observed: &Observed, state: &MoveState) -> Downtime {
        match (state, observed.origin_of(pod)) {
            (MoveState::Blocked(_), _) => Downtime::WithTheNode,
            (_, Some((service, _))) => Downtime::of(pod, service, replica_counts(pod, observed).0, self.settings),
            (_, None) => Downtime::None,
        }
    }
}

/// How many replicas the workload of `pod` wants, and how many of them are available.
fn replica_counts(pod: &Pod, observed: &Observed) -> (u32, u32) {
    let mut workloads = observed.of_kind(Kind::is_workload).map(|(_, live)| live);
    let own = workloads.find(|live| live.role == pod.role && live.owning_service() == pod.service.as_ref());
    own.and_then(|live| live.workload.as_ref()).map_or((0, 0), |workload| (workload.wanted, workload.available))
}

impl DrainState {
    fn of(node: &Node, moves: &[PodMove]) -> Self {
        match node.maintenance() {
            None => Self::InService,
            Some(maintenance) if !maintenance.has_started => Self::Scheduled,
            Some(_) if moves.is_empty() => Self::Drained,
            Some(_) if moves.iter().all(|found| matches!(found.state, MoveState::Blocked(_))) => Self::Blocked,
            Some(_) => Self::Draining,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::InService => "InService",
            Self::Scheduled => "Scheduled",
            Self::Draining => "Draining",
            Self::Blocked => "Blocked",
            Self::Drained => "Drained",
        }
    }
}

impl Survey {
    /// The pods of which one may be evicted now. The survey must be made again after that.
    pub fn movable(&self) -> impl Iterator<Item = &PodMove> {
        self.moves.iter().filter(|found| self.state == DrainState::Draining && found.state == MoveState::Movable)
    }
}
