//! Works out the advice once in each interval, for the metrics and for the autopilot.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{
    base::{errors::LastError, rejection::Rejection},
    daemon::{
        Daemon,
        reader::Reader,
        supervisor::{Controller, RunsOn},
    },
    record::autopilot::Risks,
    usage::advice::Advice,
};

/// How often it is checked whether new advice is due.
const POLL_PERIOD: Duration = Duration::from_secs(1);

/// Keeps the leader's standing advice current.
pub(in crate::controllers) struct AdviceController {
    reader: Reader,
}

impl AdviceController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone() }
    }

    /// Whether use is being measured. Where it is not, there is no advice to act on, and no history is fetched.
    fn has_source(&self) -> bool {
        !self.reader.environment().settings.usage.prometheus.is_empty()
            || !self.reader.latest_usage().sample.nodes.is_empty()
    }

    async fn advise(&self, risks: Risks) -> Result<Advice, Rejection> {
        self.reader.advice(self.reader.usage_history().await?, risks).await
    }
}

impl Controller for AdviceController {
    const NAME: &'static str = "usage::adviser";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        let standing = &self.reader.usage().standing_advice;
        let interval = self.reader.environment().settings.usage.interval;
        // What an earlier term has left may be days old.
        standing.send_replace(None);
        let mut last_asked: Option<(Instant, Risks)> = None;
        let mut reported = LastError::default();
        loop {
            sleep(POLL_PERIOD).await;
            let risks = self.reader.standing_risks();
            if last_asked.is_some_and(|(at, old_risks)| at.elapsed() < interval && old_risks == risks) {
                continue;
            }
            if !self.has_source() {
                standing.send_replace(None);
                continue;
            }
            last_asked = Some((Instant::now(), risks));
            let advice = self.advise(risks).await;
            match &advice {
                Ok(_) => reported.clear(),
                Err(error) if reported.is_new(error) => tracing::warn!(%error, "cannot advise on the commit levels"),
                Err(_) => {}
            }
            standing.send_replace(advice.ok().map(Arc::new));
        }
    }
}
