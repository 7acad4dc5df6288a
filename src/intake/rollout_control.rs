//! What a tenant or an operator may tell a rollout.

use serde::{Deserialize, Serialize};

use crate::{
    base::rejection::Rejection,
    record::{
        canary::Stage,
        status::RevisionState,
        tenancy::{Record, Spec, Steering},
    },
    rollout::{canary::Canary, fleet_ramp},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    /// Ends the current pause or analysis.
    Promote,
    /// Skips all that are left.
    PromoteFully,
    Pause,
    Resume,
    Abort,
}

pub(crate) fn steer(record: &Record, canaries: &[Canary<'_>], order: Order) -> Result<Spec, Rejection> {
    let mut steering = Canary::steering(record);
    let is_pending = record.status.state_of(record.spec.revision) == RevisionState::Pending;
    let has_steps = record.spec.revisions.last().is_some_and(|entry| !entry.allowance.canaries.is_empty());
    if !(is_pending && (has_steps || order == Order::Abort)) && !(order == Order::Abort && steering.aborted) {
        return Err(Rejection::Conflict(
            "no canary or blue-green update is under way; `rollout status` shows the last one".into(),
        ));
    }
    match order {
        Order::Promote | Order::Resume if fleet_ramp::is_held(&record.spec) => {
            return Err(Rejection::Conflict(
                "its fleet's release holds it; `fleet resume` goes on, and `rollout promote --full` ends it here"
                    .into(),
            ));
        }
        Order::Promote if steering.paused => steering.paused = false,
        Order::Promote => {
            // The step of an earlier revision's canary, which is leaving, is no step of this one.
            let stepping = canaries.iter().filter(|canary| canary.is_stored && canary.track.stage == Stage::Stepping);
            steering.promoted = stepping.map(|canary| (canary.name().into(), canary.track.position.step)).collect();
        }
        Order::PromoteFully => (steering.full, steering.paused) = (true, false),
        Order::Pause | Order::Resume => steering.paused = order == Order::Pause,
        Order::Abort => steering.aborted = true,
    }
    Ok(Spec { steering: Some(Steering { revision: record.spec.revision, ..steering }), ..record.spec.clone() })
}
