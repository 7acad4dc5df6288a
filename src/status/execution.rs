//! What the API server's answers to a plan's operations mean for the lease.

use super::conditions::ReconcileOutcome;
use crate::{
    observed::{lease::Observed, redaction::Redactor},
    plan::{
        fault::{FailureReason, RevisionFault},
        operation::Action,
    },
    record::status::RevisionState,
};

/// Why an operation failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorClass {
    NodePortTaken,
    /// The same request would be refused again, for what it holds.
    Invalid,
    Outage,
    /// It may last, so the timeouts run.
    Other,
}

#[derive(Default)]
pub(crate) struct ExecutionResult {
    pub outcome: ReconcileOutcome,
    /// The API server refuses one of the revision's objects for good.
    pub rejection: Option<RevisionFault>,
    pub is_node_port_taken: bool,
    /// That is not the revision's fault, so its timeouts start again.
    pub saw_outage: bool,
}

impl ExecutionResult {
    pub fn note_success(&mut self, action: &Action) {
        self.outcome.deployed |= matches!(action, Action::MarkRevision(_, RevisionState::Deployed));
    }

    /// `error` may quote the tenant's secrets.
    pub fn note_failure(&mut self, action: &Action, class: ErrorClass, error: &str, observed: &Observed) {
        let message = Redactor::of(observed).clean(&format!("cannot {action}: {error}"));
        match (class, action) {
            (ErrorClass::NodePortTaken, _) => self.is_node_port_taken = true,
            (ErrorClass::Outage, _) => self.saw_outage = true,
            (ErrorClass::Invalid, Action::Create(object) | Action::Update(object)) if !object.kind.is_exclusive() => {
                let service = object.service().unwrap_or_default().into();
                self.rejection = Some(RevisionFault {
                    reason: FailureReason::Rejected,
                    service,
                    pod: None,
                    message: message.clone(),
                });
            }
            _ => {}
        }
        self.outcome.error.get_or_insert(message);
    }
}
