//! A revision runs each of its jobs once, and a service does not start before its provision job has passed.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Invariant, InvariantResult, require};
use crate::{
    builder::object::Kind,
    intake::{change::RecordChange, request::LeaseCommand},
    manifest::policy::Policy,
    simulator::{
        model::{Cluster, pod::Pod},
        tenant_file::Job,
    },
};

/// What the checker remembers of the main lease's jobs.
#[derive(Default)]
pub(super) struct Jobs {
    /// When the last command came that may run a job again: one with a new revision, or a suspension, which stops jobs.
    since: Timestamp,
    /// The Jobs that have had a pod since then.
    started: BTreeSet<String>,
    /// The services that any revision has had.
    known_services: BTreeSet<String>,
    /// The new services of the wanted revision whose provision job cannot pass.
    unprovisioned: BTreeSet<String>,
}

impl Jobs {
    pub fn note_running_services(&mut self, cluster: &Cluster, namespace: &str) {
        self.known_services.extend(cluster.pods_in(namespace).filter_map(Pod::service).map(Into::into));
    }

    pub fn note_command(&mut self, cluster: &Cluster, command: &LeaseCommand, change: &RecordChange) {
        if change.revision.is_some() || matches!(command, LeaseCommand::Suspend { .. }) {
            self.since = cluster.now;
            self.started.clear();
        }
        let Some(revision) = &change.revision else { return };
        self.unprovisioned.clear();
        for (service, _) in revision.content.services() {
            let jobs = Policy::of(service).map(|(_, policy)| policy.unwrap().jobs.provision).unwrap_or_default();
            let cannot_pass =
                jobs.iter().any(|job| [Job::Fail, Job::Hang].iter().any(|failing| job.command == [failing.command()]));
            let is_new = self.known_services.insert(service.name.to_string());
            if is_new && cannot_pass {
                self.unprovisioned.insert(service.name.to_string());
            }
        }
    }

    pub fn check_new_pod(&mut self, cluster: &Cluster, pod: &Pod) -> InvariantResult {
        if let Some(service) = pod.service() {
            return require(!self.unprovisioned.contains(service), Invariant::JobsRunOnceAndFirst, || {
                format!("{service} started, and its provision job has not passed")
            });
        }
        let Some(name) = pod.label("leasehold.dev/job") else { return Ok(()) };
        let Some(job) = cluster.get(Kind::Job, &pod.namespace, name) else { return Ok(()) };
        let created: Timestamp = job["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
        if created <= self.since {
            return Ok(());
        }
        let is_first_run = self.started.insert(name.into());
        require(is_first_run, Invariant::JobsRunOnceAndFirst, || format!("the job {name} ran twice for one revision"))
    }
}
