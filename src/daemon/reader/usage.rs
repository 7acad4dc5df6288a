//! Questions about real use, and about the commit levels that it allows.

use std::{sync::Arc, thread};

use jiff::Timestamp;

use super::Reader;
use crate::{
    base::rejection::Rejection,
    daemon::{
        usage::{
            archive::{History, Source},
            state::{LatestUsage, UsageState},
        },
        write::unavailable,
    },
    record::autopilot::Risks,
    usage::{
        advice::{Advice, NodeSize, Question},
        schedule::Schedule,
    },
};

impl Reader {
    pub fn usage(&self) -> &UsageState {
        &self.usage
    }

    /// This replica's latest look at the metrics API.
    pub fn latest_usage(&self) -> Arc<LatestUsage> {
        self.usage.latest.borrow().clone()
    }

    /// The risks that advice is given at unless others are asked for: the autopilot's while it is active.
    pub fn standing_risks(&self) -> Risks {
        let tuning = self.tuning().unwrap_or_default();
        let active = tuning.spec.autopilot.as_ref().filter(|autopilot| autopilot.mode.is_active());
        active.map(|autopilot| autopilot.policy.risks).unwrap_or_default()
    }

    /// The usage history, from Prometheus if the settings name one.
    pub async fn usage_history(&self) -> Result<History, Rejection> {
        let environment = self.environment();
        let settings = &environment.settings.usage;
        let source = match settings.prometheus.as_str() {
            "" => Source::Secrets(&self.cluster),
            url => Source::Prometheus(url),
        };
        let history = self.usage.archive.history(source, Schedule::every(settings.interval), Timestamp::now()).await;
        history.map_err(|error| Rejection::Unavailable(error.to_string()))
    }

    /// What the operator should know of `history`, and of why it does not grow.
    pub fn notes_on(&self, history: &History) -> Vec<String> {
        let mut notes = Vec::new();
        if self.environment().settings.usage.prometheus.is_empty()
            && let Some(problem) = &self.latest_usage().problem
        {
            notes.push(format!("no use is being recorded, as {problem}"));
        }
        notes.extend(history.note());
        notes
    }

    /// The advice that `history` gives for this cluster's nodes.
    pub async fn advice(&self, history: History, risks: Risks) -> Result<Advice, Rejection> {
        let turn = self.usage.advising.clone().acquire_owned().await.map_err(unavailable)?;
        self.compute(move |reader, settings| {
            let _turn = turn;
            let nodes = NodeSize::all_in(&reader.index().ledger());
            let min_history = settings.usage.min_history;
            let question = Question { nodes, risks, levels: settings.commit, min_history, now: Some(Timestamp::now()) };
            // glibc keeps a few MiB for each pool thread that has once done this work. It gives the memory of a thread
            // that has ended to the next new one, so a thread for each advice needs that only once.
            let work = move || Advice::of(history.into_blocks().rev(), &question);
            let worker =
                thread::Builder::new().spawn(work).map_err(|error| Rejection::Unavailable(error.to_string()))?;
            worker.join().map_err(|_| Rejection::Unavailable("the advice could not be worked out".into()))
        })
        .await
    }
}
