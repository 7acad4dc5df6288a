//! Keeps a lease in its TEE and on its fabric from one revision to the next.

#[cfg(test)]
mod property_tests;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use super::context::Intake;
use crate::{
    builder::hardware::{GroupHardware, OrderedHardware},
    capacity::lease_allocation,
    manifest::{
        Group,
        service::{Service, Tee},
    },
    record::{
        revision::Revision,
        template::{PinnedTemplate, hardware_of},
    },
};

impl Intake<'_> {
    /// `group` as it is to run. It is in a TEE if any of its services or its order asks for one, or if the lease has run
    /// in one: an order cannot change, and the lease's volumes hold what was meant for a TEE.
    pub fn in_its_tee<'g>(&self, group: &'g Group, ordered: &OrderedHardware) -> Cow<'g, Group> {
        let mut templates = self.deployed_revision().into_iter().flat_map(Revision::services);
        let has_run_in = templates.find_map(|(service, pinned)| pinned.shape(service).needs.kata_class());
        let running_type = has_run_in.map(|class| if class.has_gpus { Tee::CPU_GPU } else { Tee::CPU });
        group.with_shared_tee(ordered.tee_type.as_deref().or(running_type))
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
