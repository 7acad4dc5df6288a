//! Lifecycle jobs. A Job is its own record: its name says which it is, and it stays until its revision has a verdict.

use std::collections::HashMap;

use super::{
    context::PlanContext,
    desired::stamped,
    fault::{FailureReason, RevisionFault},
    foundation,
    operation::{self, Action, Graph, OperationId},
};
use crate::{
    builder::{
        Builder, job, names,
        object::{Kind, ObjectKey},
        policy,
    },
    manifest::{policy::Job, service::Service},
    observed::{lease::Observed, running::Target},
    record::{
        status::RevisionState,
        template::PinnedTemplate,
        tenancy::{LeaseRecord, TenancySpec},
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hook {
    Provision,
    Upgrade,
    Close,
}

/// Makes the Job if it is missing. `None` until it has ended; the error says how it failed.
pub(crate) fn run(
    builder: &Builder<'_>,
    (service, job): (&Service, &Job),
    name: &str,
    is_free: bool,
    observed: &Observed,
    graph: &mut Graph,
    after: &[OperationId],
) -> Option<Result<(), String>> {
    if let Some(live) = observed.objects.get(&(Kind::Job, name.into())) {
        return live
            .ended
            .as_ref()
            .filter(|_| !live.deleting)
            .map(|ended| ended.as_ref().copied().map_err(|cause| format!("the job {name} failed: {cause}")));
    }
    let (job, login) = job::build(builder, service, job, name, is_free);
    let login = login.map(|secret| graph.add(Action::Create(stamped(secret)), after));
    graph.add(Action::Create(job), &[after, login.as_slice()].concat());
    None
}

/// Which of its jobs a revision owes the service, if any. A restart and a rollback owe none.
pub(crate) fn owed(
    observed: &Observed,
    (service, pinned): (&Service, &PinnedTemplate),
    spec: &TenancySpec,
) -> Option<Hook> {
    let status = observed.readable_record().map(|record| &record.status).filter(|status| status.deployed.is_some());
    let old = status.and_then(|status| observed.revision(*status.fallback.get(&service.name)?));
    match old.filter(|old| old.service(&service.name).is_some()) {
        _ if spec.is_rolling_back() => None,
        None => observed.workload(&service.name).is_none().then_some(Hook::Provision),
        Some(old) => (!old.has_alike((service, pinned))).then_some(Hook::Upgrade),
    }
}

/// The steps that hold a revision back.
#[derive(Default)]
pub(crate) struct Prerequisites {
    /// After these, a pod may start.
    pub isolated: Vec<OperationId>,
    /// The image proofs and upgrade jobs that have not passed. Nothing else is written before them.
    pub pending_preflight: Vec<OperationId>,
    /// By service, the provision job that its workload waits for. Siblings start, as the job may need them.
    pub pending_provision: HashMap<String, OperationId>,
}

pub(crate) struct JobRunner<'a> {
    pub observed: &'a Observed,
    pub record: &'a LeaseRecord,
    pub context: &'a PlanContext<'a>,
    pub builder: &'a Builder<'a>,
    pub graph: &'a mut Graph,
}

impl JobRunner<'_> {
    pub fn run_owed(&mut self, target: &Target<'_>, prerequisites: &mut Prerequisites) -> Result<(), RevisionFault> {
        prerequisites.pending_preflight.extend(self.await_earlier());
        let (spec, mut after) = (&self.record.spec, prerequisites.isolated.clone());
        for wanted in [Hook::Upgrade, Hook::Provision] {
            after.extend(&prerequisites.pending_preflight);
            for (service, pinned) in
                target.services.iter().filter(|service| owed(self.observed, **service, spec) == Some(wanted))
            {
                let wait = self.run((service, pinned), wanted, &after)?;
                match wanted {
                    Hook::Upgrade => prerequisites.pending_preflight.extend(wait),
                    _ => prerequisites.pending_provision.extend(wait.map(|wait| (service.name.clone(), wait))),
                }
            }
        }
        Ok(())
    }

    /// Runs the service's jobs one after another. Gives the wait for them, unless they are done.
    fn run(
        &mut self,
        (service, pinned): (&Service, &PinnedTemplate),
        hook: Hook,
        after: &[OperationId],
    ) -> Result<Option<OperationId>, RevisionFault> {
        let all = policy::of(service, self.context.settings).jobs;
        let (word, jobs) = match hook {
            Hook::Provision => ("provision", all.provision),
            Hook::Upgrade => ("upgrade", all.upgrade),
            Hook::Close => ("close", all.close),
        };
        let sent = self.observed.stored(self.record.spec.revision).map(|stored| stored.created).unwrap_or_default();
        for (index, job) in jobs.iter().enumerate() {
            let name = names::job(
                &service.name,
                &format!("{word}-{index}"),
                &format!("{}{}", pinned.fingerprint, serde_json::json!(job)),
            );
            let key = (Kind::Job, name.clone());
            let outcome =
                run(self.builder, (service, job), &name, hook == Hook::Close, self.observed, self.graph, after);
            match (outcome, self.observed.objects.get(&key)) {
                (Some(Ok(())), _) => continue,
                (Some(Err(_)), _) if job.continue_on_failure => continue,
                // It failed for an earlier revision, and this one tries again.
                (Some(Err(_)), Some(live)) if hook != Hook::Close && live.created < sent => {
                    self.graph.add(Action::Delete(operation::existing(&key, live)), &[]);
                }
                (Some(Err(message)), _) => {
                    let pod =
                        self.observed.pods_of_job(&name).max_by_key(|pod| pod.created).map(|pod| pod.name.clone());
                    return Err(RevisionFault {
                        reason: FailureReason::Job,
                        service: service.name.clone(),
                        pod,
                        message,
                    });
                }
                (None, _) => {}
            }
            return Ok(Some(self.graph.add(Action::AwaitReadiness(Kind::Job, name), after)));
        }
        Ok(None)
    }

    /// The waits for the Jobs of an earlier revision that still run. A migration is not cut off, nor run beside another.
    fn await_earlier(&mut self) -> Vec<OperationId> {
        let sent = self.observed.stored(self.record.spec.revision).map(|stored| stored.created).unwrap_or_default();
        let running = self
            .observed
            .of_kind(|kind| kind == Kind::Job)
            .filter(|(_, live)| live.ended.is_none() && live.created < sent);
        let names: Vec<String> = running.map(|((_, name), _)| name.clone()).collect();
        names.into_iter().map(|name| self.graph.add(Action::AwaitReadiness(Kind::Job, name), &[])).collect()
    }
}

