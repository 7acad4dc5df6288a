//! The room that an update gets beyond its lease: extra pods for a surge, a canary or an experiment, and one pod for its jobs.

use super::{
    admission::{Admission, no_room},
    change::RecordChange,
};
use crate::{
    base::{
        diagnostic::{Diagnostic, quote},
        rejection::Rejection,
    },
    builder::{canary_steps::pods_for_experiments, policy, role::PodRole},
    capacity::fit::Shortfall,
    manifest::{
        policy::Policy,
        service::{Service, ServiceName},
    },
    observed::running::{self, RevisionChoice},
    plan::jobs::{self, Hook},
    record::{
        cause::Cause,
        revision::Revision,
        template::hardware_of,
        tenancy::{SurgeAllowance, TenancySpec},
    },
    rollout::{canary, fleet_ramp},
};

/// The most services that are tried one by one. Each try runs the whole fit, and holds up other admissions.
const MAX_SINGLE_TRIES: usize = 16;
/// The most warnings that are stored with a revision, as the record lists many revisions.
const MAX_STORED_WARNINGS: usize = 16;

/// Why a service whose policy asks for extra pods is updated in place.
#[derive(Debug, thiserror::Error)]
enum SurgeError {
    #[error("the revision that it runs cannot be read")]
    UnreadableRevision,
    #[error("this provider allows it no extra pods")]
    NotAllowed,
    #[error("its experiment needs {needed} extra pods, and this provider allows it {allowed}")]
    TooFewForExperiment { needed: u32, allowed: u32 },
    #[error("its ports change")]
    PortsChange,
    #[error("another service has the name of its canary, its baseline or its candidate")]
    CanaryNameTaken,
    #[error("there is no room for extra pods")]
    NoRoom,
}

impl SurgeError {
    /// Warns the sender of `change` that `service` is updated in place, and stores that for the tenant's events.
    fn report(&self, service: &ServiceName, change: &mut RecordChange) {
        let message = format!("service {} is updated in place, within its leased count, as {self}", quote(service));
        let warning = Diagnostic::warning(message, "its policy's steps and analysis are skipped this time");
        if let Some(entry) = change.spec.revisions.last_mut()
            && entry.updated_in_place.len() < MAX_STORED_WARNINGS
        {
            entry.updated_in_place.insert(service.clone(), warning.to_string());
        }
        change.warnings.push(warning);
    }
}

/// The extra pods that one service's update asks for.
struct SurgeRequest<'a> {
    service: &'a ServiceName,
    pods: u32,
    /// The pods are those of a canary or a blue-green update, and not the surge of a rolling one.
    is_progressive: bool,
    has_analysis_job: bool,
    has_experiment: bool,
}

impl SurgeRequest<'_> {
    fn grant(&self, allowance: &mut SurgeAllowance) {
        let pods = if self.is_progressive { &mut allowance.canaries } else { &mut allowance.surges };
        pods.insert(self.service.clone(), self.pods);
        if self.has_analysis_job {
            allowance.jobs.insert(self.service.clone());
        }
    }
}

/// All that an update asks for beyond its lease.
#[derive(Default)]
struct ExtraRoom<'a> {
    /// The services that are owed an upgrade job.
    upgrading: Vec<ServiceName>,
    /// The requests of the services that may have extra pods.
    surges: Vec<SurgeRequest<'a>>,
    /// The services that may not, each with the reason.
    refused: Vec<(&'a ServiceName, SurgeError)>,
}

