//! Turns a request into a change of the lease's record, or refuses it before anything is stored.

use super::{
    change::Change,
    commands::Intake,
    context::Surroundings,
    request::{Command, LONGEST_REQUEST_ID, Request},
};
use crate::{base::rejection::Rejection, observed::lease::Observed, record::tenancy::Wanted, status::summary};

pub(crate) fn decide(request: &Request, observed: &Observed, around: &Surroundings<'_>) -> Result<Change, Rejection> {
    if request.id.len() > LONGEST_REQUEST_ID {
        return Err(Rejection::Invalid(format!("a request id has at most {LONGEST_REQUEST_ID} bytes")));
    }
    if observed.unreadable().is_some() {
        return Err(Rejection::Conflict(summary::message(observed)));
    }
    let record = observed.readable_record();
    let intake = Intake { request, observed, record, around };
    if let Some(record) = record.filter(|record| record.spec.has_handled(&request.id)) {
        return Ok(Change::of_spec(record.spec.clone()));
    }
    let mut change = match &request.command {
        Command::Deploy { document, group, on_chain } => {
            let mut change = intake.deploy(document, group.as_deref())?;
            change.spec.on_chain |= on_chain;
            change
        }
        Command::Rollback { revision } => intake.rollback(*revision)?,
        Command::Restart { services, pull } => intake.restart(services, *pull)?,
        Command::Suspend { reason } => intake.set_state(Wanted::Suspended, reason)?,
        Command::Resume => intake.set_state(Wanted::Active, "")?,
        Command::Close { reason } => intake.set_state(Wanted::Closed, reason)?,
        Command::Steer(order) => intake.check_active().and_then(|()| intake.steer(*order))?,
        Command::Retry => intake.retry()?,
        // A directive's epoch makes a repeat harmless, and there are many of them.
        Command::Follow(directive) => return intake.follow(directive),
    };
    if record.is_none_or(|record| record.spec != change.spec) {
        change.spec.handled_requests.add(&request.id);
    }
    Ok(change)
}
