//! The room that an update gets beyond its lease: extra pods for a surge or a canary, and one pod for its jobs.

use super::{
    admission::{Admission, no_room},
    change::RecordChange,
};
use crate::{
    base::{
        diagnostic::{Diagnostic, quote},
        rejection::Rejection,
    },
    builder::names,
    capacity::fit::Shortfall,
    observed::running,
    plan::jobs::{self, Hook},
    record::{revision::Revision, tenancy::SurgeAllowance},
    rollout::{canary, fleet_ramp},
};

/// Each try runs the whole fit, and holds up other admissions.
const MAX_SINGLE_TRIES: usize = 16;

/// What one service's update asks for.
struct SurgeRequest<'a> {
    service: &'a str,
    pods: u32,
    is_progressive: bool,
    has_analysis_job: bool,
}

impl SurgeRequest<'_> {
    fn grant(&self, allowance: &mut SurgeAllowance) {
        let pods = if self.is_progressive { &mut allowance.canaries } else { &mut allowance.surges };
        pods.insert(self.service.into(), self.pods);
        allowance.jobs.extend(self.has_analysis_job.then(|| self.service.into()));
    }
}

fn in_place(service: &str, obstacle: &str) -> Diagnostic {
    let message = format!("service {} is updated in place, within its leased count, as {obstacle}", quote(service));
    Diagnostic::warning(message, "its policy's steps and analysis are skipped this time")
}

