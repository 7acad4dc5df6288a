//! Which revision each of a lease's services should run now.

use std::collections::BTreeMap;

use super::{lease::Observed, pod::Pod};
use crate::{
    builder::{GpuChoice, hardware::GroupHardware},
    manifest::{
        Group,
        service::{Service, ServiceName},
    },
    record::{
        canary::CanaryStatus,
        cause::Cause,
        revision::Revision,
        status::{RevisionState, TenancyStatus},
        template::{self, PinnedTemplate, TemplateId},
        tenancy::{DesiredState, LeaseRecord, SurgeAllowance, TenancySpec},
    },
};

/// The number of a revision for each service.
pub(crate) type RevisionChoice = BTreeMap<ServiceName, u32>;

/// Chooses `revision` for every one of its services.
pub(crate) fn all_of(revision: &Revision) -> RevisionChoice {
    revision.templates.keys().map(|service| (service.clone(), revision.number)).collect()
}

/// The revision that each service goes back to if the wanted one fails.
///
/// It is the recorded fallback, moved forward for each service with a volume whose newer container has started. That
/// container may have changed the data, and only the tenant knows whether the old one can still read it.
pub(crate) fn fallback(observed: &Observed, record: &LeaseRecord) -> RevisionChoice {
    let mut fallback = record.status.fallback.clone();
    let Some(deployed) = record.status.deployed else {
        let known = if fallback.is_empty() { recovered(observed, record) } else { fallback };
        return with_applied(known, observed, record);
    };
    if fallback.is_empty()
        && let Some(adopted) = observed.revision(deployed)
    {
        return all_of(adopted);
    }
    for pod in observed.pods.values().filter(|pod| pod.started) {
        let Some(name) = &pod.service else { continue };
        let recorded = fallback.get(name).copied();
        if recorded.is_some_and(|number| service_run_by(pod, observed, number).is_some()) {
            continue;
        }
        let floor = recorded.unwrap_or(deployed);
        let mut newer = record.spec.revisions.iter().rev().map(|entry| entry.number).filter(|number| *number > floor);
        let has_touched_data = |number: &u32| service_run_by(pod, observed, *number).is_some_and(Service::is_stateful);
        if let Some(number) = newer.find(has_touched_data) {
            fallback.insert(name.clone(), number);
        }
    }
    fallback
}

/// The pod's service in revision `number`, if the pod has the template that this revision gives it.
fn service_run_by<'a>(pod: &Pod, observed: &'a Observed, number: u32) -> Option<&'a Service> {
    let (service, pinned) = observed.revision(number)?.service(pod.service.as_ref()?)?;
    (pinned.id == pod.template).then_some(service)
}

/// The revision whose template `pod` has. If several have it, the one that its service runs now comes first, and then
/// the latest.
pub(crate) fn revision_of(observed: &Observed, pod: &Pod) -> Option<u32> {
    let record = observed.readable_record()?;
    let target = Target::choose(observed, record, &record.status.fallback).ok();
    let current = target.and_then(|target| target.choice.get(pod.service.as_ref()?).copied());
    let listed = record.spec.revisions.iter().rev().map(|entry| entry.number);
    current.into_iter().chain(listed).find(|number| service_run_by(pod, observed, *number).is_some())
}

/// The revisions that were running when the lease's record was made anew.
fn recovered(observed: &Observed, record: &LeaseRecord) -> RevisionChoice {
    let entries = record.spec.revisions.iter().filter(|entry| entry.cause == Cause::Recovered);
    let revisions = entries.filter_map(|entry| observed.revision(entry.number));
    revisions
        .flat_map(|revision| services_running(observed, revision).map(|service| (service.clone(), revision.number)))
        .collect()
}

/// Adds the services that a later revision has started to the `fallback` of a lease that was never deployed. A revision
/// is applied only in part while one of its provision jobs runs, and stays so if the job fails.
fn with_applied(mut fallback: RevisionChoice, observed: &Observed, record: &LeaseRecord) -> RevisionChoice {
    let newest = fallback.values().copied().max().unwrap_or(0);
    let later = record.spec.revisions.iter().rev().filter(|entry| entry.number >= newest);
    for revision in later.filter_map(|entry| observed.revision(entry.number)) {
        for name in services_running(observed, revision) {
            let known = fallback.get(name).and_then(|number| observed.revision(*number)?.templates.get(name));
            let applied = revision.templates.get(name);
            if known.map(|pinned| &pinned.id) != applied.map(|pinned| &pinned.id) {
                fallback.insert(name.clone(), revision.number);
            }
        }
    }
    fallback
}

