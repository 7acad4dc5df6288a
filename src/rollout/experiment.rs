//! An experiment's way through its stages, inside one step of a canary.
//!
//! ```text
//! its step begins ─▶ Starting ─▶ Running ─▶ its step ends ─▶ Draining ─▶ Removing ─▶ the next step begins
//! ```
//!
//! The step is a soak like a timed pause, whose clock starts when both sides are available. The next step waits until the
//! experiment's pods are gone, as the canary may need their room.

use super::{
    layout::ReplicaCounts,
    signals::{CanaryClock, Signals},
    strategy::Strategy,
};
use crate::record::{
    canary::{CanaryStatus, ExperimentStage},
    position::Position,
};

impl CanaryStatus {
    /// This status with the experiment of its current step one stage further, if it has one that can start or run now.
    pub(super) fn with_experiment_begun(
        self,
        strategy: &Strategy,
        counts: ReplicaCounts,
        signals: Signals,
        clock: CanaryClock,
    ) -> Self {
        let Some(experiment) = strategy.experiment(self.position.step) else { return self };
        let is_up = signals.is_routed && counts.experiment_available >= experiment.replicas();
        let stage = match self.experiment {
            // Pods that are left of an earlier experiment would not be fresh.
            None if !signals.skips_steps && !counts.has_experiment => ExperimentStage::Starting,
            Some(ExperimentStage::Starting) if is_up => ExperimentStage::Running,
            _ => return self,
        };
        Self { experiment: Some(stage), position: Position::at_step(self.position.step, clock.now), ..self }
    }

    /// The next status of a canary whose experiment has ended and may still have pods.
    pub(super) fn with_experiment_cleared(&self, counts: ReplicaCounts, signals: Signals, clock: CanaryClock) -> Self {
        if !counts.has_experiment && signals.is_routed {
            let position = Position::at_step(self.position.step, clock.now);
            return Self { experiment: None, routed_at: None, position, ..self.clone() };
        }
        if self.experiment == Some(ExperimentStage::Removing) {
            return self.clone();
        }
        self.draining(signals.is_routed, clock).unwrap_or_else(|| Self {
            experiment: Some(ExperimentStage::Removing),
            routed_at: None,
            ..self.clone()
        })
    }
}
