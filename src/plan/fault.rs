//! Why a plan fails a revision.

use crate::manifest::service::ServiceName;

/// The sort of fault that fails a revision. Its name is stored as the failure's `reason`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureReason {
    /// A new image cannot be pulled.
    ImagePull,
    /// A new pod's container keeps stopping.
    Crashing,
    /// Nothing has happened for too long, and no pod may be pulling its image.
    Stalled,
    /// The rollout has taken longer in all than it may.
    TimedOut,
    /// The API server refuses one of the revision's objects.
    Rejected,
    /// A metric of a canary's analysis has failed.
    Analysis,
    /// A provision or an upgrade job has failed.
    Job,
    /// The tenant, the operator or a fleet has aborted the update.
    Aborted,
}

impl FailureReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ImagePull => "ImagePull",
            Self::Crashing => "Crashing",
            Self::Stalled => "Stalled",
            Self::TimedOut => "TimedOut",
            Self::Rejected => "Rejected",
            Self::Analysis => "Analysis",
            Self::Job => "Job",
            Self::Aborted => "Aborted",
        }
    }
}

/// Why a revision has failed, before events and logs are added and secrets are taken out.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RevisionFault {
    pub reason: FailureReason,
    /// The service at fault, which is empty if no single one is.
    pub service: ServiceName,
    /// The pod whose events and logs show the fault.
    pub pod: Option<String>,
    pub message: String,
}
