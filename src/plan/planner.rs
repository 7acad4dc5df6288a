//! The planner's entry point.

use super::{by_state, close, context::PlanContext, restored, result::Plan, unsynced};
use crate::{observed::lease::Observed, record::checkpoint::Provenance};

/// The operations that take the lease from what is observed to what its record wants. Empty once it is there.
pub(crate) fn plan(observed: &Observed, context: &PlanContext<'_>) -> Plan {
    if observed.unreadable().is_some() {
        return Plan { skips_status_write: true, ..Plan::default() };
    }
    let Some(record) = observed.readable_record() else { return close::unrecorded(observed, context) };
    let mut plan = if record.provenance == Provenance::Trusted {
        by_state::plan(observed, record, context)
    } else {
        restored::plan(observed, record, context)
    };
    unsynced::hold_back(&mut plan, observed, context);
    plan
}
