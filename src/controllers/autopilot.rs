//! Changes the commit levels by itself, where the operator has turned that on.

use std::sync::Arc;

use jiff::Timestamp;

use super::periodic;
use crate::{
    base::rejection::Rejection,
    daemon::{
        Daemon,
        reader::Reader,
        store::Store,
        supervisor::{Controller, RunsOn},
    },
    record::tuning::{Levels, StoredTuning, TuningSpec},
    tuning::autopilot::{self, Situation},
    usage::harm,
};

/// Stores each decision of [`autopilot::next`]. The tuning controller then takes the change through its waves.
pub(super) struct AutopilotController {
    reader: Reader,
    store: Arc<Store>,
}

impl AutopilotController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone(), store: daemon.store.clone() }
    }

    async fn steer(&self) -> Result<(), Rejection> {
        // The tuning controller reports a record that cannot be read.
        let Ok(tuning) = self.reader.tuning() else { return Ok(()) };
        if !tuning.spec.autopilot.as_ref().is_some_and(|autopilot| autopilot.mode.is_active()) {
            return Ok(());
        }
        // Whether pods can be resized takes a request, and only shapes a change. So it is asked once one is due.
        if self.decide(tuning.clone(), true).await?.is_none() {
            return Ok(());
        }
        let can_resize = self.reader.tuning_options(false, false).await?.can_resize;
        if let Some(decided) = self.decide(tuning.clone(), can_resize).await? {
            self.store.replace_tuning(&tuning, &decided).await?;
        }
        Ok(())
    }

    async fn decide(&self, tuning: Arc<StoredTuning>, can_resize: bool) -> Result<Option<TuningSpec>, Rejection> {
        self.reader
            .compute(move |reader, settings| {
                let now = Timestamp::now();
                let leases = reader.index().leases();
                let short_of_memory_at = &reader.latest_usage().short_of_memory_at;
                let harm = harm::latest(&leases, &reader.index().ledger(), short_of_memory_at, now);
                let advice = reader.usage().standing_advice.borrow().clone();
                let advised = match advice.zip(tuning.spec.autopilot.as_ref()) {
                    Some((advice, autopilot)) => advice.dependable_levels(&autopilot.policy.risks),
                    None => Levels::default(),
                };
                let situation = Situation { advised, harm: harm.as_ref(), leases: &leases, settings, can_resize, now };
                Ok(autopilot::next(&tuning.spec, &situation))
            })
            .await
    }
}

impl Controller for AutopilotController {
    const NAME: &'static str = "autopilot";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        periodic::repeat(&self.reader, "store the autopilot's decision", |_| self.steer()).await;
    }
}