impl Admission<'_> {
    /// Writes it into `change`. An update that gets no extra pods rolls in place, and one that gets no job is refused.
    pub fn allow(&self, change: &mut RecordChange, revision: &Revision) -> Result<(), Rejection> {
        let (upgrading, requests) = self.requests(change, revision);
        if !upgrading.is_empty() {
            self.try_with(change, revision, |it| it.jobs.extend(upgrading.iter().cloned())).map_err(|shortfalls| {
                let names: Vec<String> = upgrading.iter().map(|name| quote(name)).collect();
                let (names, shortfalls) = (names.join(", "), no_room(&shortfalls));
                Rejection::NoRoom(format!(
                    "the upgrade job of {names} needs a pod beside the running ones\n{shortfalls}"
                ))
            })?;
        }
        let grant_all = |it: &mut SurgeAllowance| requests.iter().for_each(|request| request.grant(it));
        if requests.is_empty() || self.try_with(change, revision, grant_all).is_ok() {
            return Ok(());
        }
        for (tried, request) in requests.iter().enumerate() {
            if tried >= MAX_SINGLE_TRIES || self.try_with(change, revision, |it| request.grant(it)).is_err() {
                change.warnings.push(in_place(request.service, "there is no room for extra pods"));
            }
        }
        Ok(())
    }

    /// The services that owe an upgrade job, and those that may have extra pods. Warns of those that may not.
    fn requests<'r>(&self, change: &mut RecordChange, revision: &'r Revision) -> (Vec<String>, Vec<SurgeRequest<'r>>) {
        let (limits, mut upgrading, mut requests) = (&self.settings.policies, Vec::new(), Vec::new());
        let deployed = self.observed.readable_record().filter(|record| record.status.deployed.is_some());
        let fallback = deployed.map(|record| running::fallback(self.observed, record)).unwrap_or_default();
        for (service, pinned) in revision.services() {
            let (policy, name) = (fleet_ramp::policy_of(&change.spec, service, self.settings), &service.name);
            let old = fallback.get(name).and_then(|number| self.observed.revision(*number)?.service(name));
            if old.is_none() && fallback.contains_key(name) && policy.is_progressive() {
                change.warnings.push(in_place(name, "the revision that it runs cannot be read"));
            }
            let Some((old, _)) = old.filter(|(_, old)| old.digest != pinned.digest) else { continue };
            if !policy.jobs.upgrade.is_empty()
                && jobs::owed(self.observed, (service, pinned), &change.spec) == Some(Hook::Upgrade)
            {
                upgrading.push(name.clone());
            }

            let is_progressive = policy.is_progressive();
            let percent = if service.resources.gpu.units > 0 { limits.gpu_surge } else { limits.surge };
            let allowed = (service.count as usize * percent).div_ceil(100).try_into().unwrap_or(u32::MAX);
            let pods = if is_progressive { service.count } else { policy.surge.min(service.count) }.min(allowed);
            let canary = names::canary(name);
            let is_name_taken = revision.service(&canary).is_some() || self.observed.workload(&canary).is_some();
            let obstacle = match () {
                () if service.is_stateful() || !(is_progressive || policy.surge > 0) => continue,
                () if pods == 0 => "this provider allows it no extra pods",
                () if is_progressive && !canary::has_same_ports(old, service) => "its ports change",
                () if is_progressive && is_name_taken => "another service has the name of its canary",
                () => {
                    let has_analysis_job = policy.metrics().any(|metric| metric.job.is_some());
                    requests.push(SurgeRequest { service: name, pods, is_progressive, has_analysis_job });
                    continue;
                }
            };
            change.warnings.push(in_place(name, obstacle));
        }
        (upgrading, requests)
    }

    fn try_with(
        &self,
        change: &mut RecordChange,
        revision: &Revision,
        grant: impl FnOnce(&mut SurgeAllowance),
    ) -> Result<(), Vec<Shortfall>> {
        let mut spec = change.spec.clone();
        if let Some(entry) = spec.revisions.last_mut() {
            grant(&mut entry.allowance);
        }
        let shortfalls = if self.settings.capacity.admission { self.shortfalls(&spec, revision) } else { Vec::new() };
        if !shortfalls.is_empty() {
            return Err(shortfalls);
        }
        change.spec = spec;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        capacity::{lease_allocation, ledger::Ledger, supply::Supply, tests::node},
        intake::request::LeaseCommand,
        observed::node::Node,
        simulator::instant::{World, sdl},
    };

    /// The canary pods that an update of four replicas gets, and its warnings.
    fn granted(gpu: &Value, setting: (&str, &str)) -> (u32, usize) {
        let policy = "LEASEHOLD_POLICY={readiness: {tcp: 80}, drain: 5s, canary: [{pause: manual}]}";
        let services = |image: &str| json!({"web": {"image": image, "count": 4, "gpu": gpu, "env": [policy]}});
        let mut world = World::new(&[("admission", "false"), setting]);
        world.deploy(&services("old")).unwrap();
        let update = LeaseCommand::Deploy { document: sdl(&services("new")), group: None, on_chain: false };
        let mut change = world.decide(update).unwrap();
        let admission = Admission {
            observed: &world.observed,
            ledger: &Ledger::default(),
            settings: &world.settings,
            now: world.now,
        };
        admission.admit(&mut change).unwrap();
        let refusals = change.warnings.iter().filter(|warning| warning.message().contains("allows it no extra pods"));
        (change.spec.revisions[1].allowance.extra_pods("web"), refusals.count())
    }

    #[test]
    fn extra_pods_with_cards_need_an_allowance_of_their_own() {
        let gpu = json!({"units": 1, "attributes": {"vendor": {"nvidia": [{"model": "t4"}]}}});
        assert_eq!(granted(&Value::Null, ("surge-allowance", "50")), (2, 0));
        assert_eq!(granted(&gpu, ("surge-allowance", "50")), (0, 1));
        assert_eq!(granted(&gpu, ("gpu-surge-allowance", "10")), (1, 0));
    }

    /// The services that get an extra pod when three, of one CPU each, are updated on a node with `cpus`.
    fn surging(cpus: u32, jobs: &str) -> Result<Vec<String>, Rejection> {
        let policy = format!("LEASEHOLD_POLICY={{surge: 1{jobs}}}");
        let services = |image: &str| ["a", "b", "c"].map(|name| (name, json!({"image": image, "env": [policy]})));
        let services = |image| services(image).into_iter().collect::<Value>();
        let mut world = World::new(&[]);
        world.deploy(&services("old")).unwrap();
        let (mut ledger, namespace) = (Ledger::default(), world.id.namespace());
        let size = json!({"cpu": cpus.to_string(), "memory": "1Ti"});
        ledger.supply("node", Some(Supply::Node(Node::read(&node("node", &size, &Value::Null)).into())));
        ledger.set_allocation(
            &namespace,
            lease_allocation::of(&world.observed, ledger.claims_of(&namespace), &world.settings),
        );
        let update = LeaseCommand::Deploy { document: sdl(&services("new")), group: None, on_chain: false };
        let mut change = world.decide(update).unwrap();
        Admission { observed: &world.observed, ledger: &ledger, settings: &world.settings, now: world.now }
            .admit(&mut change)?;
        Ok(change.spec.revisions[1].allowance.surges.keys().cloned().collect())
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
