//! The plan of a lease whose record may have come from a backup.
//!
//! The lease may have moved on since the backup was made, and nothing in the record can say so. So the record takes
//! effect only if its plan would leave the running services as they are. Until then the lease is *held*: it stays
//! isolated, and nothing else is written.

use super::{
    by_state,
    context::PlanContext,
    deadlines, foundation, jobs,
    operation::{Action, Existing, Graph, Subject, pod_template_id},
    result::Plan,
    suspension, unsynced,
};
use crate::{
    base::json::number_at,
    builder::{Object, object::Kind},
    manifest::service::ServiceName,
    observed::{lease::Observed, object::Workload, running},
    record::{
        checkpoint::{Provenance, RestorePoint},
        revision::Revision,
        tenancy::{DesiredState, LeaseRecord},
    },
};

/// The ordinary plan if the record agrees with what runs, and otherwise the plan that holds the lease.
pub(super) fn plan(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Plan {
    let point = match record.provenance {
        Provenance::Held(point) => point,
        _ => RestorePoint { generation: record.generation, revision: record.spec.revision },
    };
    let has_volumes = observed.all_revisions().flat_map(Revision::services).any(|(service, _)| service.is_stateful());
    if record.is_restored() && has_volumes && context.unsynced.kinds.contains(&Kind::StatefulSet) {
        let mut plan = Plan { fallback: record.status.fallback.clone(), held: Some(point), ..Plan::default() };
        foundation::keep(&mut plan.graph, observed, record, context);
        plan.graph.add(Action::AwaitWatch { resource: unsynced::plural(Kind::StatefulSet) }, &[]);
        return plan;
    }
    // In an empty cluster there is nothing to take back.
    if workloads(observed).next().is_none() {
        return by_state::plan(observed, record, context);
    }
    // The only commands that change a held record and make no revision are suspend, resume and close.
    let is_state_confirmed = record.generation > point.generation;
    let review = Review { observed, record, is_state_confirmed, compares: runs_a_service };

    let must_stop = record.spec.state == DesiredState::Suspended && !suspension::stop(observed).is_empty();
    let held = if is_state_confirmed && must_stop {
        Some(point)
    } else {
        match review.agreement(context) {
            Agreement::Agrees => None,
            Agreement::Unknown => Some(point),
            Agreement::Differs(difference) => return review.hold(point, &difference, context),
        }
    };
    Plan { held, ..by_state::plan(observed, record, context) }
}

/// How a lease's workloads differ from its record, if they do. No setting changes the answer.
pub(crate) fn workload_difference(observed: &Observed, context: &PlanContext<'_>) -> Option<String> {
    let record = observed.readable_record()?;
    workloads(observed).next()?;
    match (Review { observed, record, is_state_confirmed: false, compares: Kind::is_workload }).agreement(context) {
        Agreement::Differs(difference) => Some(difference),
        Agreement::Agrees | Agreement::Unknown => None,
    }
}

/// Whether a record agrees with what runs.
enum Agreement {
    Agrees,
    /// Its plan stops before it comes to the services: a revision is still to be restored or is about to fail, or a
    /// watch is broken.
    Unknown,
    /// It does not, and the text names the first difference.
    Differs(String),
}

/// The comparison of a restored record with what runs.
struct Review<'a> {
    observed: &'a Observed,
    record: &'a LeaseRecord,
    /// Whether the record's state was asked for after the restore.
    is_state_confirmed: bool,
    /// Whether the objects of a kind are compared.
    compares: fn(Kind) -> bool,
}

