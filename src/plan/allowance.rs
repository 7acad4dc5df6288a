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
        let (limits, cause) = (
            &self.settings.policies,
            change.spec.revisions.last().map(|entry| entry.cause.clone()).unwrap_or_default(),
        );
        let deployed =
            self.observed.readable_record().map(|record| &record.status).filter(|status| status.deployed.is_some());
        for (service, pin) in revision.services() {
            let (policy, name) = (membership::policy_of(&change.spec, service, self.settings), &service.name);
            let old = deployed.and_then(|status| self.observed.revision(*status.fallback.get(name)?)?.service(name));
            let Some((old, _)) = old.filter(|(_, old)| old.digest != pin.digest) else { continue };
            let upgrades = !policy.jobs.upgrade.is_empty()
                && jobs::owed(self.observed, (service, pin), &cause) == Some(Hook::Upgrade);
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
