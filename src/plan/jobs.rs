//! Lifecycle jobs. A Job is its own record: its name says which it is, and it stays until its revision has a verdict.

use serde_json::json;

use super::{
    context::PlanContext,
    deadlines::revision_sent_at,
    desired::stamped,
    fault::{FailureReason, RevisionFault},
    foundation,
    operation::{Action, Existing, Graph, OperationId},
    unsynced,
};
use crate::{
    builder::{
        Builder, job, names,
        object::{Kind, ObjectKey},
        policy,
    },
    manifest::{policy::Job, service::Service},
    observed::lease::Observed,
    record::{
        status::RevisionState,
        template::{PinnedTemplate, hardware_of},
        tenancy::{LeaseRecord, TenancySpec},
    },
    settings::Settings,
};

/// A moment in a service's life at which its policy may run jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hook {
    /// Before the service's first pod starts.
    Provision,
    /// Before an update changes anything.
    Upgrade,
    /// Before a closed lease is removed.
    Close,
}

/// A Job that should be run.
pub(super) struct WantedJob<'a> {
    pub service: &'a Service,
    pub job: &'a Job,
    pub name: &'a str,
    /// Its pod requests nothing, so that it starts on a full node.
    pub is_free: bool,
}

/// How far a Job has got.
pub(super) enum JobProgress {
    /// It has not been made yet, still runs, or is being deleted.
    Unfinished,
    Succeeded,
    /// It has failed, and `message` tells the tenant how.
    Failed {
        message: String,
    },
}

/// Makes the Job if it is missing, and says how far it has got.
pub(super) fn run(
    wanted: &WantedJob<'_>,
    builder: &Builder<'_>,
    observed: &Observed,
    graph: &mut Graph,
    after: &[OperationId],
) -> JobProgress {
    let WantedJob { service, job, name, is_free } = *wanted;
    if let Some(live) = observed.objects.get(&(Kind::Job, name.into())) {
        if live.deleting {
            return JobProgress::Unfinished;
        }
        return match &live.outcome {
            None => JobProgress::Unfinished,
            Some(Ok(())) => JobProgress::Succeeded,
            Some(Err(cause)) => JobProgress::Failed { message: format!("the job {name} failed: {cause}") },
        };
    }
    let (job, pull_secret) = job::build(builder, service, job, name, is_free);
    let mut before_job = after.to_vec();
    if let Some(secret) = pull_secret {
        before_job.push(graph.add(Action::create(stamped(secret)), after));
    }
    graph.add(Action::create(job), &before_job);
    JobProgress::Unfinished
}

/// Which of its jobs the revision that `spec` wants owes the service, if any. A restart and a rollback owe none.
pub(crate) fn owed(
    observed: &Observed,
    service: &Service,
    pinned: &PinnedTemplate,
    spec: &TenancySpec,
) -> Option<Hook> {
    if spec.is_rolling_back() {
        return None;
    }
    let status = observed.readable_record().map(|record| &record.status).filter(|status| status.deployed.is_some());
    let old = status.and_then(|status| observed.revision(*status.fallback.get(&service.name)?));
    match old.filter(|old| old.service(&service.name).is_some()) {
        None if observed.workload(&service.name).is_none() => Some(Hook::Provision),
        Some(old) if !old.has_same_pods((service, pinned)) => Some(Hook::Upgrade),
        _ => None,
    }
}

/// The service's jobs for `hook`, in order, each with the name of its Job.
fn named_jobs(hook: Hook, service: &Service, pinned: &PinnedTemplate, settings: &Settings) -> Vec<(String, Job)> {
    let all = policy::of(service, settings).jobs;
    let (hook_name, jobs) = match hook {
        Hook::Provision => ("provision", all.provision),
        Hook::Upgrade => ("upgrade", all.upgrade),
        Hook::Close => ("close", all.close),
    };
    let mut named = Vec::new();
    for (index, job) in jobs.into_iter().enumerate() {
        let identity = format!("{}{}", pinned.fingerprint, json!(job));
        named.push((names::job(&service.name, &format!("{hook_name}-{index}"), &identity), job));
    }
    named
}

/// Whether one of the lease's close jobs has been started.
pub(super) fn has_close_job(observed: &Observed, record: &LeaseRecord, settings: &Settings) -> bool {
    let Some(revision) = record.status.deployed.and_then(|number| observed.revision(number)) else { return false };
    let mut jobs = revision.services().flat_map(|(service, pinned)| named_jobs(Hook::Close, service, pinned, settings));
    jobs.any(|(name, _)| observed.objects.contains_key(&(Kind::Job, name)))
}

/// Adds the operations of a lease's lifecycle jobs to a graph.
pub(super) struct JobRunner<'a> {
    pub observed: &'a Observed,
    pub record: &'a LeaseRecord,
    pub context: &'a PlanContext<'a>,
    pub builder: &'a Builder<'a>,
    pub graph: &'a mut Graph,
}

