//! What each command does to a lease's record.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    adopted_template,
    change::RecordChange,
    context::IntakeContext,
    hostnames,
    request::LeaseRequest,
    rollout_control::{self, RolloutCommand},
    volumes,
};
use crate::{
    base::{
        diagnostic::{Refusal, quote},
        rejection::{Rejection, not_found},
        time::later,
    },
    builder::{Builder, object::Kind, policy},
    manifest::{Group, Manifest, service::Service},
    observed::{
        lease::Observed,
        running::{self, Target},
    },
    record::{
        cause::Cause,
        revision::Revision,
        status::RevisionState,
        template::{PinnedTemplate, Rendering, RestartRequest, same_shape},
        tenancy::{DesiredState, LeaseRecord, RevisionEntry, SurgeAllowance, TenancySpec},
    },
    rollout::canary::Canary,
    sdl::Document,
    status::summary,
};

const MAX_REASON_CHARS: usize = 500;

pub(crate) struct Intake<'a> {
    pub request: &'a LeaseRequest,
    pub observed: &'a Observed,
    pub record: Option<&'a LeaseRecord>,
    pub context: &'a IntakeContext<'a>,
}

impl Intake<'_> {
    pub fn spec(&self) -> TenancySpec {
        self.record.map_or_else(|| TenancySpec::new(self.request.lease.clone()), |record| record.spec.clone())
    }

    pub fn recorded(&self) -> Result<&LeaseRecord, Rejection> {
        self.record.ok_or_else(|| match self.observed.namespace() {
            Some(_) => Rejection::Conflict(summary::message(self.observed)),
            None => not_found(&self.request.lease),
        })
    }

    pub fn set_state(&self, state: DesiredState, reason: &str) -> Result<RecordChange, Rejection> {
        // A namespace that lost its record can still be closed.
        if state != DesiredState::Closed || self.observed.objects.is_empty() {
            self.recorded()?;
        }
        if reason.chars().count() > MAX_REASON_CHARS || reason.contains(char::is_control) {
            return Err(Rejection::Invalid(format!("a reason is one line of up to {MAX_REASON_CHARS} characters")));
        }
        let spec = match self.spec() {
            spec if spec.state == state => spec,
            TenancySpec { state: DesiredState::Closed, .. } => return Err(closed()),
            mut spec if state == DesiredState::Closed => {
                hostnames::set(&mut spec, Vec::new(), self.observed, self.context);
                TenancySpec {
                    state,
                    reason: reason.into(),
                    close_jobs_until: close_deadline(self.observed, self.context),
                    ..spec
                }
            }
            spec => TenancySpec { state, reason: reason.into(), ..spec },
        };
        Ok(RecordChange::of_spec(spec))
    }

    pub fn control_rollout(&self, order: RolloutCommand) -> Result<RecordChange, Rejection> {
        let record = self.recorded()?;
        let canaries = Canary::all(self.observed, record, self.context.settings, self.context.now);
        rollout_control::apply(record, &canaries, order).map(RecordChange::of_spec)
    }

    pub fn check_active(&self) -> Result<(), Rejection> {
        match (self.record.map(|record| record.spec.state), self.observed.namespace()) {
            (Some(DesiredState::Closed), _) => Err(closed()),
            (Some(DesiredState::Suspended), _) => Err(Rejection::Conflict("the lease is suspended; resume it first".into())),
            (None, Some((_, namespace))) if !namespace.ours => Err(Rejection::Conflict(
                "the lease's namespace was made by another provider daemon, and deploying over it would restart its pods; run `leasehold adopt` first".into(),
            )),
            _ => Ok(()),
        }
    }

    pub fn deploy(&self, text: &str, group: Option<&str>) -> Result<RecordChange, Rejection> {
        self.check_active()?;
        let document = Document::parse(text.as_bytes())?;
        let (manifest, group) = (document.manifest(), document.manifest().group(group)?);
        let built = Builder::new(&self.request.lease, group, self.context.settings).build();
        let found = built.map_or_else(|refusal| refusal.0, |built| built.warnings);
        let warnings = Refusal::unless_clean(document.place([(group, found)]))?;

        let can_run = |record: &LeaseRecord| Target::choose(self.observed, record, &record.status.fallback).is_ok();
        let current = self.record.filter(|record| !record.has_failed() && can_run(record));
        let current = current.and_then(|record| self.observed.revision(record.spec.revision));
        if current.is_some_and(|current| current.manifest == *manifest && current.group == group.name) {
            return Ok(RecordChange { warnings, ..RecordChange::of_spec(self.spec()) });
        }
        let mut change = self.revise(manifest, group, Cause::Deploy, |_| None)?;
        change.warnings.splice(..0, warnings);
        Ok(change)
    }

    pub fn rollback(&self, number: Option<u32>) -> Result<RecordChange, Rejection> {
        let LeaseRecord { spec, status, .. } = self.recorded()?;
        self.check_active()?;
        let version = |number| spec.revisions.iter().find(|entry| entry.number == number).map(|entry| &entry.version);
        let is_deployed = status.state_of(spec.revision) == RevisionState::Deployed;
        let mut earlier = status
            .revisions
            .iter()
            .rev()
            .filter(|r| r.deployed_at.is_some() && r.number < spec.revision)
            .map(|r| r.number);
        let number =
            number.or_else(|| earlier.find(|number| !is_deployed || version(*number) != version(spec.revision)));
        let number = number.ok_or_else(|| {
            Rejection::Conflict("no other manifest was ever deployed, so there is none to go back to".into())
        })?;
        let old = self.readable(number)?;
        Builder::new(&self.request.lease, old.group(), self.context.settings).build()?;
        self.revise(&old.manifest, old.group(), Cause::Rollback(number), |_| None)
    }

    pub fn retry(&self) -> Result<RecordChange, Rejection> {
        let LeaseRecord { spec, status, .. } = self.recorded()?;
        self.check_active()?;
        if status.state_of(spec.revision) != RevisionState::Failed {
            return Err(Rejection::Conflict("its last update has not failed, so there is nothing to retry".into()));
        }
        let (failed, cause) = (self.readable(spec.revision)?, spec.revisions.last().map(|entry| entry.cause.clone()));
        Builder::new(&self.request.lease, failed.group(), self.context.settings).build()?;
        self.revise(&failed.manifest, failed.group(), cause.filter(Cause::is_rollback).unwrap_or(Cause::Retry), |_| {
            None
        })
    }

    pub fn restart(&self, services: &[String], pull: bool) -> Result<RecordChange, Rejection> {
        let record = self.recorded()?;
        self.check_active()?;
        // With a revision lost, what runs is unknown, and the wanted one may be an update that has failed.
        let target = Target::choose(self.observed, record, &record.status.fallback)
            .map_err(|lost| Rejection::NotFound(format!("revision {lost} cannot be read; send the manifest again")))?;
        let current = self.readable(target.choice.values().next().copied().unwrap_or(record.spec.revision))?;
        // The new revision has the whole manifest, and would start the parts of it that have failed.
        if !target.choice.is_empty() && target.choice != running::all_of(current) {
            return Err(Rejection::Conflict(
                "only a part of a failed revision runs; deploy, retry or roll back first".into(),
            ));
        }
        if let Some(unknown) = services.iter().find(|name| current.service(name).is_none()) {
            let known: Vec<&str> = current.group().service_names().collect();
            return Err(Rejection::NotFound(format!(
                "the lease has no service {}; it has {}",
                quote(unknown),
                known.join(", ")
            )));
        }
        self.revise(&current.manifest, current.group(), Cause::Restart, |name| {
            (services.is_empty() || services.iter().any(|service| service == name)).then_some(pull)
        })
    }

    fn readable(&self, number: u32) -> Result<&Revision, Rejection> {
        let missing =
            || Rejection::NotFound(format!("revision {number} is not kept; `leasehold history` lists those that are"));
        self.observed.revision(number).ok_or_else(missing)
    }

    /// A new revision. `restarts` says, for a service that gets new pods even if unchanged, whether they pull afresh.
    fn revise(
        &self,
        manifest: &Manifest,
        group: &Group,
        cause: Cause,
        restarts: impl Fn(&str) -> Option<bool>,
    ) -> Result<RecordChange, Rejection> {
        let (lease, settings) = (&self.request.lease, self.context.settings);
        let mut spec = self.spec();
        let mut faults = volumes::violations(self.observed, group);
        let routed = group.services.iter().flat_map(Service::exposes).filter(|expose| expose.is_ingress());
        hostnames::set(
            &mut spec,
            routed.flat_map(|expose| expose.hosts().iter().cloned()).collect(),
            self.observed,
            self.context,
        );
        let warnings = hostnames::check(&spec, self.context, &mut faults);
        if !faults.is_empty() {
            return Err(Rejection::Conflict(faults.join("\n")));
        }

        // A lease that lost its record goes on from the revisions that are left.
        let is_unrecorded = self.record.is_none() && self.observed.namespace().is_some();
        let leftovers = self.observed.all_revisions().filter(|_| is_unrecorded);
        let number = leftovers.map(|revision| revision.number).fold(spec.revision, u32::max).saturating_add(1);
        if is_unrecorded {
            spec.revisions = self.running_leftovers();
        }
        let (mut templates, mut rendered) = (BTreeMap::new(), BTreeMap::new());
        for service in &group.services {
            let restart = restarts(&service.name).map(|pull| RestartRequest { revision: number, pull });
            let pinned =
                restart.is_none().then(|| self.running_pinned(group, service)).flatten().unwrap_or_else(|| {
                    let rendering = rendered.entry(service.name.clone()).or_insert(Rendering {
                        restart,
                        expands_env: spec.adopted.is_some(),
                        ..Rendering::default()
                    });
                    PinnedTemplate::new(lease, group, service, settings, rendering)
                });
            templates.insert(service.name.clone(), pinned);
        }
        // A retry or a restart of what a fleet is ramping goes no further than the fleet allows.
        let is_again = self.observed.revision(spec.revision).is_some_and(|wanted| wanted.manifest == *manifest);
        if let Some(fleet) = spec.fleet.as_mut().filter(|it| is_again && it.revision == spec.revision && it.share < 100)
        {
            fleet.revision = number;
        }
        let revision =
            Revision { lease: lease.clone(), number, manifest: manifest.clone(), group: group.name.clone(), templates };
        let change = RecordChange::listing(
            revision,
            spec,
            (cause, &self.request.id),
            self.observed,
            settings,
            self.context.now,
        )?;
        Ok(RecordChange { rendered, warnings, ..change })
    }

    fn running_leftovers(&self) -> Vec<RevisionEntry> {
        let readable = self
            .observed
            .revisions
            .iter()
            .filter_map(|(name, stored)| Some((name, stored, stored.content.as_ref().ok()?)));
        let running = readable.filter(|(_, _, revision)| running::running(self.observed, revision).next().is_some());
        let mut entries: Vec<RevisionEntry> = running
            .map(|(name, stored, revision)| RevisionEntry {
                number: revision.number,
                secret: name.clone(),
                version: revision.manifest.version().to_string(),
                cause: Cause::Recovered,
                created_at: Time(stored.created),
                request: String::new(),
                allowance: SurgeAllowance::default(),
            })
            .collect();
        entries.sort_by_key(|entry| entry.number);
        entries.dedup_by_key(|entry| entry.number);
        entries
    }

    /// The template that the service's pods have, or are about to get, if its pod-shaping fields are unchanged.
    fn running_pinned(&self, group: &Group, service: &Service) -> Option<PinnedTemplate> {
        let live = self.observed.workload(&service.name).map(|workload| &workload.template);
        let running = self
            .observed
            .all_revisions()
            .filter_map(|r| r.service(&service.name))
            .filter(|(_, pinned)| Some(&pinned.digest) == live);
        let recorded = self.record.into_iter().flat_map(|record| {
            let wanted =
                Some(record.spec.revision).filter(|number| record.status.state_of(*number) != RevisionState::Failed);
            wanted.into_iter().chain(record.status.fallback.get(&service.name).copied())
        });
        let mut candidates =
            running.chain(recorded.filter_map(|number| self.observed.revision(number)?.service(&service.name)));
        candidates
            .find(|(old, _)| same_shape(&self.request.lease, group, old, service))
            .map(|(_, pinned)| pinned.clone())
            .or_else(|| {
                let (_, live) = self.observed.of_service(&service.name, Kind::is_workload).next()?;
                PinnedTemplate::recovered(&self.request.lease, group, service, &live.json())
            })
            .or_else(|| adopted_template::recover(self.observed, group, service, self.context.settings))
    }
}

fn closed() -> Rejection {
    Rejection::Conflict("the lease is closed, and stays so; deploy under a new lease".into())
}

/// For a lease that is being closed. A suspended one may run no pod, and one that never ran has nothing to wind up.
pub(crate) fn close_deadline(observed: &Observed, context: &IntakeContext<'_>) -> Option<Time> {
    let record = observed.readable_record().filter(|record| record.spec.state == DesiredState::Active)?;
    let mut services = observed.revision(record.status.deployed?)?.services();
    let has_jobs = services.any(|(service, _)| !policy::of(service, context.settings).jobs.close.is_empty());
    has_jobs.then(|| Time(later(context.now, context.settings.policies.close_deadline)))
}
