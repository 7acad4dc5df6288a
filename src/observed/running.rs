//! Which revision each of a lease's services should run now.

use std::collections::BTreeMap;

use super::lease::Observed;
use crate::{
    builder::GpuChoice,
    manifest::{Group, service::Service},
    record::{
        canary::CanaryStatus,
        cause::Cause,
        revision::Revision,
        status::{RevisionState, TenancyStatus},
        template::PinnedTemplate,
        tenancy::{DesiredState, LeaseRecord, SurgeAllowance, TenancySpec},
    },
};

/// A revision for each service.
pub(crate) type RevisionChoice = BTreeMap<String, u32>;

pub(crate) fn all_of(revision: &Revision) -> RevisionChoice {
    revision.templates.keys().map(|service| (service.clone(), revision.number)).collect()
}

/// The recorded fallback, moved forward for each service with a volume whose newer container has started.
/// That container may have changed the data, and only the tenant knows whether the old one can still read it.
pub(crate) fn fallback(observed: &Observed, record: &LeaseRecord) -> RevisionChoice {
    let mut fallback = record.status.fallback.clone();
    if let Some(adopted) =
        record.status.deployed.filter(|_| fallback.is_empty()).and_then(|number| observed.revision(number))
    {
        return all_of(adopted);
    }
    if record.status.deployed.is_none() {
        let known = if fallback.is_empty() { recovered(observed, record) } else { fallback };
        return with_applied(known, observed, record);
    }
    for pod in observed.pods.values().filter(|pod| pod.started) {
        let Some(name) = &pod.service else { continue };
        let runs = |number: &u32| {
            observed.revision(*number).and_then(|r| r.service(name)).filter(|(_, pinned)| pinned.digest == pod.template)
        };
        if fallback.get(name).and_then(runs).is_some() {
            continue;
        }
        let floor = fallback.get(name).copied().or(record.status.deployed).unwrap_or(0);
        let mut newer = record.spec.revisions.iter().rev().map(|entry| entry.number).filter(|number| *number > floor);
        fallback.extend(
            newer.find(|n| runs(n).is_some_and(|(service, _)| service.is_stateful())).map(|n| (name.clone(), n)),
        );
    }
    fallback
}

/// The revisions that were running when the lease's record was made anew.
fn recovered(observed: &Observed, record: &LeaseRecord) -> RevisionChoice {
    let entries = record.spec.revisions.iter().filter(|entry| entry.cause == Cause::Recovered);
    let revisions = entries.filter_map(|entry| observed.revision(entry.number));
    revisions
        .flat_map(|revision| running(observed, revision).map(|service| (service.clone(), revision.number)))
        .collect()
}

/// The `fallback` of a lease that was never deployed, with the services that a later revision has started. A revision
/// is applied only in part while one of its provision jobs runs, and stays so if the job fails.
fn with_applied(mut fallback: RevisionChoice, observed: &Observed, record: &LeaseRecord) -> RevisionChoice {
    let newest = fallback.values().copied().max().unwrap_or(0);
    let later = record.spec.revisions.iter().rev().filter(|entry| entry.number >= newest);
    for revision in later.filter_map(|entry| observed.revision(entry.number)) {
        for name in running(observed, revision) {
            let known = fallback.get(name).and_then(|number| observed.revision(*number)?.templates.get(name));
            if known.map(|pinned| &pinned.digest) != revision.templates.get(name).map(|pinned| &pinned.digest) {
                fallback.insert(name.clone(), revision.number);
            }
        }
    }
    fallback
}

/// The services whose workloads have the template that `revision` gives them.
pub(crate) fn running<'a>(observed: &'a Observed, revision: &'a Revision) -> impl Iterator<Item = &'a String> {
    let runs = |(name, pinned): &(&String, &PinnedTemplate)| {
        observed.workload(name).is_some_and(|live| live.template == pinned.digest)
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

impl<'a> Target<'a> {
    /// Empty if the wanted revision has failed or is suspended, and there is none to go back to. The error is a revision that
    /// cannot be read.
    pub fn choose(observed: &'a Observed, record: &LeaseRecord, fallback: &RevisionChoice) -> Result<Self, u32> {
        let wanted = observed.revision(record.spec.revision).ok_or(record.spec.revision)?;
        let falls_back = match record.status.state_of(wanted.number) {
            RevisionState::Failed => true,
            // Its pre-pulls and its jobs come before its workloads, and a suspended lease may run neither.
            RevisionState::Pending if record.spec.state == DesiredState::Suspended => true,
            RevisionState::Pending => record.has_failed() || is_clearing(observed, record),
            _ => false,
        };
        if !falls_back {
            // Without the old version there can be no canary, and going on would skip its steps.
            let canaries = allowance(observed, &record.spec).into_iter().flat_map(|it| it.canaries.keys());
            let mut old = canaries.filter_map(|name| fallback.get(name).copied());
            if let Some(missing) = old.find(|number| observed.revision(*number).is_none()) {
                return Err(missing);
            }
        }
        let choice = if falls_back { fallback.clone() } else { all_of(wanted) };
        let services =
            choice.iter().map(|(name, &number)| observed.revision(number).and_then(|r| r.service(name)).ok_or(number));
        Ok(Self { services: services.collect::<Result<_, _>>()?, choice, group_name: &wanted.group })
    }

    pub fn gpus(&self) -> impl Iterator<Item = (&String, &GpuChoice)> {
        self.services.iter().filter_map(|(service, pinned)| Some((&service.name, pinned.gpu.as_ref()?)))
    }

    pub fn group(&self) -> Group {
        Group {
            name: self.group_name.into(),
            services: self.services.iter().map(|(service, _)| (*service).clone()).collect(),
        }
    }
}

/// That of the revision that `spec` wants, while it is in force.
pub(crate) fn allowance<'a>(observed: &Observed, spec: &'a TenancySpec) -> Option<&'a SurgeAllowance> {
    let is_pending = observed
        .readable_record()
        .is_some_and(|record| record.status.state_of(spec.revision) == RevisionState::Pending);
    spec.revisions.last().filter(|_| is_pending && spec.state == DesiredState::Active).map(|entry| &entry.allowance)
}

/// The canary's most pods, if the wanted revision is still on its way to this template.
pub(crate) fn canary_allowance(
    observed: &Observed,
    record: &LeaseRecord,
    service: &str,
    template: Option<&String>,
) -> Option<u32> {
    let (_, pinned) = observed.revision(record.spec.revision)?.service(service)?;
    let pods = allowance(observed, &record.spec)?.canaries.get(service).copied();
    pods.filter(|_| pinned.digest.as_ref() == template)
}

/// Whether a canary must go before the wanted revision may begin. It cannot if what it would go back to is lost.
pub(crate) fn is_clearing(observed: &Observed, record: &LeaseRecord) -> bool {
    let TenancyStatus { rollouts, fallback, .. } = &record.status;
    let is_unwanted = |(name, canary_status): (&String, &CanaryStatus)| {
        canary_status.is_leaving() || canary_allowance(observed, record, name, Some(&canary_status.template)).is_none()
    };
    rollouts.iter().any(is_unwanted) && fallback.values().all(|number| observed.revision(*number).is_some())
}