/// The services whose workloads have the template that `revision` gives them.
pub(crate) fn services_running<'a>(
    observed: &'a Observed,
    revision: &'a Revision,
) -> impl Iterator<Item = &'a ServiceName> {
    let runs = |(name, pinned): &(&ServiceName, &PinnedTemplate)| {
        observed.workload(name).is_some_and(|live| live.template == pinned.id)
    };
    revision.templates.iter().filter(runs).map(|(name, _)| name)
}

/// The services to run, each from its own revision.
#[derive(Default)]
pub(crate) struct Target<'a> {
    pub choice: RevisionChoice,
    pub services: Vec<(&'a Service, &'a PinnedTemplate)>,
    group_name: &'a str,
}

/// A revision that a lease needs is missing or damaged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("revision {number} cannot be read")]
pub(crate) struct UnreadableRevision {
    pub number: u32,
}

impl<'a> Target<'a> {
    /// Chooses between the wanted revision and `fallback`. The target is empty if the wanted revision has failed or is
    /// suspended, and there is none to go back to.
    pub fn choose(
        observed: &'a Observed,
        record: &LeaseRecord,
        fallback: &RevisionChoice,
    ) -> Result<Self, UnreadableRevision> {
        let number = record.spec.revision;
        let wanted = observed.revision(number).ok_or(UnreadableRevision { number })?;
        let falls_back = match record.status.state_of(wanted.number) {
            RevisionState::Failed => true,
            // Its pre-pulls and its jobs come before its workloads, and a suspended lease may run neither.
            RevisionState::Pending if record.spec.state == DesiredState::Suspended => true,
            RevisionState::Pending => record.has_failed() || is_clearing(observed, record),
            _ => false,
        };
        let choice = if falls_back {
            fallback.clone()
        } else {
            // Without the stable version there can be no canary, and going on would skip its steps.
            if let Some(lost) = lost_stable_revision(observed, record, fallback) {
                return Err(UnreadableRevision { number: lost });
            }
            all_of(wanted)
        };
        let mut services = Vec::new();
        for (name, &number) in &choice {
            let service = observed.revision(number).and_then(|revision| revision.service(name));
            services.push(service.ok_or(UnreadableRevision { number })?);
        }
        Ok(Self { choice, services, group_name: &wanted.group })
    }

    /// The GPU model of each service that has GPUs.
    pub fn gpus(&self) -> impl Iterator<Item = (&ServiceName, &GpuChoice)> {
        self.services.iter().filter_map(|(service, pinned)| Some((&service.name, pinned.gpu.as_ref()?)))
    }

    pub fn hardware(&self) -> GroupHardware {
        template::hardware_of(self.services.iter().copied())
    }

    /// The services as a manifest's group, for the builder.
    pub fn group(&self) -> Group {
        Group {
            name: self.group_name.into(),
            services: self.services.iter().map(|(service, _)| (*service).clone()).collect(),
        }
    }
}

/// Finds a revision that a service with a canary needs as its stable version, and that cannot be read.
fn lost_stable_revision(observed: &Observed, record: &LeaseRecord, fallback: &RevisionChoice) -> Option<u32> {
    let canaries = surge_allowance(observed, &record.spec)?.canaries.keys();
    let mut stable = canaries.filter_map(|name| fallback.get(name).copied());
    stable.find(|number| observed.revision(*number).is_none())
}

/// The surge allowance of the revision that `spec` wants. It is in force only while an active lease rolls that out.
pub(crate) fn surge_allowance<'a>(observed: &Observed, spec: &'a TenancySpec) -> Option<&'a SurgeAllowance> {
    let is_pending = observed.readable_record()?.status.state_of(spec.revision) == RevisionState::Pending;
    if !is_pending || spec.state != DesiredState::Active {
        return None;
    }
    spec.revisions.last().map(|entry| &entry.allowance)
}

/// The most pods that a service's canary may have, if the wanted revision is still on its way to this template.
pub(crate) fn canary_allowance(
    observed: &Observed,
    record: &LeaseRecord,
    service: &ServiceName,
    template: Option<&TemplateId>,
) -> Option<u32> {
    let (_, pinned) = observed.revision(record.spec.revision)?.service(service)?;
    if pinned.id.as_ref() != template {
        return None;
    }
    surge_allowance(observed, &record.spec)?.canaries.get(service).copied()
}

/// Whether a canary must go before the wanted revision may begin. It cannot if what it would go back to is lost.
pub(crate) fn is_clearing(observed: &Observed, record: &LeaseRecord) -> bool {
    let TenancyStatus { rollouts, fallback, .. } = &record.status;
    let is_unwanted = |(name, canary): (&ServiceName, &CanaryStatus)| {
        canary.is_leaving() || canary_allowance(observed, record, name, Some(&canary.template)).is_none()
    };
    rollouts.iter().any(is_unwanted) && fallback.values().all(|number| observed.revision(*number).is_some())
}
