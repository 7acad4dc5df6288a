//! Each verdict on a revision has its Event and each Event its verdict, and a failed version never returns unasked.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Invariant, InvariantResult, Scene, check_hidden, require, tenancy, version_of};
use crate::{
    builder::object::Kind,
    intake::{change::RecordChange, request::LeaseCommand},
    lease::LeaseNamespace,
    record::status::PendingEvent,
    simulator::model::{
        Cluster,
        pod::{self, PodState},
    },
};

/// The verdict that one revision of a lease has failed, or else was deployed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct RevisionVerdict {
    namespace: String,
    number: u64,
    has_failed: bool,
}

/// What the checker remembers of the verdicts on revisions.
#[derive(Default)]
pub(super) struct Verdicts {
    /// The verdicts that a status has had.
    stored: BTreeSet<RevisionVerdict>,
    /// The verdicts that an Event has told of.
    published: BTreeSet<RevisionVerdict>,
    /// The resource version at which each `Tenancy` was last read, by namespace.
    read_versions: BTreeMap<LeaseNamespace, Value>,
    /// The versions of the main lease's services that have failed, and that nobody has asked for since.
    failed_versions: BTreeSet<String>,
    /// The version that each of the main lease's Deployments had at the last step, by name.
    running: BTreeMap<String, String>,
}

impl Verdicts {
    pub fn note_command(&mut self, command: &LeaseCommand, change: &RecordChange) {
        // A restart asks for what runs, and for nothing that has failed.
        if matches!(command, LeaseCommand::Restart { .. }) {
            return;
        }
        let Some(revision) = &change.revision else { return };
        for (service, _) in revision.content.services() {
            self.failed_versions.remove(version_of(service));
        }
    }

    /// Counts an adopted lease's first revision as deployed, which it is with no Event.
    pub fn note_adoption(&mut self, namespace: &str) {
        let verdict = RevisionVerdict { namespace: namespace.into(), number: 1, has_failed: false };
        self.stored.insert(verdict.clone());
        self.published.insert(verdict);
    }

    /// Notes the new verdicts in a lease's status, and checks that the status shows no secret.
    pub fn read_status(&mut self, scene: &Scene<'_>, namespace: &LeaseNamespace, is_main: bool) -> InvariantResult {
        let tenancy = tenancy(scene.cluster, namespace);
        let version = &tenancy["metadata"]["resourceVersion"];
        if self.read_versions.get(namespace).unwrap_or(&Value::Null) == version {
            return Ok(());
        }
        self.read_versions.insert(namespace.clone(), version.clone());
        let status = &tenancy["status"];
        for revision in status["revisions"].as_array().into_iter().flatten() {
            let number = revision["number"].as_u64().unwrap();
            let has_failed = revision["state"] == "failed";
            if !has_failed && revision["state"] != "deployed" {
                continue;
            }
            let is_new = self.stored.insert(RevisionVerdict { namespace: namespace.to_string(), number, has_failed });
            if is_new && has_failed && is_main {
                check_cause(scene.cluster, namespace, &revision["failure"])?;
                self.note_failure(scene, namespace, number, &status["deployed"]);
            }
        }
        check_hidden(&status.to_string())
    }

    /// Notes the versions that a failed revision brought, which must go.
    ///
    /// A service with a volume stays on a version that has failed, and so does a lease that never had a good one.
    fn note_failure(&mut self, scene: &Scene<'_>, namespace: &LeaseNamespace, failed: u64, deployed: &Value) {
        let observed = scene.index.lease(namespace);
        let revision = |number: u64| observed.revision(number.try_into().unwrap());
        let Some((failed, deployed)) = revision(failed).zip(deployed.as_u64().and_then(revision)) else { return };
        for (service, _) in failed.services().filter(|(service, _)| !service.is_stateful()) {
            let is_new = deployed.service(&service.name).is_none_or(|(old, _)| version_of(old) != version_of(service));
            if is_new {
                self.failed_versions.insert(version_of(service).into());
            }
        }
    }

    pub fn check_published(&mut self, published: &[(String, PendingEvent)]) -> InvariantResult {
        for (namespace, event) in published.iter().filter(|(_, event)| event.reason.starts_with("Revision")) {
            let number = event.message.split(' ').nth(1).unwrap().parse().unwrap();
            let verdict = RevisionVerdict { namespace: namespace.clone(), number, has_failed: event.is_warning };
            require(self.stored.contains(&verdict), Invariant::EventsMatchVerdicts, || {
                format!("an Event says that {}, and no status ever did", event.message)
            })?;
            self.published.insert(verdict);
        }
        Ok(())
    }

    pub fn check_all_published(&self) -> InvariantResult {
        let missing = self.stored.difference(&self.published).next();
        require(missing.is_none(), Invariant::EventsMatchVerdicts, || {
            format!("the verdict on revision {} has no Event", missing.unwrap().number)
        })
    }

    pub fn check_workloads(&mut self, cluster: &Cluster, namespace: &str) -> InvariantResult {
        self.running.retain(|name, _| cluster.get(Kind::Deployment, namespace, name).is_some());
        for (name, deployment) in cluster.list(Kind::Deployment, namespace) {
            let version = pod::version_of(&deployment["spec"]["template"]);
            if self.running.get(name).is_none_or(|known| known != version) {
                self.running.insert(name.into(), version.into());
                require(!self.failed_versions.contains(version), Invariant::FailedStaysGone, || {
                    format!("{name} was given a version that had failed")
                })?;
            }
        }
        Ok(())
    }

    /// Checks that no failed version runs, in a lease that has had the time to go back.
    pub fn check_failed_are_gone(&self) -> InvariantResult {
        let left = self.running.iter().find(|(_, version)| self.failed_versions.contains(*version));
        require(left.is_none(), Invariant::FailedStaysGone, || {
            format!("{} still has a version that failed", left.unwrap().0)
        })
    }
}

/// Checks that a revision has not failed for an image that is only slow to pull.
fn check_cause(cluster: &Cluster, namespace: &str, failure: &Value) -> InvariantResult {
    let is_still_pulling = cluster.pods_in(namespace).any(|pod| {
        matches!(pod.state, PodState::Pulling | PodState::PullingAgain) && pod.is_active() && !pod.is_unreachable
    });
    let is_for_a_reset =
        failure["message"].as_str().unwrap().contains("connection reset") && failure["reason"] == "ImagePull";
    let is_for_slowness = is_for_a_reset || (is_still_pulling && failure["reason"] == "Stalled");
    require(!is_for_slowness, Invariant::SlowIsNotFailed, || {
        format!("a revision has failed while its image was being pulled: {}", failure["message"])
    })
}
