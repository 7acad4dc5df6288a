//! How a Job has ended.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{JobCondition, JobStatus};
use serde_json::Value;

use crate::base::decode;

/// Why a Job failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum JobFailure {
    #[error("it did not end within its deadline")]
    DeadlineExceeded,
    #[error("it exited with an error on each try")]
    EveryTryFailed,
}

/// Reads how a Job has ended. Gives `None` while it runs, and if its status cannot be read whole.
pub(super) fn outcome(job: &Value) -> Option<Result<(), JobFailure>> {
    let status = decode::status::<JobStatus>(job);
    if !status.is_intact {
        return None;
    }
    status.value.conditions.iter().flatten().filter(|condition| condition.status == "True").find_map(outcome_shown_by)
}

/// Reads when a Job has ended. Its pods tell that too, but only until someone deletes them.
pub(super) fn ended_at(job: &Value) -> Option<Timestamp> {
    let conditions = decode::status::<JobStatus>(job).value.conditions?;
    let mut ends =
        conditions.iter().filter(|condition| condition.status == "True" && outcome_shown_by(condition).is_some());
    Some(ends.next()?.last_transition_time.as_ref()?.0)
}

fn outcome_shown_by(condition: &JobCondition) -> Option<Result<(), JobFailure>> {
    match (condition.type_.as_str(), condition.reason.as_deref()) {
        ("Complete", _) => Some(Ok(())),
        ("Failed", Some("DeadlineExceeded")) => Some(Err(JobFailure::DeadlineExceeded)),
        ("Failed", _) => Some(Err(JobFailure::EveryTryFailed)),
        _ => None,
    }
}
