//! Records the samples as usage history, and stores the current block at the end of each interval.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{
    base::{errors::LastError, rejection::Rejection},
    cluster::{Cluster, client::KubeError},
    daemon::{
        Daemon,
        reader::Reader,
        supervisor::{Controller, RunsOn},
        usage::{secrets, state::LatestUsage},
    },
    record::usage::{BlockError, UsageBlock},
    usage::{
        reading::BlockBuilder,
        recorder::{IntervalReadings, Recorder},
        schedule::Schedule,
    },
};

/// Why an interval was not stored.
#[derive(Debug, thiserror::Error)]
pub(super) enum StoreError {
    #[error(transparent)]
    Api(#[from] KubeError),
    #[error("the block in its place is left as it is, since {0}")]
    Kept(#[source] BlockError),
    #[error(transparent)]
    Interrupted(#[from] Rejection),
}

/// Keeps the usage history in its Secrets. A new leader goes on with the stored block, so at most one interval is lost.
pub(in crate::controllers) struct HistoryController {
    reader: Reader,
    cluster: Cluster,
    schedule: Schedule,
}

/// The block that is being filled.
pub(super) struct OpenBlock {
    number: i64,
    builder: BlockBuilder,
}

impl HistoryController {
    pub fn new(daemon: &Daemon) -> Self {
        let schedule = Schedule::every(daemon.reader.environment().settings.usage.interval);
        Self { reader: daemon.reader.clone(), cluster: daemon.fenced_cluster.clone(), schedule }
    }

    /// The block with this number, with what is stored of it already.
    async fn open(&self, number: i64) -> Result<OpenBlock, StoreError> {
        let start = self.schedule.start_of(number);
        let interval_seconds = self.schedule.interval_seconds;
        let builder = match secrets::read(&self.cluster, number).await?.map(|packed| UsageBlock::unpack(&packed)) {
            Some(Ok(stored)) if stored.start == start && stored.interval_seconds == interval_seconds => {
                BlockBuilder::resume(stored)
            }
            Some(Err(newer @ BlockError::Newer(_))) => return Err(StoreError::Kept(newer)),
            _ => BlockBuilder::new(start, interval_seconds),
        };
        Ok(OpenBlock { number, builder })
    }

    /// Adds an `interval` to its block, and stores that. If the write fails, the next interval's has this one too.
    pub(super) async fn store(
        &self,
        open: &mut Option<OpenBlock>,
        interval: i64,
        readings: IntervalReadings,
    ) -> Result<(), StoreError> {
        if readings.workloads.is_empty() && readings.nodes.is_empty() {
            return Ok(());
        }
        let number = Schedule::block_of(interval);
        let mut block = match open.take() {
            Some(block) if block.number == number => block,
            _ => self.open(number).await?,
        };
        let filled = self.reader.compute(move |_, _| {
            block.builder.add_interval(Schedule::slot_of(interval), &readings.workloads, &readings.nodes);
            Ok((block.builder.block().pack(), block))
        });
        let (packed, block) = filled.await?;
        *open = Some(block);
        Ok(secrets::write(&self.cluster, number, &packed).await?)
    }

    async fn record(&self, mut recorder: Recorder, latest: Arc<LatestUsage>) -> Result<Recorder, Rejection> {
        self.reader
            .compute(move |reader, _| {
                let index = reader.index();
                let capacities: BTreeMap<_, _> =
                    index.ledger().nodes().map(|node| (node.name.clone(), node.capacity)).collect();
                recorder.add(&latest.sample, &index.leases(), &capacities);
                Ok(recorder)
            })
            .await
    }
}

impl Controller for HistoryController {
    const NAME: &'static str = "usage::history";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        let mut samples = self.reader.usage().latest.subscribe();
        let mut recorder = Recorder::new(Timestamp::now());
        let mut interval = self.schedule.interval_at(Timestamp::now());
        let mut open = None;
        let mut reported = LastError::default();
        // The sender is the reader's, so it outlives this loop.
        while samples.changed().await.is_ok() {
            let latest = samples.borrow_and_update().clone();
            let current = self.schedule.interval_at(latest.at);
            if current != interval {
                match self.store(&mut open, interval, recorder.finish()).await {
                    Ok(()) => reported.clear(),
                    Err(error) if reported.is_new(&error) => tracing::warn!(%error, "cannot store the usage history"),
                    Err(_) => {}
                }
                interval = current;
            }
            if latest.problem.is_none() {
                recorder = self.record(recorder, latest).await.unwrap_or_else(|_| Recorder::new(Timestamp::now()));
            }
        }
    }
}
