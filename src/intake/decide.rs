//! Turns a request into a change of the lease's record, or refuses it before anything is stored.

use super::{
    audit,
    change::RecordChange,
    context::{Intake, IntakeContext},
    hostnames,
    request::{Attribution, LeaseCommand, LeaseRequest, MAX_REQUEST_ID_BYTES},
};
use crate::{
    base::rejection::Rejection,
    observed::lease::Observed,
    record::{
        checkpoint::Provenance,
        tenancy::{DesiredState, LeaseRecord},
    },
    status::summary,
};

/// The change that `request` makes to the record of the `observed` lease. A request that was handled before makes none.
pub(crate) fn decide(
    request: &LeaseRequest,
    observed: &Observed,
    context: &IntakeContext<'_>,
) -> Result<RecordChange, Rejection> {
    if request.id.len() > MAX_REQUEST_ID_BYTES {
        return Err(Rejection::Invalid(format!("a request id has at most {MAX_REQUEST_ID_BYTES} bytes")));
    }
    audit::check_reason(&request.by.reason)?;
    if observed.unreadable().is_some() {
        return Err(Rejection::Conflict(summary::message(observed)));
    }
    let record = observed.readable_record();
    let intake = Intake { request, observed, record, context };
    if let Some(record) = record.filter(|record| record.spec.has_handled(&request.id)) {
        return Ok(RecordChange::of_spec(record.spec.clone()));
    }
    if let Some(record) = record {
        check_restored(record, &request.command, observed)?;
    }
    let mut change = match &request.command {
        LeaseCommand::Deploy { document, group, on_chain, ordered } => {
            let mut change = intake.deploy(document, group.as_deref(), ordered)?;
            change.spec.on_chain |= on_chain;
            change
        }
        LeaseCommand::Rollback { revision } => intake.rollback(*revision)?,
        LeaseCommand::Restart { services, pull } => intake.restart(services, *pull)?,
        LeaseCommand::Suspend { reason } => intake.set_state(DesiredState::Suspended, reason)?,
        LeaseCommand::Resume => intake.set_state(DesiredState::Active, "")?,
        LeaseCommand::Close { reason, is_unpaid } => {
            let mut change = intake.set_state(DesiredState::Closed, reason)?;
            if record.is_none_or(|record| record.spec.state != DesiredState::Closed) {
                change.spec.unpaid = *is_unpaid;
            }
            change
        }
        LeaseCommand::ControlRollout(command) => {
            intake.check_active()?;
            intake.control_rollout(*command)?
        }
        LeaseCommand::Retry => intake.retry()?,
        LeaseCommand::YieldHost { host } => intake.edit_hosts(|spec| hostnames::give_up(spec, host))?,
        LeaseCommand::ClaimHost { host } => intake.edit_hosts(|spec| hostnames::claim(spec, host))?,
        LeaseCommand::Audit(_) => RecordChange::of_spec(intake.require_record()?.spec.clone()),
        // A directive's epoch makes a repeat harmless, and there are many of them. The trail has only those that change
        // what runs.
        LeaseCommand::Follow(directive) => {
            let mut change = intake.follow(directive)?;
            if change.revision.is_some() || record.is_none_or(|record| record.spec.state != change.spec.state) {
                audit::add(&mut change.spec, request.command.name(), request.by.clone(), context.now);
            }
            return Ok(change);
        }
    };
    // A held record's state counts only once it has been asked for again, so that request is stored even if it is the
    // state that the record has.
    let is_stored = matches!(request.command, LeaseCommand::Audit(_))
        || record.is_none_or(|record| record.spec != change.spec || record.is_restored());
    if is_stored {
        change.spec.handled_requests.add(&request.id);
        audit::add(&mut change.spec, request.command.name(), attribution(request), context.now);
    }
    Ok(change)
}

/// Who sent `request`, with the reason of its command if that has one.
fn attribution(request: &LeaseRequest) -> Attribution {
    match &request.command {
        LeaseCommand::Suspend { reason } | LeaseCommand::Close { reason, .. } => {
            Attribution { actor: request.by.actor.clone(), reason: reason.clone() }
        }
        _ => request.by.clone(),
    }
}

/// Refuses a command for a restored record, unless it says outright what should run.
fn check_restored(record: &LeaseRecord, command: &LeaseCommand, observed: &Observed) -> Result<(), Rejection> {
    use LeaseCommand::{Close, Deploy, Resume, Rollback, Suspend};
    match (record.provenance, command) {
        (Provenance::Trusted | Provenance::Unknown, _)
        | (
            Provenance::Held(_),
            Deploy { .. } | Rollback { revision: Some(_) } | Suspend { .. } | Resume | Close { .. },
        ) => Ok(()),
        (Provenance::Held(_), _) => Err(Rejection::Conflict(summary::message(observed))),
        (Provenance::Restored, _) => Err(Rejection::Unavailable(
            "the lease's record has just been restored, and is being compared with what runs; try again".into(),
        )),
    }
}
