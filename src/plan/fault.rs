//! Why a plan fails a revision.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureReason {
    ImagePull,
    Crashing,
    /// Nothing has happened for too long, unless the pod's events show a pull in progress.
    Stalled,
    TimedOut,
    /// The API server refuses one of the revision's objects.
    Rejected,
    Analysis,
    Job,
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

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RevisionFault {
    pub reason: FailureReason,
    pub service: String,
    pub pod: Option<String>,
    pub message: String,
}