impl Review<'_> {
    fn agreement(&self, context: &PlanContext<'_>) -> Agreement {
        if self.record.spec.state == DesiredState::Closed {
            let is_closing = self.is_state_confirmed
                || !foundation::has_namespace(self.observed)
                || jobs::has_close_job(self.observed, self.record, context.settings);
            return if is_closing { Agreement::Agrees } else { Agreement::Differs("it says Closed".into()) };
        }
        if let Some(name) = self.workload_of_no_revision() {
            return Agreement::Differs(format!("none of its revisions has the pods of {name}"));
        }

        // With its fallback in place, the plan does not stop to store that first.
        let mut record = self.record.clone();
        record.status.fallback = running::fallback(self.observed, &record);
        let trial = by_state::plan(self.observed, &record, context);
        let change = trial.graph.actions().find_map(|action| self.change_made_by(action));
        let awaits_watch = trial.graph.actions().any(|action| matches!(action, Action::AwaitWatch { .. }));
        match change.or_else(|| self.service_awaiting_update().map(|name| format!("start to update {name}"))) {
            Some(change) => Agreement::Differs(format!("it would {change}")),
            None if trial.fault.is_some() || trial.obstacle.is_some() || awaits_watch => Agreement::Unknown,
            None => Agreement::Agrees,
        }
    }

    /// The name of a workload whose pod template is in none of the record's revisions, if they can all be read.
    fn workload_of_no_revision(&self) -> Option<&str> {
        let mut known = Vec::new();
        for entry in &self.record.spec.revisions {
            known.extend(self.observed.revision(entry.number)?.templates.values().map(|pinned| &pinned.id));
        }
        workloads(self.observed).find(|(_, workload)| !known.contains(&&workload.template)).map(|(name, _)| name)
    }

    /// A service for which the record has an update that no workload runs. That update may have failed since the backup,
    /// and if it goes through a canary, the first plans do not show it.
    fn service_awaiting_update(&self) -> Option<&ServiceName> {
        let LeaseRecord { spec, status, .. } = self.record;
        let is_updating = spec.state == DesiredState::Active
            && status.deployed.is_some_and(|deployed| deployed != spec.revision)
            && !self.record.has_failed();
        if !is_updating {
            return None;
        }
        let running: Vec<_> = workloads(self.observed).map(|(_, workload)| &workload.template).collect();
        let mut services = self.observed.revision(spec.revision)?.services();
        services.find(|(_, pinned)| !running.contains(&&pinned.id)).map(|(service, _)| &service.name)
    }

    /// What `action` would do to the running services, if anything.
    fn change_made_by(&self, action: &Action) -> Option<String> {
        let (kind, name) = action.subject();
        let is_compared = |target: &Existing| matches!(target.subject, Subject::Object(kind) if (self.compares)(kind));
        let has_canary = !self.record.status.rollouts.is_empty();
        let verb = match action {
            // A canary's analysis makes Jobs as it goes. Any other missing Job may have run since the backup, and a
            // migration must not run twice.
            Action::Create { object, .. } if object.kind == Kind::Job && has_canary => return None,
            // The planner deletes only Jobs that have ended, or those of a suspended lease.
            Action::Delete { target, .. } if target.subject == Subject::Object(Kind::Job) => return None,
            Action::Create { object, .. } if (self.compares)(object.kind) && !self.may_be_unfinished() => "create",
            Action::Update(object) if (self.compares)(object.kind) && self.is_change(object) => "change",
            Action::Patch { target, .. } if is_compared(target) && !self.is_resumed() => "scale",
            Action::Recreate { target, .. } if is_compared(target) => "replace",
            Action::Delete { target, .. } if is_compared(target) => "delete",
            _ => return None,
        };
        Some(format!("{verb} {kind} {name}"))
    }

    /// Whether this may be a first deploy that was cut short before it had a status, and so has objects left to make.
    fn may_be_unfinished(&self) -> bool {
        let Self { observed, record, .. } = *self;
        record.provenance == Provenance::Unknown
            && record.status.deployed.is_none()
            && deadlines::time_sent_if_restored(observed, record).is_none()
    }

    /// Whether applying `object` is a change that a tenant would notice. For a workload, only its pods count.
    fn is_change(&self, object: &Object) -> bool {
        let Some(workload) = self.observed.objects.get(&object.key()).and_then(|live| live.workload.as_ref()) else {
            return true;
        };
        let keeps_replicas = workload.wanted == number_at(&object.body, &["spec", "replicas"]);
        let is_started_again = workload.wanted == 0 && self.is_resumed();
        workload.template != pod_template_id(object) || !(keeps_replicas || is_started_again)
    }

    /// Whether an operator has asked, since the restore, for the lease to run.
    fn is_resumed(&self) -> bool {
        self.is_state_confirmed && self.record.spec.state == DesiredState::Active
    }

    /// The plan that keeps the lease isolated and otherwise as it is.
    fn hold(&self, point: RestorePoint, difference: &str, context: &PlanContext<'_>) -> Plan {
        let Self { observed, record, .. } = *self;
        let mut graph = Graph::default();
        let isolated = foundation::keep(&mut graph, observed, record, context);
        if self.is_resumed() {
            suspension::start_stopped(&mut graph, observed, record, &isolated, |_| true);
        }
        let obstacle = format!(
            "its record was restored from a backup and does not match what runs ({difference}), so the lease is left \
             as it is; deploy the manifest that should run, or send the `suspend`, `resume` or `close` that it missed"
        );
        let stored = &record.status.fallback;
        Plan {
            graph,
            // A first deploy's fallback is in no checkpoint.
            fallback: if stored.is_empty() { running::fallback(observed, record) } else { stored.clone() },
            ready: workloads(observed).all(|(_, workload)| workload.wanted > 0 && workload.is_ready()),
            obstacle: Some(obstacle),
            held: Some(point),
            ..Plan::default()
        }
    }
}

/// Whether objects of this kind run a service or its jobs, or bring traffic to it.
fn runs_a_service(kind: Kind) -> bool {
    kind.is_workload() || kind.is_route() || matches!(kind, Kind::Service | Kind::Job)
}

/// The workloads that the daemon manages for the lease, with their names.
fn workloads(observed: &Observed) -> impl Iterator<Item = (&str, &Workload)> {
    let managed = observed.of_kind(Kind::is_workload).filter(|(_, live)| live.is_ours || observed.is_adopted());
    managed
        .filter(|(_, live)| !live.deleting)
        .filter_map(|((_, name), live)| Some((name.as_str(), live.workload.as_ref()?)))
}
