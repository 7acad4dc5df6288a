//! Reads the stored commit levels, and forecasts what new ones would do.

use std::sync::Arc;

use jiff::Timestamp;

use super::Reader;
use crate::{
    base::rejection::Rejection,
    capacity::{demand::Demand, inventory::gpu_level_fault},
    cluster::source::WatchSource,
    record::tuning::{Levels, StoredTuning, TuningOptions},
    settings::Settings,
    tuning::{
        effect::TuningGoal,
        forecast::{Forecast, ForecastQuery},
    },
};

impl Reader {
    /// The `Tuning` record, or an empty one if none is stored.
    pub fn tuning(&self) -> Result<Arc<StoredTuning>, Rejection> {
        self.require_once_synced(WatchSource::Tunings)?;
        let Some(stored) = self.index().tuning() else { return Ok(Arc::default()) };
        stored.map_err(|cause| Rejection::Conflict(format!("the stored commit levels are not used, as {cause}")))
    }

    /// The operator's choices for a change of levels, together with whether the cluster can resize pods.
    pub async fn tuning_options(
        &self,
        allow_restarts: bool,
        tighten_policies: bool,
    ) -> Result<TuningOptions, Rejection> {
        let can_resize = self.cluster.can_resize().await.map_err(|error| Rejection::Unavailable(error.to_string()))?;
        Ok(TuningOptions { allow_restarts, tighten_policies, can_resize })
    }

    /// Refuses a GPU level that the nodes cannot honour. It locks the ledger, so call it inside [`Self::compute`].
    pub(in crate::daemon) fn check_levels(&self, levels: &Levels) -> Result<(), Rejection> {
        match levels.gpu.and_then(|level| gpu_level_fault(level, self.index().ledger().nodes())) {
            Some(fault) => Err(Rejection::Conflict(fault)),
            None => Ok(()),
        }
    }

    /// What `levels` would do to the running leases, and how many more of `sample` would fit.
    pub async fn forecast(
        &self,
        levels: Levels,
        options: TuningOptions,
        sample: Option<Demand>,
    ) -> Result<Forecast, Rejection> {
        self.compute(move |reader, before| {
            reader.check_levels(&levels)?;
            let after = Settings { commit: levels.over(before.commit), ..before.clone() };
            // A copy, so that no deploy waits for the answer.
            let ledger = reader.index().ledger().clone();
            let query = ForecastQuery {
                before,
                goal: TuningGoal::new(&after, options),
                sample: sample.as_ref(),
                now: Timestamp::now(),
            };
            Ok(query.forecast(&ledger, &reader.index().leases()))
        })
        .await
    }
}
