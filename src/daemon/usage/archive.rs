//! The usage history, which is fetched when it is first wanted and then kept compressed.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use tokio::sync::Mutex;

use super::{
    prometheus::{self, PrometheusError},
    secrets,
};
use crate::{
    base::diagnostic::counted,
    cluster::{Cluster, client::KubeError},
    net::http_client::HttpError,
    record::usage::{SLOTS_PER_BLOCK, UsageBlock},
    resources::amounts::bounded,
    usage::schedule::{RETENTION, Schedule, slot_start},
};

/// How long after a block's last interval and the one after it the block may still be written, by another clock.
const SETTLING_SECONDS: i64 = 60;

/// Why the history cannot be had.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HistoryError {
    #[error("cannot read the usage history: {0}")]
    Secrets(#[from] KubeError),
    #[error(transparent)]
    Prometheus(#[from] PrometheusError),
}

/// Where the history is.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Secrets(&'a Cluster),
    /// The Prometheus at this URL.
    Prometheus(&'a str),
}

/// What was found in one block's place.
#[derive(Clone)]
enum Found {
    Nothing,
    /// A block that is damaged, from a newer release, or too large to get from Prometheus.
    Unreadable,
    /// A packed block, whose last interval ends at this time in Unix seconds.
    Block {
        end: i64,
        packed: Arc<[u8]>,
    },
}

impl Found {
    fn block(block: &UsageBlock, packed: Box<[u8]>) -> Self {
        Self::Block { end: slot_start(block, SLOTS_PER_BLOCK), packed: packed.into() }
    }
}

/// The history at one time.
#[derive(Default)]
pub(crate) struct History {
    /// The packed blocks, the oldest first.
    packed: Vec<Arc<[u8]>>,
    /// How many stored blocks are left out because they cannot be read.
    pub unreadable: usize,
}

impl History {
    /// What the operator should know of the blocks that are left out, if any is.
    pub fn note(&self) -> Option<String> {
        let blocks = counted(self.unreadable, "block");
        (self.unreadable > 0)
            .then(|| format!("the history lacks {blocks}: damaged, too large, or from a newer release"))
    }

    /// The blocks, the oldest first. Each is unpacked only when it is reached.
    pub fn into_blocks(self) -> impl DoubleEndedIterator<Item = UsageBlock> {
        self.packed.into_iter().filter_map(|packed| UsageBlock::unpack(&packed).ok())
    }
}

/// A cache of the blocks that can no longer change, by number.
#[derive(Default)]
pub(crate) struct Archive(Mutex<BTreeMap<i64, Found>>);

impl Archive {
    /// The history at `now`. What a call has fetched stays fetched, even if the call fails or is dropped.
    pub async fn history(
        &self,
        source: Source<'_>,
        schedule: Schedule,
        now: Timestamp,
    ) -> Result<History, HistoryError> {
        let numbers = schedule.kept_blocks(now);
        let oldest_end = now.as_second() - bounded(RETENTION.as_secs());
        let mut settled = self.0.lock().await;
        settled.retain(|number, _| numbers.contains(number));

        let mut blocks = Vec::new();
        let mut unreadable = 0;
        for number in numbers.filter(|number| schedule.start_of(number + 1) > oldest_end) {
            let found = match settled.get(&number) {
                Some(found) => found.clone(),
                None => fetch(source, schedule, number, now).await?,
            };
            if schedule.start_of(number + 1) + i64::from(schedule.interval_seconds) + SETTLING_SECONDS < now.as_second()
            {
                settled.insert(number, found.clone());
            }
            match found {
                Found::Block { end, packed } if end > oldest_end => blocks.push((end, packed)),
                Found::Unreadable => unreadable += 1,
                Found::Block { .. } | Found::Nothing => {}
            }
        }
        // A place may still have a block from an earlier round, or from before the interval was changed.
        blocks.sort_by_key(|(end, _)| *end);
        Ok(History { packed: blocks.into_iter().map(|(_, packed)| packed).collect(), unreadable })
    }
}

async fn fetch(source: Source<'_>, schedule: Schedule, number: i64, now: Timestamp) -> Result<Found, HistoryError> {
    Ok(match source {
        Source::Prometheus(url) => match prometheus::block(url, schedule, number, now).await {
            Ok(block) => Found::block(&block, block.pack()),
            // Asking again would not help, and the other blocks still count.
            Err(PrometheusError::Http(HttpError::TooLarge)) => Found::Unreadable,
            Err(error) => return Err(error.into()),
        },
        Source::Secrets(cluster) => match secrets::read(cluster, number).await? {
            Some(packed) => UsageBlock::unpack(&packed).map_or(Found::Unreadable, |block| Found::block(&block, packed)),
            None => Found::Nothing,
        },
    })
}
