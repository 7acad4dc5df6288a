//! The room that an update gets beyond its lease: extra pods for a surge or a canary, and one pod for its jobs.

use super::{
    admission::{Gate, no_room},
    intake::{Change, Rejection},
    jobs::{self, Hook},
    membership, progressive,
    record::Allowance,
    revision::Revision,
};
use crate::{
    builder::names,
    capacity::fit::Shortfall,
    diagnostic::{Diagnostic, quote},
};

impl Gate<'_> {
    /// Writes it into `change`. An update that gets no extra pods rolls in place, and one that gets no job is refused.
    pub fn allow(&self, change: &mut Change, revision: &Revision) -> Result<(), Rejection> {
        let limits = &self.settings.policies;
        let deployed =
            self.observed.readable_record().map(|record| &record.status).filter(|status| status.deployed.is_some());
        for (service, pin) in revision.services() {
            let (policy, name) = (membership::policy_of(&change.spec, service, self.settings), &service.name);
            let old = deployed.and_then(|status| self.observed.revision(*status.fallback.get(name)?)?.service(name));
            let Some((old, _)) = old.filter(|(_, old)| old.digest != pin.digest) else { continue };
            let upgrades = !policy.jobs.upgrade.is_empty()
                && jobs::owed(self.observed, (service, pin), &change.spec) == Some(Hook::Upgrade);
            let grant_job = |it: &mut Allowance| it.jobs.extend([name.clone()]);
            if upgrades {
                self.try_with(change, revision, grant_job).map_err(|shortfalls| {
                    Rejection::NoRoom(format!(
                        "service {}: its upgrade job needs a pod beside the running ones\n{}",
                        quote(name),
                        no_room(&shortfalls)
                    ))
                })?;
            }

            let percent = if service.resources.gpu.units > 0 { limits.gpu_surge } else { limits.surge };
            let allowed = (service.count as usize * percent).div_ceil(100).try_into().unwrap_or(u32::MAX);
            let pods =
                if policy.is_progressive() { service.count } else { policy.surge.min(service.count) }.min(allowed);
            let grant = |it: &mut Allowance| {
                if policy.is_progressive() { &mut it.canaries } else { &mut it.surges }.insert(name.clone(), pods);
                it.jobs.extend(policy.metrics().any(|metric| metric.job.is_some()).then(|| name.clone()));
            };
            let canary = names::canary(name);
            let is_name_taken = revision.service(&canary).is_some() || self.observed.workload(&canary).is_some();
            let obstacle = match () {
                () if service.is_stateful() || !(policy.is_progressive() || policy.surge > 0) => continue,
                () if pods == 0 => "this provider allows it no extra pods",
                () if policy.is_progressive() && !progressive::has_same_ports(old, service) => "its ports change",
                () if policy.is_progressive() && is_name_taken => "another service has the name of its canary",
                () if self.try_with(change, revision, grant).is_err() => "there is no room for extra pods",
                () => continue,
            };
            let message =
                format!("service {} is updated in place, within its leased count, as {obstacle}", quote(name));
            change.warnings.push(Diagnostic::warning(message, "its policy's steps and analysis are skipped this time"));
        }
        Ok(())
    }

    fn try_with(
        &self,
        change: &mut Change,
        revision: &Revision,
        grant: impl FnOnce(&mut Allowance),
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
        capacity::ledger::Ledger,
        plan::{
            intake::Command,
            simulation::{World, sdl},
        },
    };

    /// The canary pods that an update of four replicas gets, and its warnings.
    fn granted(gpu: &Value, setting: (&str, &str)) -> (u32, usize) {
        let policy = "LEASEHOLD_POLICY={readiness: {tcp: 80}, drain: 5s, canary: [{pause: manual}]}";
        let services = |image: &str| json!({"web": {"image": image, "count": 4, "gpu": gpu, "env": [policy]}});
        let mut world = World::new(&[("admission", "false"), setting]);
        world.deploy(&services("old")).unwrap();
        let update = Command::Deploy { document: sdl(&services("new")), group: None, on_chain: false };
        let mut change = world.decide(update).unwrap();
        let gate =
            Gate { observed: &world.observed, ledger: &Ledger::default(), settings: &world.settings, now: world.now };
        gate.admit(&mut change).unwrap();
        let refusals = change.warnings.iter().filter(|warning| warning.message().contains("allows it no extra pods"));
        (change.spec.revisions[1].allowance.extra_pods("web"), refusals.count())
    }

    #[test]
    fn extra_pods_with_cards_need_an_allowance_of_their_own() {
        let card = json!({"units": 1, "attributes": {"vendor": {"nvidia": [{"model": "t4"}]}}});
        assert_eq!(granted(&Value::Null, ("surge-allowance", "50")), (2, 0));
        assert_eq!(granted(&card, ("surge-allowance", "50")), (0, 1));
        assert_eq!(granted(&card, ("gpu-surge-allowance", "10")), (1, 0));
    }
}
