//! How far the index can be trusted: which watches are synced, and why the others are not.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{error::KubeError, source::WatchSource};
use crate::{
    base::{rejection::Rejection, time::add_duration},
    builder::object::Kind,
    capacity::supply::Supply,
    observed::unsynced::Unsynced,
};

/// How long an essential watch may be broken before the replica gives up the lead and turns unready. A restart of the
/// API server takes less.
pub(crate) const MAX_ESSENTIAL_OUTAGE: Duration = Duration::from_secs(20);
/// How long timeouts are held back after an outage. Kubernetes's own controllers need time to reconnect, and no pod
/// moves until they have: client-go backs off for up to a minute before it watches again, and once more before it
/// lists.
const OUTAGE_RECOVERY: Duration = Duration::from_secs(130);

/// The state of every watch.
#[derive(Clone)]
pub(crate) struct SyncState {
    /// The watches that are not synced. One that is only listing has no fault.
    unsynced: BTreeMap<WatchSource, Option<WatchFault>>,
    /// The watches that have never been synced, so that the index has none of their objects.
    never_synced: BTreeSet<WatchSource>,
    /// How often each watch has failed, if it ever has.
    pub failures: BTreeMap<WatchSource, u64>,
    /// Whether the start is over: the essential watches have synced, and each of the others has synced or failed.
    pub has_synced: bool,
    /// The earliest time from which timeouts count. After an outage it is in the future.
    pub timeouts_start_at: Timestamp,
}

/// Why a watch is broken, and since when.
#[derive(Clone)]
struct WatchFault {
    since: Instant,
    cause: String,
    is_forbidden: bool,
}

/// A broken watch, as an operator is told of it.
pub(crate) struct BrokenWatch {
    pub source: WatchSource,
    pub cause: String,
    /// Whether the API server refuses it, so that waiting will not help.
    is_forbidden: bool,
}

impl fmt::Display for BrokenWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, cause, .. } = self;
        write!(f, "the daemon cannot watch {}, so {}: {cause}", source.resource().plural, source.feature().effect)
    }
}

impl SyncState {
    /// The state of a process that has just started.
    pub fn new(sources: &[WatchSource]) -> Self {
        Self {
            unsynced: sources.iter().map(|source| (*source, None)).collect(),
            never_synced: sources.iter().copied().collect(),
            failures: BTreeMap::new(),
            has_synced: false,
            timeouts_start_at: Timestamp::now(),
        }
    }

    /// Notes that the index has all of `source`.
    pub fn mark_synced(&mut self, source: WatchSource) {
        self.unsynced.remove(&source);
        self.never_synced.remove(&source);
        self.note_progress_of_start();
    }

    /// Notes that `source` must be listed again, which is no fault.
    pub fn mark_listing(&mut self, source: WatchSource) {
        self.unsynced.entry(source).or_default();
    }

    pub fn mark_broken(&mut self, source: WatchSource, error: &KubeError) {
        *self.failures.entry(source).or_default() += 1;
        let fault = self.unsynced.entry(source).or_default();
        let since = fault.as_ref().map_or_else(Instant::now, |earlier| earlier.since);
        *fault = Some(WatchFault { since, cause: error.to_string(), is_forbidden: error.is_forbidden() });
        self.note_progress_of_start();
    }

    /// Holds timeouts back for a while, as an outage has just ended.
    pub fn note_recovery(&mut self) {
        self.timeouts_start_at = add_duration(Timestamp::now(), OUTAGE_RECOVERY);
    }

    fn note_progress_of_start(&mut self) {
        self.has_synced |= self.unsynced.iter().all(|(source, fault)| fault.is_some() && !source.is_essential());
    }

    pub fn is_synced(&self, source: WatchSource) -> bool {
        !self.unsynced.contains_key(&source)
    }

    /// Whether the index has had `source` at some time, and so has what was last seen of it.
    pub fn was_synced(&self, source: WatchSource) -> bool {
        !self.never_synced.contains(&source)
    }

    /// Whether leases may be planned and judged: the start is over, and every essential watch is synced.
    pub fn has_essentials(&self) -> bool {
        self.has_synced && !self.unsynced.keys().any(|source| source.is_essential())
    }

    /// Whether an essential watch has been broken for [`MAX_ESSENTIAL_OUTAGE`].
    pub fn has_lasting_outage(&self) -> bool {
        let mut essential = self.unsynced.iter().filter(|(source, _)| source.is_essential());
        essential.any(|(_, fault)| fault.as_ref().is_some_and(|fault| fault.since.elapsed() >= MAX_ESSENTIAL_OUTAGE))
    }

    /// The number of watches that are listing or broken.
    pub fn unsynced_count(&self) -> usize {
        self.unsynced.len()
    }

    pub fn broken(&self) -> impl Iterator<Item = BrokenWatch> {
        self.unsynced.iter().filter_map(|(source, fault)| {
            let WatchFault { cause, is_forbidden, .. } = fault.clone()?;
            Some(BrokenWatch { source: *source, cause, is_forbidden })
        })
    }

    /// The refusal of a request that needs one of the watches for which `is_needed` holds, and finds it not synced.
    pub fn refusal(&self, is_needed: impl Fn(WatchSource) -> bool) -> Rejection {
        match self.broken().find(|broken| is_needed(broken.source)) {
            Some(broken) if broken.is_forbidden => Rejection::Conflict(broken.to_string()),
            Some(broken) => Rejection::Unavailable(broken.to_string()),
            None => Rejection::Unavailable("the daemon is still reading the cluster".into()),
        }
    }

    /// Whether the API server refuses the watch of `source`.
    pub fn is_forbidden(&self, source: WatchSource) -> bool {
        self.unsynced.get(&source).and_then(Option::as_ref).is_some_and(|fault| fault.is_forbidden)
    }

    /// What admission cannot count now.
    pub fn unknown_supplies(&self) -> BTreeSet<Supply> {
        self.unsynced.keys().flat_map(|source| source.supplies()).copied().collect()
    }

    /// Whether admission lacks a watch that is not forbidden, so that what it refuses now may fit in a moment.
    pub fn is_supply_catching_up(&self) -> bool {
        let mut of_supplies = self.unsynced.iter().filter(|(source, _)| !source.supplies().is_empty());
        of_supplies.any(|(_, fault)| fault.as_ref().is_none_or(|fault| !fault.is_forbidden))
    }

    /// What the planner cannot rely on now.
    pub fn for_planner(&self) -> Unsynced {
        use WatchSource::{ApiServers, DaemonSets, MetadataReplicas, Nodes};
        Unsynced {
            kinds: Kind::ALL.into_iter().filter(|kind| !self.is_synced(WatchSource::Objects(*kind))).collect(),
            lacks_nodes: !self.was_synced(Nodes),
            lacks_addresses: [Nodes, ApiServers, DaemonSets, MetadataReplicas]
                .into_iter()
                .any(|source| !self.was_synced(source)),
            lacks_gateway_policies: !self.was_synced(WatchSource::GatewayPolicyCrds),
        }
    }
}