impl Admission<'_> {
    /// Writes the update's [`SurgeAllowance`] into `change`. An update that gets no extra pods rolls in place. One that
    /// gets no pod for its upgrade jobs is refused, and so is a new manifest that gets none for its experiments.
    pub fn allow(&self, change: &mut RecordChange, revision: &Revision) -> Result<(), Rejection> {
        let ExtraRoom { upgrading, surges, refused } = self.extra_room(&change.spec, revision);
        for (service, error) in refused {
            if matches!(error, SurgeError::TooFewForExperiment { .. }) && brings_new_version(change) {
                return Err(Rejection::Invalid(format!(
                    "service {} cannot be updated, as {error}; lower the experiment's `replicas`, put it before the steps \
                     that give the canary pods, or remove it",
                    quote(service)
                )));
            }
            error.report(service, change);
        }
        if !upgrading.is_empty() {
            self.grant_upgrade_jobs(change, revision, &upgrading)?;
        }
        let (required, optional): (Vec<_>, Vec<_>) =
            surges.into_iter().partition(|request| request.has_experiment && brings_new_version(change));
        if !required.is_empty() {
            self.grant_experiments(change, revision, &required)?;
        }
        if !optional.is_empty() {
            self.grant_surges(change, revision, &optional);
        }
        Ok(())
    }

    /// Gives each of `services` a pod for its jobs, or refuses the update.
    fn grant_upgrade_jobs(
        &self,
        change: &mut RecordChange,
        revision: &Revision,
        services: &[ServiceName],
    ) -> Result<(), Rejection> {
        let granted = self.try_grant(change, revision, |allowance| allowance.jobs.extend(services.iter().cloned()));
        granted.map_err(|shortfalls| {
            let names = services.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ");
            let shortfalls = no_room(&shortfalls);
            Rejection::NoRoom(format!("the upgrade job of {names} needs a pod beside the running ones\n{shortfalls}"))
        })
    }

    /// Grants the `requests` of the services that have experiments, or refuses the update.
    fn grant_experiments(
        &self,
        change: &mut RecordChange,
        revision: &Revision,
        requests: &[SurgeRequest<'_>],
    ) -> Result<(), Rejection> {
        self.try_grant(change, revision, |allowance| grant_all(requests, allowance)).map_err(|shortfalls| {
            let names = requests.iter().map(|request| quote(request.service)).collect::<Vec<_>>().join(", ");
            let shortfalls = no_room(&shortfalls);
            Rejection::NoRoom(format!(
                "the canary and the experiment of {names} need pods beside the running ones\n{shortfalls}"
            ))
        })
    }

    /// Grants all the `requests` if they fit together, and otherwise each that fits after those before it.
    fn grant_surges(&self, change: &mut RecordChange, revision: &Revision, requests: &[SurgeRequest<'_>]) {
        let all_at_once = self.try_grant(change, revision, |allowance| grant_all(requests, allowance));
        if all_at_once.is_ok() {
            return;
        }
        for (tried, request) in requests.iter().enumerate() {
            if tried < MAX_SINGLE_TRIES {
                let alone = self.try_grant(change, revision, |allowance| request.grant(allowance));
                if alone.is_ok() {
                    continue;
                }
            }
            SurgeError::NoRoom.report(request.service, change);
        }
    }

    /// Lets `grant` add to the allowance in `change`, and keeps the result only if it fits.
    fn try_grant(
        &self,
        change: &mut RecordChange,
        revision: &Revision,
        grant: impl FnOnce(&mut SurgeAllowance),
    ) -> Result<(), Vec<Shortfall>> {
        let mut spec = change.spec.clone();
        if let Some(entry) = spec.revisions.last_mut() {
            grant(&mut entry.allowance);
        }
        let is_on_fabric = hardware_of(revision.services()).fabric.is_some();
        let shortfalls = if is_on_fabric {
            self.shortfalls_on_todays_nodes(&spec, revision)
        } else {
            self.shortfalls(&spec, revision)
        };
        if !shortfalls.is_empty() {
            return Err(shortfalls);
        }
        change.spec = spec;
        Ok(())
    }

    /// What the services whose templates `revision` changes ask for.
    fn extra_room<'r>(&self, spec: &TenancySpec, revision: &'r Revision) -> ExtraRoom<'r> {
        let fallback = match self.observed.readable_record() {
            Some(record) if record.status.deployed.is_some() => running::fallback(self.observed, record),
            _ => RevisionChoice::new(),
        };
        let mut room = ExtraRoom::default();
        for (service, pinned) in revision.services() {
            let name = &service.name;
            let Some(old_number) = fallback.get(name) else { continue };
            let policy = fleet_ramp::policy_of(spec, service, self.settings);
            let Some((old, old_pinned)) = self.observed.revision(*old_number).and_then(|old| old.service(name)) else {
                if policy.is_progressive() {
                    room.refused.push((name, SurgeError::UnreadableRevision));
                }
                continue;
            };
            if old_pinned.id == pinned.id {
                continue;
            }
            if !policy.jobs.upgrade.is_empty()
                && jobs::owed(self.observed, service, pinned, spec) == Some(Hook::Upgrade)
            {
                room.upgrading.push(name.clone());
            }
            let asks_for_pods = policy.is_progressive() || policy.surge > 0;
            if asks_for_pods && !service.is_stateful() {
                let skips_steps = self.observed.readable_record().is_some_and(|record| {
                    canary::needs_no_trial(
                        self.observed,
                        spec,
                        &record.status,
                        (service, pinned),
                        policy.rollback_window,
                    )
                });
                match self.surge_request(old, service, &policy, skips_steps, revision) {
                    Ok(request) => room.surges.push(request),
                    Err(error) => room.refused.push((name, error)),
                }
            }
        }
        room
    }

    /// The extra pods that `policy` asks for in the update from `old` to `service`, as far as the provider allows.
    fn surge_request<'r>(
        &self,
        old: &Service,
        service: &'r Service,
        policy: &Policy,
        skips_steps: bool,
        revision: &Revision,
    ) -> Result<SurgeRequest<'r>, SurgeError> {
        let is_progressive = policy.is_progressive();
        let allowed = policy::allowed_extra_pods(service, self.settings);
        let needed = if skips_steps { 0 } else { pods_for_experiments(policy.steps(), service.count) };
        if needed > allowed {
            return Err(SurgeError::TooFewForExperiment { needed, allowed });
        }
        let has_experiment = needed > 0;
        let wanted = if is_progressive { service.count.max(needed) } else { policy.surge.min(service.count) };
        let pods = wanted.min(allowed);
        if pods == 0 {
            return Err(SurgeError::NotAllowed);
        }
        if is_progressive {
            if !canary::has_same_ports(old, service) {
                return Err(SurgeError::PortsChange);
            }
            let roles: &[PodRole] = if has_experiment { &PodRole::TEMPORARY } else { &[PodRole::Canary] };
            let mut names = roles.iter().map(|role| ServiceName::new(role.object_name(&service.name)));
            if names.any(|name| revision.service(&name).is_some() || self.observed.workload(&name).is_some()) {
                return Err(SurgeError::CanaryNameTaken);
            }
        }
        let has_analysis_job = policy.metrics().any(|metric| metric.job.is_some());
        Ok(SurgeRequest { service: &service.name, pods, is_progressive, has_analysis_job, has_experiment })
    }
}

