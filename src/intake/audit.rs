//! Writes a command into its lease's audit trail.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::request::Attribution;
use crate::{
    base::{rejection::Rejection, time::floor_to_second},
    record::{audit::AuditEntry, tenancy::TenancySpec},
};

/// The longest reason that a command may give.
const MAX_REASON_CHARS: usize = 500;

/// Refuses a reason that is too long, or is not one line.
pub(crate) fn check_reason(reason: &str) -> Result<(), Rejection> {
    if reason.chars().count() > MAX_REASON_CHARS || reason.contains(char::is_control) {
        return Err(Rejection::Invalid(format!("a reason is one line of up to {MAX_REASON_CHARS} characters")));
    }
    Ok(())
}

/// Adds `command` to the trail in `spec`, which has its effect already.
pub(crate) fn add(spec: &mut TenancySpec, command: &str, by: Attribution, now: Timestamp) {
    spec.commands.add(AuditEntry {
        at: Time(floor_to_second(now)),
        command: command.into(),
        caller: by.actor,
        reason: by.reason,
        revision: spec.revision,
    });
}