/// The Jobs that must not be pruned: one that runs is not cut off, and one that has ended must not run again.
pub(crate) fn lasting<'a>(observed: &'a Observed, record: &LeaseRecord) -> impl Iterator<Item = ObjectKey> + use<'a> {
    let is_open = record.status.state_of(record.spec.revision) == RevisionState::Pending;
    let jobs = observed.of_kind(|kind| kind == Kind::Job).filter(move |(_, live)| is_open || live.ended.is_none());
    jobs.flat_map(|((_, name), _)| parts(name))
}

/// A Job, and the Secret with its registry login.
pub(crate) fn parts(name: &str) -> [ObjectKey; 2] {
    [Kind::Job, Kind::Secret].map(|kind| (kind, name.to_owned()))
}

/// The operations of a closed lease whose jobs still hold its removal back. They cannot past their time.
pub(crate) fn on_close(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Option<Graph> {
    let is_in_time = record.spec.close_jobs_until.as_ref().is_some_and(|until| context.now < until.0);
    let revision = observed.revision(record.status.deployed?)?;
    if !is_in_time || observed.namespace().is_none_or(|(_, live)| live.deleting) {
        return None;
    }
    let builder = &Builder::new(&record.spec.lease, revision.group(), context.settings);
    let mut jobs = Graph::default();
    let isolated = foundation::keep(&mut jobs, observed, record, context);
    let mut runner = JobRunner { observed, record, context, builder, graph: &mut jobs };
    let mut is_waiting = false;
    for service in revision.services() {
        is_waiting |= matches!(runner.run(service, Hook::Close, &isolated), Ok(Some(_)));
    }
    is_waiting.then_some(jobs)
}