fn grant_all(requests: &[SurgeRequest<'_>], allowance: &mut SurgeAllowance) {
    for request in requests {
        request.grant(allowance);
    }
}

/// Whether `change` brings a manifest that its tenant wants tried. A rollback or a restart must work whatever room there is.
fn brings_new_version(change: &RecordChange) -> bool {
    change.spec.revisions.last().is_some_and(|entry| matches!(entry.cause, Cause::Deploy | Cause::Retry))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        capacity::{lease_allocation, ledger::Ledger, ledger_object::LedgerObject, tests::node},
        intake::request::LeaseCommand,
        lease::LeaseNamespace,
        observed::node::Node,
        simulator::instant::{World, sdl},
    };

    /// The canary pods that an update of four replicas gets, and its warnings.
    fn granted(gpu: &Value, setting: (&str, &str)) -> (u32, usize) {
        let policy = "LEASEHOLD_POLICY={readiness: {tcp: 80}, drain: 5s, canary: [{pause: manual}]}";
        let services = |image: &str| json!({"web": {"image": image, "count": 4, "gpu": gpu, "env": [policy]}});
        let mut world = World::new(&[("admission", "false"), setting]);
        world.deploy(&services("old")).unwrap();
        let update = LeaseCommand::deploy(sdl(&services("new")), None);
        let mut change = world.decide(update).unwrap();
        let admission = Admission {
            observed: &world.observed,
            ledger: &Ledger::default(),
            settings: &world.settings,
            now: world.now,
        };
        admission.admit(&mut change).unwrap();
        let refusals = change.warnings.iter().filter(|warning| warning.message().contains("allows it no extra pods"));
        let entry = &change.spec.revisions[1];
        assert!(refusals.map(ToString::to_string).eq(entry.updated_in_place.values().cloned()));
        (entry.allowance.extra_pods(&"web".into()), entry.updated_in_place.len())
    }

    #[test]
    fn extra_pods_with_gpus_need_an_allowance_of_their_own() {
        let gpu = json!({"units": 1, "attributes": {"vendor": {"nvidia": [{"model": "t4"}]}}});
        assert_eq!(granted(&Value::Null, ("surge-allowance", "50")), (2, 0));
        assert_eq!(granted(&gpu, ("surge-allowance", "50")), (0, 1));
        assert_eq!(granted(&gpu, ("gpu-surge-allowance", "10")), (1, 0));
    }

    /// The extra pods that an update of `count` replicas, of one CPU each, gets for these `steps` on a node with `cpus`.
    fn for_steps(count: u32, steps: &str, cpus: u32, surge: &str) -> Result<u32, Rejection> {
        let policy = format!("LEASEHOLD_POLICY={{canary: [{steps}]}}");
        let services = |image: &str| json!({"web": {"image": image, "count": count, "env": [policy]}});
        let change = admitted(World::new(&[("surge-allowance", surge)]), &services("old"), &services("new"), cpus);
        Ok(change?.spec.revisions[1].allowance.extra_pods(&"web".into()))
    }

    #[test]
    fn an_experiment_gets_its_pods_or_its_update_is_refused() {
        let experiment = "{experiment: {duration: 1m}}";
        let after_half = format!("{{weight: 50}}, {experiment}");
        assert_eq!(for_steps(2, experiment, 4, "100").unwrap(), 2);
        assert_eq!(for_steps(1, experiment, 3, "200").unwrap(), 2);
        assert_eq!(for_steps(2, &after_half, 5, "200").unwrap(), 3);
        assert_eq!(for_steps(2, &format!("{{scale: 4}}, {experiment}"), 6, "200").unwrap(), 4);
        let refusals = [
            (for_steps(1, experiment, 9, "100"), "needs 2 extra pods, and this provider allows it 1"),
            (for_steps(2, &after_half, 9, "100"), "needs 3 extra pods, and this provider allows it 2"),
            (for_steps(2, experiment, 3, "100"), "the experiment of `web` need pods beside the running ones"),
        ];
        for (result, cause) in refusals {
            assert!(result.as_ref().is_err_and(|refusal| refusal.to_string().contains(cause)), "{result:?}");
        }
    }

    #[test]
    fn a_tenant_is_warned_of_just_the_experiments_whose_updates_are_refused() {
        for before in ["", "{weight: 50},", "{scale: 1},", "{mirror: false},", "{analysis: [{http: /}]},"] {
            let steps = format!("{before} {{experiment: {{duration: 5m}}}}");
            for count in 1..=4 {
                let policy = format!("LEASEHOLD_POLICY={{canary: [{steps}]}}");
                let first = LeaseCommand::deploy(sdl(&json!({"web": {"count": count, "env": [policy]}})), None);
                let warnings = World::new(&[]).decide(first).unwrap().warnings;
                let is_warned = warnings.iter().any(|warning| warning.message().contains("updates will be refused"));
                assert_eq!(is_warned, for_steps(count, &steps, 16, "100").is_err(), "{count} replicas with {steps}");
            }
        }
    }

    #[test]
    fn a_restart_needs_no_pods_for_the_experiment_that_it_skips() {
        let mut world = World::new(&[("admission", "false")]);
        world.deploy(&json!({"web": {"env": ["LEASEHOLD_POLICY={canary: [{experiment: {duration: 1m}}]}"]}})).unwrap();
        let mut change = world.decide(LeaseCommand::Restart { services: Vec::new(), pull: false }).unwrap();
        Admission { observed: &world.observed, ledger: &Ledger::default(), settings: &world.settings, now: world.now }
            .admit(&mut change)
            .unwrap();
        assert_eq!(change.spec.revisions[1].allowance.extra_pods(&"web".into()), 1);
    }

    /// The update from the `old` services to the `new` ones, as it is admitted on a node with `cpus`.
    fn admitted(mut world: World, old: &Value, new: &Value, cpus: u32) -> Result<RecordChange, Rejection> {
        world.deploy(old).unwrap();
        let mut ledger = Ledger::default();
        let namespace = LeaseNamespace::of(&world.id);
        let size = json!({"cpu": cpus.to_string(), "memory": "1Ti"});
        ledger.set_object("node", Some(LedgerObject::Node(Node::read(&node("node", &size, &Value::Null)).into())));
        ledger.set_allocation(
            &namespace,
            lease_allocation::of(&world.observed, ledger.claims_of(&namespace), &world.settings),
        );
        let update = LeaseCommand::deploy(sdl(new), None);
        let mut change = world.decide(update).unwrap();
        Admission { observed: &world.observed, ledger: &ledger, settings: &world.settings, now: world.now }
            .admit(&mut change)?;
        Ok(change)
    }

    /// The services that get an extra pod when three, of one CPU each, are updated on a node with `cpus`.
    fn surging(cpus: u32, jobs: &str) -> Result<Vec<String>, Rejection> {
        let policy = format!("LEASEHOLD_POLICY={{surge: 1{jobs}}}");
        let services = |image: &str| ["a", "b", "c"].map(|name| (name, json!({"image": image, "env": [policy]})));
        let services = |image| services(image).into_iter().collect::<Value>();
        let change = admitted(World::new(&[]), &services("old"), &services("new"), cpus)?;
        Ok(change.spec.revisions[1].allowance.surges.keys().map(ToString::to_string).collect())
    }

    #[test]
    fn jobs_get_room_first_and_extra_pods_share_what_is_left() {
        let job = ", jobs: {upgrade: [{command: [migrate]}]}";
        assert_eq!(surging(6, "").unwrap(), ["a", "b", "c"]);
        assert_eq!(surging(5, "").unwrap(), ["a", "b"]);
        assert_eq!(surging(7, job).unwrap(), ["a"]);
        let refusal = surging(5, job).unwrap_err().to_string();
        assert!(refusal.starts_with("the upgrade job of"), "{refusal}");
    }
}
