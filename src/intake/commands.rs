//! What each command does to a lease's record.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    audit,
    change::RecordChange,
    context::Intake,
    hostnames,
    revise::Restarts,
    rollout_control::{self, RolloutCommand},
};
use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal, quote},
        rejection::Rejection,
        time::add_duration,
    },
    builder::{
        Builder,
        hardware::{GroupHardware, OrderedHardware},
        policy,
    },
    manifest::{Group, service::ServiceName, validate},
    observed::running::{self, Target},
    record::{
        cause::Cause,
        revision::Revision,
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord, TenancySpec},
    },
    rollout::canary::Canary,
    sdl::Document,
};

impl Intake<'_> {
    /// Suspends, resumes or closes the lease. It changes nothing if the lease has that `state` already.
    pub fn set_state(&self, state: DesiredState, reason: &str) -> Result<RecordChange, Rejection> {
        // A namespace that lost its record can still be closed.
        if state != DesiredState::Closed || self.observed.objects.is_empty() {
            self.require_record()?;
        }
        audit::check_reason(reason)?;
        let mut spec = self.spec();
        if spec.state == state {
            return Ok(RecordChange::of_spec(spec));
        }
        if spec.state == DesiredState::Closed {
            return Err(closed());
        }
        if state == DesiredState::Closed {
            hostnames::set(&mut spec, Vec::new(), self.observed, self.context);
            spec.close_jobs_until = self.close_jobs_deadline();
        }
        spec.state = state;
        spec.reason = reason.into();
        Ok(RecordChange::of_spec(spec))
    }

    /// Until when the close jobs of a lease that is being closed may run, if any will. A suspended lease may run no pod,
    /// and one that never ran has nothing to wind up.
    fn close_jobs_deadline(&self) -> Option<Time> {
        let settings = self.context.settings;
        let record = self.record.filter(|record| record.spec.state == DesiredState::Active)?;
        let mut services = self.observed.revision(record.status.deployed?)?.services();
        let has_jobs = services.any(|(service, _)| !policy::of(service, settings).jobs.close.is_empty());
        has_jobs.then(|| Time(add_duration(self.context.now, settings.policies.close_deadline)))
    }

    /// Promotes, pauses, resumes or aborts the update that is under way.
    pub fn control_rollout(&self, command: RolloutCommand) -> Result<RecordChange, Rejection> {
        let record = self.require_record()?;
        let canaries = Canary::all(self.observed, record, self.context.settings, self.context.now);
        rollout_control::apply(record, &canaries, command).map(RecordChange::of_spec)
    }

    /// Lets `edit` change which hosts the lease may have. A closed lease has none.
    pub fn edit_hosts(&self, edit: impl FnOnce(&mut TenancySpec)) -> Result<RecordChange, Rejection> {
        let mut spec = self.require_record()?.spec.clone();
        if spec.state != DesiredState::Closed {
            edit(&mut spec);
        }
        Ok(RecordChange::of_spec(spec))
    }

    /// Refuses a lease that is closed, suspended, or another provider daemon's.
    pub fn check_active(&self) -> Result<(), Rejection> {
        let is_foreign = self.observed.namespace().is_some_and(|(_, namespace)| !namespace.is_ours);
        match self.record.map(|record| record.spec.state) {
            Some(DesiredState::Closed) => Err(closed()),
            Some(DesiredState::Suspended) => Err(suspended(&self.spec().reason)),
            None if is_foreign => Err(Rejection::Conflict(
                "the lease's namespace was made by another provider daemon, and deploying over it would restart its \
                 pods; run `leasehold adopt` first"
                    .into(),
            )),
            Some(DesiredState::Active) | None => Ok(()),
        }
    }

    /// Refuses to run `group` if a block meets it or the lease's owner.
    fn check_blocks(&self, group: &Group) -> Result<(), Rejection> {
        self.context.blocks.check_group(&self.request.lease, group, self.context.settings)
    }

    /// Makes a revision of the SDL or the manifest in `text`, unless the lease runs that already or is on its way to it.
    /// `on_chain` is what its order asks of the hardware, if the sender has looked that up.
    pub fn deploy(
        &self,
        text: &str,
        group: Option<&str>,
        on_chain: &OrderedHardware,
    ) -> Result<RecordChange, Rejection> {
        self.context.blocks.check_owner(self.request.lease.owner())?;
        self.check_active()?;
        let document = Document::parse(text.as_bytes())?;
        let manifest = document.manifest();
        let as_written = manifest.group(group)?;
        let ordered = on_chain
            .clone()
            .or(&self.context.reserved)
            .or(&OrderedHardware::of_group(document.group_specs(), &as_written.name));
        let group = &self.in_its_tee(as_written, &ordered);
        self.check_blocks(group)?;
        // A revision holds every group, so this one may be small and the revision still too large.
        validate::check_lease_size(manifest.to_json().len()).map_err(Refusal::from)?;
        let hardware = GroupHardware::assumed(&ordered, self.context.settings);
        let diagnostics =
            match Builder::new(&self.request.lease, group, self.context.settings).with_hardware(hardware).build() {
                Ok(built) => built.warnings,
                Err(refusal) => refusal.0,
            };
        let mut warnings = Refusal::unless_clean(document.place([(as_written, diagnostics)]))?;
        // Only an SDL is known to say all that its order asks for.
        if group.tee_type().is_some() && ordered.tee_type.is_none() && document.group_specs().is_some() {
            warnings.push(Diagnostic::warning(
                "the lease stays in its TEE, though the file asks for none",
                "deploy under a new lease to leave it",
            ));
        }

        let is_unchanged = self.viable_revision().is_some_and(|current| {
            current.manifest == *manifest && *current.group() == **group && !current.has_service_outside_its_tee()
        });
        let asks_for_hosts_anew = !self.context.settings.dns.accepts_proof
            && self.record.is_some_and(|record| !record.spec.contested.is_empty());
        if is_unchanged && !asks_for_hosts_anew {
            return Ok(RecordChange { warnings, ..RecordChange::of_spec(self.spec()) });
        }
        let mut change = self.revise(manifest, group, &ordered, Cause::Deploy, None)?;
        change.warnings.splice(..0, warnings);
        Ok(change)
    }

    /// The wanted revision, unless it has failed, needs a revision that cannot be read, or may not be what runs.
    fn viable_revision(&self) -> Option<&Revision> {
        let record = self.record.filter(|record| !record.is_restored())?;
        if record.has_failed() || Target::choose(self.observed, record, &record.status.fallback).is_err() {
            return None;
        }
        self.observed.revision(record.spec.revision)
    }

    /// Makes a new revision of the manifest of revision `number`, or else of the [`previous_deployed`] one.
    pub fn rollback(&self, number: Option<u32>) -> Result<RecordChange, Rejection> {
        let record = self.require_record()?;
        self.check_active()?;
        let number = number.or_else(|| previous_deployed(record)).ok_or_else(|| {
            Rejection::Conflict("no other manifest was ever deployed, so there is none to go back to".into())
        })?;
        self.deploy_again(number, Cause::Rollback(number))
    }

    /// Makes a new revision of the manifest of the wanted one, which has failed.
    pub fn retry(&self) -> Result<RecordChange, Rejection> {
        let LeaseRecord { spec, status, .. } = self.require_record()?;
        self.check_active()?;
        if status.state_of(spec.revision) != RevisionState::Failed {
            return Err(Rejection::Conflict("its last update has not failed, so there is nothing to retry".into()));
        }
        let cause = match spec.revisions.last() {
            Some(failed) if failed.cause.is_rollback() => failed.cause.clone(),
            _ => Cause::Retry,
        };
        self.deploy_again(spec.revision, cause)
    }

    /// Makes a new revision of the manifest of revision `number`, if today's settings still allow that manifest.
    fn deploy_again(&self, number: u32, cause: Cause) -> Result<RecordChange, Rejection> {
        let old = self.observed.require_revision(number)?;
        self.check_blocks(old.group())?;
        let ordered = OrderedHardware::default();
        let group = &self.in_its_tee(old.group(), &ordered);
        Builder::new(&self.request.lease, group, self.context.settings).build()?;
        self.revise(&old.manifest, group, &ordered, cause, None)
    }

    /// Makes a new revision of the manifest that runs, in which `services` get new pods. With none named, all do.
    pub fn restart(&self, services: &[ServiceName], pull: bool) -> Result<RecordChange, Rejection> {
        let record = self.require_record()?;
        self.check_active()?;
        // With a revision lost, what runs is unknown, and the wanted one may be an update that has failed.
        let target = Target::choose(self.observed, record, &record.status.fallback)
            .map_err(|lost| Rejection::NotFound(format!("{lost}; send the manifest again")))?;
        let current =
            self.observed.require_revision(target.choice.values().next().copied().unwrap_or(record.spec.revision))?;
        // The new revision has the whole manifest, and would start the parts of it that have failed.
        if !target.choice.is_empty() && target.choice != running::all_of(current) {
            return Err(Rejection::Conflict(
                "only a part of a failed revision runs; deploy, retry or roll back first".into(),
            ));
        }
        if let Some(unknown) = services.iter().find(|name| current.service(name).is_none()) {
            let known = current.group().service_names().collect::<Vec<_>>().join(", ");
            return Err(Rejection::NotFound(format!("the lease has no service {}; it has {known}", quote(unknown))));
        }
        self.check_blocks(current.group())?;
        let ordered = OrderedHardware::default();
        self.revise(
            &current.manifest,
            &self.in_its_tee(current.group(), &ordered),
            &ordered,
            Cause::Restart,
            Some(Restarts { services, pull }),
        )
    }
}

/// The last revision before the wanted one that was deployed. If the wanted one is deployed, it is the last with another
/// manifest.
fn previous_deployed(LeaseRecord { spec, status, .. }: &LeaseRecord) -> Option<u32> {
    let version = |number| spec.revisions.iter().find(|entry| entry.number == number).map(|entry| &entry.version);
    let is_wanted_deployed = status.state_of(spec.revision) == RevisionState::Deployed;
    status
        .revisions
        .iter()
        .rev()
        .filter(|revision| revision.deployed_at.is_some() && revision.number < spec.revision)
        .map(|revision| revision.number)
        .find(|number| !is_wanted_deployed || version(*number) != version(spec.revision))
}

/// The refusal of a command for a lease that was suspended for this `reason`, which may be empty.
fn suspended(reason: &str) -> Rejection {
    let why = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
    Rejection::Conflict(format!("the lease is suspended{why}; resume it first"))
}

/// The refusal of a command for a closed lease.
fn closed() -> Rejection {
    Rejection::Conflict("the lease is closed, and stays so; deploy under a new lease".into())
}
