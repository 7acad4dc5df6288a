//! Stores the operator's tuning commands, and on the leader takes the change through its waves.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{Daemon, admission::AssumedAllocation, intake::unavailable};
use crate::{
    base::rejection::Rejection,
    capacity::{demand::Demand, inventory::gpu_level_fault},
    cluster::source::Source,
    intake::admission::Admission,
    record::tuning::{LevelChange, Levels, StoredTuning, TUNING_NAME, TuningOptions, TuningSpec},
    settings::Settings,
    steps::Clock,
    tuning::{
        command::{self, TuningCommand},
        driver::{self, Next},
        effect::TuningGoal,
        forecast::{Forecast, ForecastQuery},
        shift,
    },
};

const PARALLEL_SHIFTS: usize = 8;

impl Daemon {
    /// The default if there is none.
    pub fn tuning(&self) -> Result<Arc<StoredTuning>, Rejection> {
        let stored = self.cluster.index.tuning().transpose();
        Ok(stored
            .map_err(|cause| Rejection::Conflict(format!("the stored commit levels are not used, as {cause}")))?
            .unwrap_or_default())
    }

    pub async fn tuning_options(
        &self,
        allow_restarts: bool,
        tighten_policies: bool,
    ) -> Result<TuningOptions, Rejection> {
        let can_resize = self.cluster.can_resize().await.map_err(|error| Rejection::Unavailable(error.to_string()))?;
        Ok(TuningOptions { allow_restarts, tighten_policies, can_resize })
    }

    fn check_levels(&self, levels: &Levels) -> Result<(), Rejection> {
        let fault = levels.gpu.and_then(|level| gpu_level_fault(level, self.cluster.index.ledger().nodes()));
        fault.map_or(Ok(()), |fault| Err(Rejection::Conflict(fault)))
    }

    pub async fn forecast(
        self: &Arc<Self>,
        levels: Levels,
        tuning_options: TuningOptions,
        sample: Option<Demand>,
    ) -> Result<Forecast, Rejection> {
        let usage = self.cluster.usage().await;
        self.compute(move |daemon, before| {
            daemon.check_levels(&levels)?;
            let (index, after) =
                (&daemon.cluster.index, Settings { commit: levels.over(before.commit), ..before.clone() });
            // A copy, so that no deploy waits for the answer.
            let ledger = index.ledger().clone();
            let question = ForecastQuery {
                before,
                goal: TuningGoal::new(&after, tuning_options),
                sample: sample.as_ref(),
                usage: usage.as_ref(),
                now: Timestamp::now(),
            };
            Ok(question.answer(&ledger, &index.leases()))
        })
        .await
    }

    /// Gives the version of the record that has the command's effect.
    pub(super) async fn store_tuning(
        self: &Arc<Self>,
        request_id: String,
        command: TuningCommand,
    ) -> Result<u64, Rejection> {
        let decision = self.compute(move |daemon, settings| {
            if let TuningCommand::Apply { levels, .. } = &command {
                daemon.check_levels(levels)?;
            }
            let old = daemon.tuning()?;
            let new = command::decide(
                &request_id,
                &command,
                &old.spec,
                &daemon.cluster.index.leases(),
                settings,
                Timestamp::now(),
            )?;
            Ok((old, new))
        });
        let (old, new) = decision.await?;
        self.replace_tuning(&old, &new).await
    }

    async fn replace_tuning(&self, old: &StoredTuning, new: &TuningSpec) -> Result<u64, Rejection> {
        if old.spec == *new {
            return Ok(old.version());
        }
        let version = self
            .cluster
            .store_singleton(Source::Tunings, TUNING_NAME, &old.resource_version, new)
            .await
            .map_err(|error| self.write_failure(&error))?;
        if let Some(LevelChange { position, waves, .. }) = &new.change {
            tracing::info!(state = ?position.phase, wave = position.step / 2 + 1, of = waves.len(), reason = position.reason, "tuning");
        }
        Ok(version)
    }

    /// Goes on until the change has to wait.
    pub(super) async fn drive_tuning(self: &Arc<Self>, timeouts_start_at: Timestamp) -> Result<(), Rejection> {
        loop {
            let stored = self.tuning()?;
            let Some(change) = stored.spec.change.clone().filter(|change| !change.position.phase.is_over()) else {
                return Ok(());
            };
            let next = self.compute(move |daemon, settings| {
                let clock =
                    Clock { now: Timestamp::now(), timeouts_start_at, patience: settings.rollouts.idle_timeout };
                Ok(driver::next(&change, &daemon.cluster.index.leases(), settings, &clock))
            });
            match next.await? {
                Next::Wait => return Ok(()),
                Next::Store(change) => drop(self.replace_tuning(&stored, &stored.spec.with(*change)).await?),
                Next::Shift(leases) => {
                    let shifts = stream::iter(leases).map(|namespace| self.shift(namespace, stored.clone()));
                    shifts.buffer_unordered(PARALLEL_SHIFTS).try_collect::<()>().await?;
                }
            }
        }
    }

    async fn shift(self: &Arc<Self>, namespace: String, tuning: Arc<StoredTuning>) -> Result<(), Rejection> {
        let stored = tuning.clone();
        let decision = self.compute(move |daemon, settings| {
            let observed = daemon.cluster.index.lease(&namespace);
            // After a pause or an abort, no further lease of the wave is moved.
            let is_current = daemon.tuning().is_ok_and(|now| now.version() == stored.version());
            let Some((record, change)) =
                observed.readable_record().zip(stored.spec.change.as_ref()).filter(|_| is_current)
            else {
                return Ok(None);
            };
            let (mut ledger, now) = (daemon.cluster.index.ledger(), Timestamp::now());
            let shifted =
                shift::next(&Admission { observed: &observed, ledger: &ledger, settings, now }, record, change);
            let assumed = shifted.map(|(change, allocation)| {
                (change, allocation.map(|held| AssumedAllocation::for_lease(daemon, &mut ledger, &namespace, held)))
            });
            Ok(Some((
                record.clone(),
                assumed.map_err(|refusal| driver::refused(change, record, &refusal.to_string(), now)),
            )))
        });
        match decision.await? {
            None => Ok(()),
            Some((_, Err(halted))) => self.replace_tuning(&tuning, &tuning.spec.with(halted)).await.map(drop),
            Some((record, Ok((change, assumed)))) => {
                let write = self.cluster.store(&change, Some(&record));
                let written = match assumed {
                    Some(assumed) => assumed.keep_during(write).await,
                    None => write.await,
                };
                written.map(drop).map_err(unavailable)
            }
        }
    }
}
