//! Chooses the TEE platform or the fabric of a revision that is under admission.

use crate::{
    base::rejection::Rejection,
    builder::hardware::GroupHardware,
    capacity::{group_hardware, shortfall::Shortfall, supply::Supply},
    intake::{
        admission::{Admission, CandidateRevision, no_room},
        change::RecordChange,
    },
    record::revision::Revision,
};

impl Admission<'_> {
    /// Puts the new templates on the TEE platform or the fabric that the lease is on, or that was reserved for it, or
    /// that has room. What the cluster lacks is left to be refused for room, or warned of.
    pub(in crate::intake) fn choose_hardware(&self, candidate: &mut CandidateRevision<'_>, change: &RecordChange) {
        let reservation = self.ledger.reservation(&change.spec.lease.order().to_string(), self.now);
        let reserved = reservation.map(|reservation| reservation.spec.hardware.clone()).unwrap_or_default();
        let given = change.kept_hardware.clone().or(reserved);
        candidate.demand.hardware = given.clone();

        let choices = group_hardware::candidates(self.ledger, self.settings, &candidate.demand).unwrap_or_default();
        for hardware in &choices {
            candidate.move_to(hardware);
            if self.shortfalls_on_todays_nodes(&change.spec, &candidate.revision).is_empty() {
                return;
            }
        }
        let has_run = self.observed.readable_record().is_some_and(|record| record.status.deployed.is_some());
        let chosen = if has_run && candidate.revision.group().tee_type().is_none() {
            // A lease that runs without a fabric must not come to wait for one.
            given
        } else {
            choices.first().cloned().unwrap_or_else(|| given.or(GroupHardware::assumed(&change.ordered, self.settings)))
        };
        candidate.move_to(&chosen);
    }

    /// Refuses a revision that would start confidential pods under a RuntimeClass that is not Kata, or a privileged
    /// sidecar under one that cannot be seen.
    pub(in crate::intake) fn check_kata_classes(&self, revision: &Revision) -> Result<(), Rejection> {
        for (service, pinned) in revision.services() {
            let Some(class) = pinned.tee_class() else { continue };
            if self.observed.workload(&service.name).is_some_and(|workload| workload.template == pinned.id) {
                continue;
            }
            if pinned.shape(service).needs.sidecar.is_some() && self.ledger.unknown.contains(&Supply::RuntimeClasses) {
                return Err(Rejection::Unavailable(Shortfall::unknown(Supply::RuntimeClasses).to_string()));
            }
            group_hardware::check_handler(self.ledger, class).map_err(|lack| no_room(&[lack.into()]))?;
        }
        Ok(())
    }
}
