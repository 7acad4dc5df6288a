//! What a tenant or an operator may tell a rollout.

use serde::{Deserialize, Serialize};

use crate::{
    base::rejection::Rejection,
    record::{
        canary::CanaryStage,
        status::RevisionState,
        tenancy::{LeaseRecord, RolloutControl, TenancySpec},
    },
    rollout::{canary::Canary, fleet_ramp},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RolloutCommand {
    /// Ends the current pause or analysis.
    Promote,
    /// Skips all that are left.
    PromoteFully,
    Pause,
    Resume,
    Abort,
}

pub(crate) fn apply(
    record: &LeaseRecord,
    canaries: &[Canary<'_>],
    command: RolloutCommand,
) -> Result<TenancySpec, Rejection> {
    let mut control = Canary::control(record);
    let is_pending = record.status.state_of(record.spec.revision) == RevisionState::Pending;
    let has_steps = record.spec.revisions.last().is_some_and(|entry| !entry.allowance.canaries.is_empty());
    if !(is_pending && (has_steps || command == RolloutCommand::Abort))
        && !(command == RolloutCommand::Abort && control.aborted)
    {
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
            let stepping = canaries
                .iter()
                .filter(|canary| canary.is_stored && canary.canary_status.stage == CanaryStage::Stepping);
            control.promoted =
                stepping.map(|canary| (canary.name().into(), canary.canary_status.position.step)).collect();
        }
        RolloutCommand::PromoteFully => (control.full, control.paused) = (true, false),
        RolloutCommand::Pause | RolloutCommand::Resume => control.paused = command == RolloutCommand::Pause,
        RolloutCommand::Abort => control.aborted = true,
    }
    Ok(TenancySpec {
        steering: Some(RolloutControl { revision: record.spec.revision, ..control }),
        ..record.spec.clone()
    })
}
