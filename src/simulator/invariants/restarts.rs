//! A pod restarts only when its own service changed or an operator allowed restarts, and `plan` says so first.

use std::collections::{BTreeMap, BTreeSet};

use super::{Invariant, InvariantResult, require, tenancy, version_of};
use crate::{
    builder::object::Kind,
    intake::{
        change::RecordChange,
        preview::Preview,
        request::{LeaseCommand, LeaseRequest},
    },
    simulator::{
        event::Drift,
        model::{
            Cluster,
            pod::{self, Pod},
        },
        tenant_file::{DB, WEB, WEB_API},
    },
    tuning::command::TuningCommand,
};

const SERVICES: [&str; 3] = [WEB, WEB_API, DB];

/// What the checker remembers of the reasons to stop pods.
#[derive(Default)]
pub(super) struct Restarts {
    /// The services that have been given a reason to stop pods since their lease was last steady, by namespace.
    changing: BTreeMap<String, BTreeSet<String>>,
    /// The revision that each lease wanted when it was last steady, by namespace.
    steady_revisions: BTreeMap<String, u64>,
    /// Whether any `tune apply` has allowed restarts.
    has_operator_allowed: bool,
}

impl Restarts {
    pub fn note_command(&mut self, cluster: &Cluster, request: &LeaseRequest, change: &RecordChange) {
        let changing = self.changing.entry(request.lease.namespace()).or_default();
        for service in SERVICES {
            if may_stop_pods_of(service, cluster, request, change) {
                changing.insert(service.into());
            }
        }
    }

    pub fn note_tuning(&mut self, command: &TuningCommand) {
        self.has_operator_allowed |= matches!(command, TuningCommand::Apply { means, .. } if means.allow_restarts);
    }

    pub fn note_drift(&mut self, namespace: &str, drift: Drift, name: &str) {
        if matches!(
            drift,
            Drift::Delete(Kind::Deployment | Kind::StatefulSet) | Drift::RemoveField(..) | Drift::Scale(..)
        ) {
            self.changing.entry(namespace.into()).or_default().insert(name.into());
        }
    }

    /// Notes that nothing is under way for the lease, so that no earlier command can explain a later restart.
    pub fn note_steady(&mut self, namespace: &str, revision: u32) {
        self.changing.remove(namespace);
        self.steady_revisions.insert(namespace.into(), revision.into());
    }

    fn is_changing(&self, cluster: &Cluster, namespace: &str, service: &str) -> bool {
        let steady = self.steady_revisions.get(namespace).copied().unwrap_or(0);
        let mut revisions = tenancy(cluster, namespace)["spec"]["revisions"].as_array().into_iter().flatten();
        let is_being_tuned = revisions.any(|revision| {
            revision["number"].as_u64().unwrap() > steady && revision["cause"].as_str().unwrap().starts_with("tune")
        });
        (is_being_tuned && self.has_operator_allowed)
            || self.changing.get(namespace).is_some_and(|services| services.contains(service))
    }

    pub fn check_stop(&self, cluster: &Cluster, pod: &Pod) -> InvariantResult {
        if !pod.is_serving() || pod.is_temporary() {
            return Ok(());
        }
        let Some(service) = pod.service() else { return Ok(()) };
        require(self.is_changing(cluster, &pod.namespace, service), Invariant::NoNeedlessRestart, || {
            format!("pod {} was stopped, and nothing had changed {service}", pod.name)
        })
    }

    pub fn check_plan(&self, cluster: &Cluster, change: &RecordChange, preview: &Preview) -> InvariantResult {
        let Some(revision) = &change.revision else { return Ok(()) };
        let namespace = change.spec.lease.namespace();
        let named: BTreeSet<&String> = preview.effects.iter().flat_map(|effect| &effect.stopped_pods).collect();
        for pod in cluster.pods_in(&namespace).filter(|pod| pod.is_serving() && !pod.is_temporary()) {
            let Some(name) = pod.service() else { continue };
            let (_, workload) = cluster.workload(&namespace, name).unwrap();
            let wanted = revision.content.service(&name.into()).map(|(service, _)| service);
            let running = [pod.template.version.as_str(), pod::version_of(&workload["spec"]["template"])];
            let is_replaced = wanted.is_none_or(|wanted| !running.contains(&version_of(wanted)));
            require(!is_replaced || named.contains(&pod.name), Invariant::PlanNamesStoppedPods, || {
                format!("the update replaces pod {}, and its plan does not say so", pod.name)
            })?;
            let is_untouched = !self.is_changing(cluster, &namespace, name)
                && wanted.is_some_and(|wanted| {
                    running == [version_of(wanted); 2] && workload["spec"]["replicas"] == wanted.count
                });
            require(!is_untouched || !named.contains(&pod.name), Invariant::PlanNamesStoppedPods, || {
                format!("the update leaves pod {} alone, and its plan says that it stops", pod.name)
            })?;
        }
        Ok(())
    }
}

/// Whether `request`, which was decided as `change`, is a reason to stop pods of the service called `name`.
fn may_stop_pods_of(name: &str, cluster: &Cluster, request: &LeaseRequest, change: &RecordChange) -> bool {
    let is_asked_for = match &request.command {
        LeaseCommand::Suspend { .. } | LeaseCommand::Close { .. } => true,
        LeaseCommand::Restart { services, .. } => {
            services.is_empty() || services.iter().any(|service| service.as_str() == name)
        }
        _ => false,
    };
    if is_asked_for {
        return true;
    }
    let Some(revision) = &change.revision else { return false };
    let running = cluster.workload(&request.lease.namespace(), name).map(|(_, workload)| &workload["spec"]);
    let wanted = revision.content.service(&name.into()).map(|(service, _)| service);
    running.zip(wanted).is_none_or(|(running, wanted)| {
        pod::version_of(&running["template"]) != version_of(wanted) || running["replicas"] != wanted.count
    })
}
