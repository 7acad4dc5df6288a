//! Stores the commit levels, and the progress of a change to them.

use jiff::Timestamp;

use super::Store;
use crate::{
    base::rejection::Rejection,
    cluster::source::WatchSource,
    record::{
        autopilot::Decision,
        tuning::{LevelChange, StoredTuning, TUNING_NAME, TuningSpec},
    },
    tuning::command::{self, TuningCommand},
};

impl Store {
    /// Decides and stores an operator's command. Gives the resource version of the record that has its effect.
    pub(super) async fn store_tuning(&self, request_id: String, command: TuningCommand) -> Result<u64, Rejection> {
        let decided = self.reader.compute(move |reader, settings| {
            if let TuningCommand::Apply { levels, .. } = &command {
                reader.check_levels(levels)?;
            }
            let old = reader.tuning()?;
            let leases = reader.index().leases();
            let new = command::decide(&request_id, &command, &old.spec, &leases, settings, Timestamp::now())?;
            Ok((old, new))
        });
        let (old, new) = decided.await?;
        self.replace_tuning(&old, &new).await
    }

    /// Writes `new` in place of `old` if they differ, and gives the record's resource version.
    pub async fn replace_tuning(&self, old: &StoredTuning, new: &TuningSpec) -> Result<u64, Rejection> {
        if old.spec == *new {
            return Ok(old.version());
        }
        let written = self.cluster.store_singleton(WatchSource::Tunings, TUNING_NAME, &old.resource_version, new).await;
        let version = written.map_err(|error| self.write_failure(&error))?;
        let decisions =
            |spec: &TuningSpec| spec.autopilot.iter().flat_map(|autopilot| autopilot.decisions.clone()).collect();
        let earlier: Vec<Decision> = decisions(&old.spec);
        for Decision { action, reason, .. } in decisions(new).iter().filter(|decision| !earlier.contains(decision)) {
            tracing::info!(action, reason, "autopilot");
        }
        if let Some(change @ LevelChange { position, waves, .. }) = &new.change {
            tracing::info!(
                state = ?position.phase,
                wave = change.wave() + 1,
                of = waves.len(),
                reason = position.reason,
                "tuning"
            );
        }
        Ok(version)
    }
}
