//! What a tenant or an operator may tell a rollout.

use serde::{Deserialize, Serialize};

use crate::{
    base::rejection::Rejection,
    record::{
        canary::CanaryStage,
        status::RevisionState,
        tenancy::{LeaseRecord, RolloutControl, TenancySpec},
    },
    rollout::{
        canary::{self, Canary},
        fleet_ramp,
    },
};

/// A command for the update that is under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RolloutCommand {
    /// Ends the current step's pause or analysis. A rollout that was told to pause only goes on.
    Promote,
    /// Skips all the steps that are left.
    PromoteFully,
    /// Keeps each canary at its step.
    Pause,
    /// Undoes [`Self::Pause`].
    Resume,
    /// Fails the revision, so that the lease goes back to what ran before.
    Abort,
}

/// The spec of `record` once `command` has been given. `canaries` are the lease's.
pub(super) fn apply(
    record: &LeaseRecord,
    canaries: &[Canary<'_>],
    command: RolloutCommand,
) -> Result<TenancySpec, Rejection> {
    let mut control = canary::rollout_control(record);
    let is_pending = record.status.state_of(record.spec.revision) == RevisionState::Pending;
    let has_steps = record.spec.revisions.last().is_some_and(|entry| !entry.allowance.canaries.is_empty());
    let is_applicable = match command {
        // Any update can be aborted, and an abort can be repeated.
        RolloutCommand::Abort => is_pending || control.aborted,
        _ => is_pending && has_steps,
    };
    if !is_applicable {
        return Err(Rejection::Conflict(
            "no canary or blue-green update is under way; `rollout status` shows the last one".into(),
        ));
    }
    match command {
        RolloutCommand::Promote | RolloutCommand::Resume if fleet_ramp::is_held(&record.spec) => {
            return Err(Rejection::Conflict(
                "its fleet's release holds it; `fleet resume` goes on, and `rollout promote --full` ends it here"
                    .into(),
            ));
        }
        RolloutCommand::Promote if control.paused => control.paused = false,
        RolloutCommand::Promote => {
            // The step of an earlier revision's canary, which is leaving, is no step of this one.
            let stepping =
                canaries.iter().filter(|canary| canary.is_stored && canary.status.stage == CanaryStage::Stepping);
            control.promoted = stepping.map(|canary| (canary.name().clone(), canary.status.position.step)).collect();
        }
        RolloutCommand::PromoteFully => {
            control.full = true;
            control.paused = false;
        }
        RolloutCommand::Pause => control.paused = true,
        RolloutCommand::Resume => control.paused = false,
        RolloutCommand::Abort => control.aborted = true,
    }
    Ok(TenancySpec {
        rollout_control: Some(RolloutControl { revision: record.spec.revision, ..control }),
        ..record.spec.clone()
    })
}
