//! Turns a request into a change of the lease's record, or refuses it before anything is stored.

use super::{
    change::RecordChange,
    context::{Intake, IntakeContext},
    request::{LeaseCommand, LeaseRequest, MAX_REQUEST_ID_BYTES},
};
use crate::{base::rejection::Rejection, observed::lease::Observed, record::tenancy::DesiredState, status::summary};

/// The change that `request` makes to the record of the `observed` lease. A request that was handled before makes none.
pub(crate) fn decide(
    request: &LeaseRequest,
    observed: &Observed,
    context: &IntakeContext<'_>,
) -> Result<RecordChange, Rejection> {
    if request.id.len() > MAX_REQUEST_ID_BYTES {
        return Err(Rejection::Invalid(format!("a request id has at most {MAX_REQUEST_ID_BYTES} bytes")));
    }
    if observed.unreadable().is_some() {
        return Err(Rejection::Conflict(summary::message(observed)));
    }
    let record = observed.readable_record();
    let intake = Intake { request, observed, record, context };
    if let Some(record) = record.filter(|record| record.spec.has_handled(&request.id)) {
        return Ok(RecordChange::of_spec(record.spec.clone()));
    }
    let mut change = match &request.command {
        LeaseCommand::Deploy { document, group, on_chain } => {
            let mut change = intake.deploy(document, group.as_deref())?;
            change.spec.on_chain |= on_chain;
            change
        }
        LeaseCommand::Rollback { revision } => intake.rollback(*revision)?,
        LeaseCommand::Restart { services, pull } => intake.restart(services, *pull)?,
        LeaseCommand::Suspend { reason } => intake.set_state(DesiredState::Suspended, reason)?,
        LeaseCommand::Resume => intake.set_state(DesiredState::Active, "")?,
        LeaseCommand::Close { reason } => intake.set_state(DesiredState::Closed, reason)?,
        LeaseCommand::ControlRollout(command) => {
            intake.check_active()?;
            intake.control_rollout(*command)?
        }
        LeaseCommand::Retry => intake.retry()?,
        // A directive's epoch makes a repeat harmless, and there are many of them.
        LeaseCommand::Follow(directive) => return intake.follow(directive),
    };
    if record.is_none_or(|record| record.spec != change.spec) {
        change.spec.handled_requests.add(&request.id);
    }
    Ok(change)
}
