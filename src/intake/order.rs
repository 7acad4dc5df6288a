//! Holds a group to what its order asks of the hardware.

use crate::{
    base::diagnostic::{Diagnostic, Refusal, quote},
    builder::hardware::OrderedHardware,
    manifest::{Group, GroupSpecs},
};

/// What the order of `group`, which is among `specs`, asks of the hardware. It refuses a group that asks for a TEE when its
/// order does not, since that TEE was neither priced nor given room.
pub(crate) fn ordered_hardware(group: &Group, specs: &GroupSpecs) -> Result<OrderedHardware, Refusal> {
    let ordered = OrderedHardware::of_group(Some(specs), &group.name);
    if group.tee_type().is_some() && ordered.tee_type.is_none() {
        let cause = format!("group {} asks for a TEE, and its order has no `tee/type`", quote(&group.name));
        return Err(Diagnostic::error(cause, "create the deployment again with that attribute").into());
    }
    Ok(ordered)
}
