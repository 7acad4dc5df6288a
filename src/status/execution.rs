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
    /// Another Service has a node port that the request asks for.
    NodePortTaken,
    /// The same request would be refused again, for what it holds.
    Invalid,
    /// The API server cannot be reached, or cannot serve for now.
    Outage,
    /// Any other error. It may last, so the revision's timeouts run.
    Other,
}

/// What the results of a plan's operations add up to.
#[derive(Default)]
pub(crate) struct ExecutionResult {
    pub outcome: ReconcileOutcome,
    /// The fault of a revision of which the API server refuses an object for good.
    pub rejection: Option<RevisionFault>,
    /// A Service was refused for asking for a node port that is taken.
    pub is_node_port_taken: bool,
    /// An operation met an outage. That is not the revision's fault, so its timeouts start again.
    pub saw_outage: bool,
}

impl ExecutionResult {
    /// Takes note of an operation that went through.
    pub fn note_success(&mut self, action: &Action) {
        self.outcome.deployed |= matches!(action, Action::MarkRevision { state: RevisionState::Deployed, .. });
    }

    /// Takes note of an operation that failed. `error` may quote the tenant's secrets.
    pub fn note_failure(&mut self, action: &Action, class: ErrorClass, error: &str, observed: &Observed) {
        let message = Redactor::of(observed).clean(&format!("cannot {action}: {error}"));
        match (class, action) {
            (ErrorClass::NodePortTaken, _) => self.is_node_port_taken = true,
            (ErrorClass::Outage, _) => self.saw_outage = true,
            (ErrorClass::Invalid, Action::Create { object, .. } | Action::Update(object))
                if !object.kind.is_claim() =>
            {
                let service = object.service().unwrap_or_default();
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
