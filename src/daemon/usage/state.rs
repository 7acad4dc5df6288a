//! What one replica knows of real use.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use tokio::sync::{Semaphore, watch};

use super::archive::Archive;
use crate::{
    capacity::ledger_object::BusyNodes,
    resources::amounts::Amounts,
    usage::{advice::Advice, recent::RecentUse, sample::Sample},
};

/// The latest look at the metrics API.
#[derive(Default)]
pub(crate) struct LatestUsage {
    pub at: Timestamp,
    /// What was in use. It is empty if the metrics API did not say.
    pub sample: Sample,
    pub recent: RecentUse,
    /// Why the metrics API did not say, if so.
    pub problem: Option<String>,
    /// What leases' pods used on each node.
    pub by_leases: BTreeMap<String, Amounts>,
    pub busy_nodes: BusyNodes,
    /// When each node was last seen short of memory.
    pub short_of_memory_at: BTreeMap<String, Timestamp>,
}

/// The parts that the controllers of usage and the readers share.
pub(crate) struct UsageState {
    pub latest: watch::Sender<Arc<LatestUsage>>,
    /// The leader's latest advice, at the autopilot's risks or else the default ones.
    pub standing_advice: watch::Sender<Option<Arc<Advice>>>,
    pub archive: Archive,
    /// Lets one advice be worked out at a time, which bounds their memory.
    pub advising: Arc<Semaphore>,
}

impl Default for UsageState {
    fn default() -> Self {
        Self {
            latest: watch::Sender::default(),
            standing_advice: watch::Sender::default(),
            archive: Archive::default(),
            advising: Arc::new(Semaphore::new(1)),
        }
    }
}
