//! Makes a lease's next revision. A service keeps the pod template that it has unless its pods must change, which is
//! why an update restarts no other service.

use std::collections::{BTreeMap, btree_map::Entry};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{adopted_template, change::RecordChange, context::Intake, hardware, hostnames, volumes};
use crate::{
    base::rejection::Rejection,
    builder::{
        hardware::{GroupHardware, OrderedHardware},
        object::Kind,
    },
    manifest::{
        Group, Manifest,
        service::{Service, ServiceName},
    },
    observed::running,
    record::{
        cause::Cause,
        fingerprint,
        revision::Revision,
        status::RevisionState,
        template::{PinnedTemplate, Rendering, RestartRequest},
        tenancy::{RevisionEntry, SurgeAllowance, TenancySpec},
    },
};

/// The services that get new pods even if they are unchanged.
#[derive(Clone, Copy)]
pub(super) struct Restarts<'a> {
    /// Their names. An empty list means all.
    pub services: &'a [ServiceName],
    /// The new pods pull their image afresh.
    pub pull: bool,
}

impl Restarts<'_> {
    fn includes(self, service: &Service) -> bool {
        self.services.is_empty() || self.services.contains(&service.name)
    }
}

impl Intake<'_> {
    /// The change that makes the lease want a new revision, which runs `group` of `manifest`.
    pub fn revise(
        &self,
        manifest: &Manifest,
        group: &Group,
        ordered: &OrderedHardware,
        cause: Cause,
        restarts: Option<Restarts<'_>>,
    ) -> Result<RecordChange, Rejection> {
        let lease = &self.request.lease;
        let settings = self.context.settings;
        let mut spec = self.spec();

        // Where proofs are no longer taken, no look-up will free a contested host, so a manifest asks for it anew.
        if cause == Cause::Deploy && !settings.dns.accepts_proof {
            spec.contested.clear();
        }
        hostnames::set(&mut spec, hostnames::accepted_by(group), self.observed, self.context);
        let hosts = hostnames::check_and_contest(&mut spec, self.context);
        let faults = [volumes::violations(self.observed, group), hosts.faults].concat();
        if !faults.is_empty() {
            return Err(Rejection::Conflict(faults.join("\n")));
        }

        let mut last_number = spec.revision;
        // A lease that lost its record goes on from the revisions that are left.
        if self.record.is_none() && self.observed.namespace().is_some() {
            last_number = self.observed.all_revisions().map(|revision| revision.number).fold(last_number, u32::max);
            spec.revisions = self.running_leftovers();
        }
        let number = last_number.saturating_add(1);

        let restart_of = |service: &Service| {
            let restarts = restarts.filter(|restarts| restarts.includes(service))?;
            Some(RestartRequest { revision: number, pull: restarts.pull })
        };
        let mut templates = BTreeMap::new();
        for service in group.services.iter().filter(|service| restart_of(service).is_none()) {
            if let Some(pinned) = self.reusable_template(service)
                && hardware::suits(&pinned, service, ordered)
            {
                templates.insert(service.name.clone(), pinned);
            }
        }
        let reused = group.services.iter().filter_map(|service| Some((service, templates.get(&service.name)?)));
        let kept_hardware = self.kept_hardware(reused, ordered);
        // Admission replaces what is only assumed here.
        let hardware = kept_hardware.clone().or(GroupHardware::assumed(ordered, settings));
        let mut rendered = BTreeMap::new();
        for service in &group.services {
            if let Entry::Vacant(template) = templates.entry(service.name.clone()) {
                let rendering = Rendering {
                    restart: restart_of(service),
                    hardware: hardware.clone(),
                    expands_env: spec.adopted.is_some(),
                    ..Rendering::default()
                };
                template.insert(PinnedTemplate::new(lease, group, service, settings, &rendering));
                rendered.insert(service.name.clone(), rendering);
            }
        }
        self.hand_ramp_on(&mut spec, manifest, number);

        let revision = Revision::new(lease.clone(), number, manifest.clone(), group, templates);
        let now = self.context.now;
        let change =
            RecordChange::with_revision(revision, spec, cause, &self.request.id, self.observed, settings, now)?;
        Ok(RecordChange { rendered, ordered: ordered.clone(), kept_hardware, warnings: hosts.warnings, ..change })
    }

    /// Puts revision `number` under the fleet's ramp, if it has the manifest that the fleet is ramping. A retry or a
    /// restart of that goes no further than the fleet allows.
    fn hand_ramp_on(&self, spec: &mut TenancySpec, manifest: &Manifest, number: u32) {
        let is_same_manifest = self.observed.revision(spec.revision).is_some_and(|wanted| wanted.manifest == *manifest);
        if is_same_manifest
            && let Some(fleet) = &mut spec.fleet
            && fleet.revision == spec.revision
            && fleet.share < 100
        {
            fleet.revision = number;
        }
    }

    /// The history of a lease that lost its record: an entry for each stored revision that a workload still runs.
    fn running_leftovers(&self) -> Vec<RevisionEntry> {
        let mut entries = Vec::new();
        for (secret, stored) in &self.observed.revisions {
            if let Ok(revision) = &stored.content
                && running::services_running(self.observed, revision).next().is_some()
            {
                entries.push(RevisionEntry {
                    number: revision.number,
                    secret: secret.clone(),
                    version: revision.manifest.version().to_string(),
                    cause: Cause::Recovered,
                    created_at: Time(stored.created),
                    request: String::new(),
                    allowance: SurgeAllowance::default(),
                    updated_in_place: BTreeMap::new(),
                });
            }
        }
        entries.sort_by_key(|entry| entry.number);
        entries.dedup_by_key(|entry| entry.number);
        entries
    }

    /// The template that the service's pods have, or are about to get, if its pod-shaping fields are unchanged.
    fn reusable_template(&self, service: &Service) -> Option<PinnedTemplate> {
        self.stored_template(service)
            .or_else(|| self.template_of_workload(service))
            .or_else(|| adopted_template::recover(self.observed, service, self.context.settings))
    }

    /// A template for `service` from a stored revision: the one that runs, or else the wanted one, or else the fallback.
    fn stored_template(&self, service: &Service) -> Option<PinnedTemplate> {
        let name = &service.name;
        let live_digest = self.observed.workload(name).map(|workload| &workload.template);
        let running = self
            .observed
            .all_revisions()
            .filter_map(|revision| revision.service(name))
            .filter(|(_, pinned)| Some(&pinned.id) == live_digest);

        let mut recorded_numbers = Vec::new();
        if let Some(record) = self.record {
            if record.status.state_of(record.spec.revision) != RevisionState::Failed {
                recorded_numbers.push(record.spec.revision);
            }
            recorded_numbers.extend(record.status.fallback.get(name));
        }
        let recorded = recorded_numbers.into_iter().filter_map(|number| self.observed.revision(number)?.service(name));

        let (_, pinned) = running.chain(recorded).find(|(old, _)| fingerprint::has_same_pods(old, service))?;
        Some(pinned.clone())
    }

    /// A template for `service` from its live workload, for a lease whose revisions are lost.
    fn template_of_workload(&self, service: &Service) -> Option<PinnedTemplate> {
        let (_, live) = self.observed.of_service(&service.name, Kind::is_workload).next()?;
        PinnedTemplate::recovered(&self.request.lease, service, &live.json(), self.context.settings)
    }
}
