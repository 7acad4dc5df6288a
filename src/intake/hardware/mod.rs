//! Keeps a lease in its TEE and on its fabric from one revision to the next.

mod choice;
#[cfg(test)]
mod property_tests;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use super::context::Intake;
use crate::{
    base::json::at,
    builder::{
        hardware::{GroupHardware, KataClass, OrderedHardware},
        object::Kind,
    },
    capacity::lease_allocation,
    manifest::{Group, service::Service},
    record::{
        revision::Revision,
        template::{PinnedTemplate, hardware_of, tee_class},
    },
};

impl Intake<'_> {
    /// `group` as it is to run. It is in a TEE if any of its services or its order asks for one, or if the lease is
    /// in one already: an order cannot change, and the lease's volumes hold what was meant for a TEE.
    pub fn in_its_tee<'g>(&self, group: &'g Group, ordered: &OrderedHardware) -> Cow<'g, Group> {
        group.with_shared_tee(ordered.tee_type.as_deref().or_else(|| self.present_tee_type()))
    }

    /// The type of the TEE that the lease is in. Its workloads tell, if its revisions are lost.
    fn present_tee_type(&self) -> Option<&str> {
        let mut revisions = self.observed.all_revisions().peekable();
        if revisions.peek().is_some() {
            return revisions.find_map(|revision| revision.group().tee_type());
        }
        let mut workloads = self.observed.of_kind(Kind::is_workload);
        workloads.find_map(|(_, live)| tee_class(at(&live.json(), &["spec", "template"]))).map(KataClass::tee_type)
    }

    /// The hardware that a new revision stays on: that of the templates which it has `reused`, or of the lease's others.
    pub fn kept_hardware<'t>(
        &'t self,
        reused: impl Iterator<Item = (&'t Service, &'t PinnedTemplate)>,
        ordered: &OrderedHardware,
    ) -> GroupHardware {
        let deployed = self.deployed_revision().into_iter().flat_map(Revision::services);
        let kept = hardware_of(reused.chain(deployed));
        // The room that is kept for a lease which has never run is on its fabric too.
        let fabric = kept.fabric.or_else(|| hardware_of(lease_allocation::services(self.observed)).fabric);
        GroupHardware { fabric: fabric.filter(|fabric| ordered.allows(fabric)), ..kept }
    }

    fn deployed_revision(&self) -> Option<&Revision> {
        self.observed.revision(self.record?.status.deployed?)
    }
}

/// Whether `pinned` is in the TEE of `service`, if that has one, and on no fabric that its order rules out.
pub(super) fn suits(pinned: &PinnedTemplate, service: &Service, ordered: &OrderedHardware) -> bool {
    (service.tee().is_none() || pinned.tee_class().is_some())
        && pinned.hardware(service).fabric.is_none_or(|fabric| ordered.allows(&fabric))
}
