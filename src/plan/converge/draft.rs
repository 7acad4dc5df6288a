//! A plan while it is being put together, and what its parts need to know of each other.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::mode::LeaseMode;
use crate::{
    builder::{
        Builder, Object,
        object::{Kind, ObjectKey},
    },
    manifest::service::ServiceName,
    observed::{lease::Observed, object::LiveObject, running::Target},
    plan::{
        apply::{self, Need},
        context::PlanContext,
        deadlines::Awaited,
        operation::{Action, Existing, OperationId},
        phase::ApplyPhase,
        result::Plan,
    },
    record::{status::NodePort, tenancy::LeaseRecord},
};

/// The operations that hold a revision back.
#[derive(Default)]
pub(super) struct Prerequisites {
    /// The writes of the lease's foundation. After these, a pod may start.
    pub isolated: Vec<OperationId>,
    /// The waits for nodes, and for the image pre-pulls and upgrade jobs that have not passed. Nothing else is written
    /// before them.
    pub pending_preflight: Vec<OperationId>,
    /// By service, the provision job that its workload waits for. Siblings start, as the job may need them.
    pub pending_provision: HashMap<ServiceName, OperationId>,
    /// By service, the wait for a node that holds back only its own workload. A way back has these.
    pub pending_node: HashMap<ServiceName, OperationId>,
}

impl Prerequisites {
    /// Whether no node, image pre-pull or upgrade job is left to wait for.
    pub fn has_passed_preflight(&self) -> bool {
        self.pending_preflight.is_empty()
    }

    /// Whether a pre-pull or a job keeps the workload of `service` from being written.
    pub fn holds_back(&self, service: &ServiceName) -> bool {
        !self.has_passed_preflight() || self.pending_provision.contains_key(service)
    }
}

/// A plan in the making, with all that it is made from.
pub(super) struct DraftPlan<'a> {
    pub observed: &'a Observed,
    pub record: &'a LeaseRecord,
    pub context: &'a PlanContext<'a>,
    pub target: &'a Target<'a>,
    /// The builder of the target's objects.
    pub builder: &'a Builder<'a>,
    pub mode: LeaseMode,
    /// The node ports that the lease has, or could get back.
    pub node_ports: Vec<NodePort>,

    pub plan: Plan,
    pub prerequisites: Prerequisites,
    /// For each object that the plan writes, the operation after which it is as wanted.
    pub writes: BTreeMap<ObjectKey, OperationId>,
    /// The objects that pruning must leave alone.
    pub kept: HashSet<ObjectKey>,
    /// The pods that the wanted revision is judged by.
    pub awaited: Vec<Awaited<'a>>,
}

impl DraftPlan<'_> {
    /// Adds what it takes to make `object` as wanted, and gives the last operation of that. `None` if it takes nothing.
    pub fn apply(&mut self, object: Object, after: &[OperationId]) -> Option<OperationId> {
        let key = object.key();
        let leaves_edits = self.leaves_edits_of(&object);
        let need = apply::need(object, self.observed, &self.node_ports);
        if leaves_edits && !matches!(need, Need::Nothing) {
            let (kind, name) = &key;
            let obstacle =
                || format!("an edit of {kind} {name} is not undone while the Go provider runs beside Leasehold");
            self.plan.obstacle.get_or_insert_with(obstacle);
            return None;
        }
        let write = need.add_to(&mut self.plan.graph, after)?;
        self.writes.insert(key, write);
        Some(write)
    }

    /// Whether `object` is left as others have made it since our last write.
    ///
    /// The Go provider rewrites every lease each time it starts, and undoing that would restart the pods each time too.
    /// Isolation is repaired all the same, and a service is started that is stopped, or whose edit has left it waiting
    /// for a pod on a lost node.
    fn leaves_edits_of(&self, object: &Object) -> bool {
        let is_settled = matches!(self.mode, LeaseMode::Steady | LeaseMode::RolledBack);
        if self.context.settings.go_pods.all().next().is_none() || !is_settled || object.kind == Kind::NetworkPolicy {
            return false;
        }
        let Some(live) = self.observed.objects.get(&object.key()) else { return false };
        let mut pods = live.service.iter().flat_map(|service| self.observed.pods_of(service));
        let is_stranded = pods.any(|pod| pod.is_stopping() && self.observed.is_on_lost_node(pod));
        let is_down = live.workload.as_ref().is_some_and(|workload| workload.wanted == 0 || is_stranded);
        apply::was_applied_from(live, object) && !is_down
    }

    /// Applies `objects`, which are in the order of their [`ApplyPhase`], each after what it depends on.
    pub fn apply_all(&mut self, objects: Vec<Object>) {
        // By service, the writes that its workload waits for.
        let mut before_pods: HashMap<ServiceName, Vec<OperationId>> = HashMap::new();
        for object in objects {
            let service = object.owning_service().unwrap_or_default();
            let phase = ApplyPhase::of(object.kind);

            let mut after = self.prerequisites_of(object.kind, &service);
            after.extend(object.claim.as_ref().and_then(|claim| self.writes.get(claim)));
            if phase == ApplyPhase::Workloads {
                after.extend(before_pods.get(&service).into_iter().flatten());
                after.extend(self.prerequisites.pending_provision.get(&service));
                after.extend(self.prerequisites.pending_node.get(&service));
            }

            if let Some(write) = self.apply(object, &after)
                && phase.comes_before_pods()
            {
                before_pods.entry(service).or_default().push(write);
            }
        }
    }

    /// Deletes an object that cannot wait for pruning, and keeps pruning from deleting it a second time.
    pub fn delete_before_pruning(&mut self, key: &ObjectKey, live: &LiveObject, after: &[OperationId]) {
        if !live.deleting {
            self.plan.graph.add(Action::delete(Existing::object(key, live)), after);
        }
        self.kept.insert(key.clone());
    }

    /// Which of the [`Prerequisites`] of the whole lease hold back the objects of `kind` that belong to `service`.
    fn prerequisites_of(&self, kind: Kind, service: &ServiceName) -> Vec<OperationId> {
        let Prerequisites { isolated, pending_preflight, .. } = &self.prerequisites;
        let has_canary = self.record.status.rollouts.contains_key(service);
        match ApplyPhase::of(kind) {
            // A budget must be able to widen while an update waits.
            _ if kind == Kind::PodDisruptionBudget => isolated.clone(),
            // They are not in the lease's namespace.
            ApplyPhase::AkashResources => pending_preflight.clone(),
            // Traffic must be able to leave a canary at any time.
            ApplyPhase::Services | ApplyPhase::Routes if has_canary => isolated.clone(),
            _ => [isolated.as_slice(), pending_preflight].concat(),
        }
    }

    /// Has the lease planned again at `time`, unless that is due sooner already.
    pub fn requeue_by(&mut self, time: Timestamp) {
        self.plan.requeue_at = Some(self.plan.requeue_at.map_or(time, |due| due.min(time)));
    }
}