impl JobRunner<'_> {
    /// Runs the service's jobs for `hook`, one after another. Gives the wait for them, unless they are done.
    pub fn run_hook(
        &mut self,
        hook: Hook,
        service: &Service,
        pinned: &PinnedTemplate,
        after: &[OperationId],
    ) -> Result<Option<OperationId>, RevisionFault> {
        for (name, job) in named_jobs(hook, service, pinned, self.context.settings) {
            let wanted = WantedJob { service, job: &job, name: &name, is_free: hook == Hook::Close };
            match run(&wanted, self.builder, self.observed, self.graph, after) {
                JobProgress::Succeeded => continue,
                JobProgress::Failed { .. } if job.continue_on_failure => continue,
                JobProgress::Failed { message } => match self.earlier_job(&name) {
                    // It failed for an earlier revision, and this one tries again.
                    Some(earlier) if hook != Hook::Close => {
                        self.graph.add(Action::delete(earlier), &[]);
                    }
                    _ => return Err(self.fault(service, &name, message)),
                },
                JobProgress::Unfinished => {}
            }
            return Ok(Some(self.graph.add(Action::AwaitReadiness { kind: Kind::Job, name }, after)));
        }
        Ok(None)
    }

    /// Adds the waits for the Jobs of an earlier revision that still run. A migration is not cut off, nor run beside
    /// another.
    pub fn await_earlier_jobs(&mut self) -> Vec<OperationId> {
        let sent_at = revision_sent_at(self.observed, self.record);
        let mut waits = Vec::from_iter(await_watch(self.graph, self.observed, self.context));
        for ((_, name), live) in self.observed.of_kind(|kind| kind == Kind::Job) {
            if live.outcome.is_none() && live.created < sent_at {
                waits.push(self.graph.add(Action::AwaitReadiness { kind: Kind::Job, name: name.clone() }, &[]));
            }
        }
        waits
    }

    /// The Job called `name`, if it was made before the wanted revision was sent.
    fn earlier_job(&self, name: &str) -> Option<Existing> {
        let key = (Kind::Job, name.to_owned());
        let sent_at = revision_sent_at(self.observed, self.record);
        let live = self.observed.objects.get(&key).filter(|live| live.created < sent_at)?;
        Some(Existing::object(&key, live))
    }

    /// The fault of a failed Job, which points at its last pod.
    fn fault(&self, service: &Service, job_name: &str, message: String) -> RevisionFault {
        let pod = self.observed.pods_of_job(job_name).max_by_key(|pod| pod.created).map(|pod| pod.name.clone());
        RevisionFault { reason: FailureReason::Job, service: service.name.clone(), pod, message }
    }
}

/// Adds a wait for the watch of Jobs, if that is not synced and a pod shows that one runs.
pub(super) fn await_watch(graph: &mut Graph, observed: &Observed, context: &PlanContext<'_>) -> Option<OperationId> {
    let has_job_pod = || observed.pods.values().any(|pod| pod.job.is_some() && !pod.has_ended);
    let must_wait = context.unsynced.kinds.contains(&Kind::Job) && has_job_pod();
    must_wait.then(|| graph.add(Action::AwaitWatch { resource: unsynced::plural(Kind::Job) }, &[]))
}

/// The Jobs that must not be pruned: one that runs is not cut off, and one that has ended must not run again.
pub(super) fn lasting<'a>(observed: &'a Observed, record: &LeaseRecord) -> impl Iterator<Item = ObjectKey> + use<'a> {
    let awaits_verdict = record.status.state_of(record.spec.revision) == RevisionState::Pending;
    let jobs = observed.of_kind(|kind| kind == Kind::Job);
    jobs.filter(move |(_, live)| awaits_verdict || live.outcome.is_none()).flat_map(|((_, name), _)| parts(name))
}

/// The keys of a Job and of the Secret with its registry login.
pub(super) fn parts(name: &str) -> [ObjectKey; 2] {
    [Kind::Job, Kind::Secret].map(|kind| (kind, name.to_owned()))
}

/// The operations of a closed lease whose jobs still hold its removal back. They cannot do so past their deadline.
pub(super) fn on_close(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Option<Graph> {
    let is_in_time = record.spec.close_jobs_until.as_ref().is_some_and(|until| context.now < until.0);
    let revision = observed.revision(record.status.deployed?)?;
    if !is_in_time || !foundation::has_namespace(observed) {
        return None;
    }
    let builder = &Builder::new(&record.spec.lease, revision.group(), context.settings)
        .with_hardware(hardware_of(revision.services()));
    let mut graph = Graph::default();
    let isolated = foundation::keep(&mut graph, observed, record, context);
    let mut runner = JobRunner { observed, record, context, builder, graph: &mut graph };
    let mut is_waiting = false;
    for (service, pinned) in revision.services() {
        // A job that has failed holds nothing back.
        if let Ok(Some(_)) = runner.run_hook(Hook::Close, service, pinned, &isolated) {
            is_waiting = true;
        }
    }
    is_waiting.then_some(graph)
}
