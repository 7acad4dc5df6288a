//! What a lease is doing, which decides the shape of its plan.

use crate::{
    observed::{
        lease::Observed,
        running::{self, Target},
    },
    record::{
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord},
    },
};

/// What a lease that is not closed is doing. The *wanted* revision is the one that its spec names, and the *fallback*
/// is what each service runs when it cannot run that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LeaseMode {
    /// The wanted revision is being rolled out, as a first deploy or as an update, and has no verdict yet.
    Updating,
    /// The wanted revision waits for an earlier revision's canary to go. The fallback runs meanwhile, and the wanted
    /// revision is not judged.
    DrainingCanary,
    /// The wanted revision is deployed. Its objects are kept as they should be.
    Steady,
    /// The wanted revision has failed, and the fallback runs in place of all or part of it.
    RolledBack,
    /// The wanted revision has failed with nothing to go back to, so it is still in place and may yet come up.
    FailedInPlace,
    /// The lease is suspended. It keeps its objects, and its workloads have no replicas.
    Suspended,
    /// No service has a revision to run: the first one failed or was suspended before any of it was applied.
    NothingToRun,
}

impl LeaseMode {
    /// The mode of a lease whose services should run `target`.
    pub fn of(observed: &Observed, record: &LeaseRecord, target: &Target<'_>) -> Self {
        if target.services.is_empty() {
            return Self::NothingToRun;
        }
        if record.spec.state != DesiredState::Active {
            return Self::Suspended;
        }
        match record.status.state_of(record.spec.revision) {
            RevisionState::Pending if running::is_clearing(observed, record) => Self::DrainingCanary,
            RevisionState::Pending => Self::Updating,
            RevisionState::Failed if is_wanted_revision(target, observed, record) => Self::FailedInPlace,
            RevisionState::Failed => Self::RolledBack,
            RevisionState::Deployed | RevisionState::Superseded => Self::Steady,
        }
    }
}

/// Whether `target` is the whole of the wanted revision, and nothing else.
fn is_wanted_revision(target: &Target<'_>, observed: &Observed, record: &LeaseRecord) -> bool {
    observed.revision(record.spec.revision).is_some_and(|wanted| running::all_of(wanted) == target.choice)
}
