//! Streams the status of one lease, or of all, whenever it changes.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use futures::{Stream, stream};
use prost::Message;
use tokio::{
    sync::broadcast,
    time::{Instant, sleep_until},
};
use tonic::Status;

use super::lease_messages::Describer;
use crate::{base::rejection::not_found, client::proto::wire, lease::LeaseNamespace, status::filter::LeaseFilter};

/// How often every lease is looked at, for what changes with the chain's listing or with time alone.
const RESYNC_PERIOD: Duration = Duration::from_mins(1);

/// The status of the lease in `namespace`: as it is now, and then whenever it differs.
pub(super) fn of_one(
    describer: Describer,
    namespace: LeaseNamespace,
) -> impl Stream<Item = Result<wire::LeaseStatus, Status>> + Send {
    let changes = describer.reader.index().subscribe(&namespace);
    stream::try_unfold((describer, changes, namespace, None), async |(describer, mut changes, namespace, last_sent)| {
        loop {
            let status = describer.status(&namespace, &describer.reader.index().lease(&namespace));
            let status = status.ok_or_else(|| Status::from(not_found(&namespace)))?;
            if last_sent.as_ref() != Some(&status) {
                return Ok(Some((status.clone(), (describer, changes, namespace, Some(status)))));
            }
            if changes.changed().await.is_err() {
                return Ok(None);
            }
        }
    })
}

/// Each lease that `filter` selects, a mark that those were all, and then each change.
///
/// A client that reads slowly gets each lease's latest status, and none of those between.
pub(super) fn of_all(
    describer: Describer,
    filter: LeaseFilter,
) -> impl Stream<Item = Result<wire::LeaseUpdate, Status>> + Send {
    let mut watch = WatchOfAll {
        changes: describer.reader.index().subscribe_to_all(),
        describer,
        filter,
        sent: HashMap::new(),
        hasher: RandomState::new(),
        due: BTreeSet::new(),
        has_synced: false,
        resync_at: Instant::now(),
    };
    watch.resync();
    stream::unfold(watch, async |mut watch| Some((Ok(watch.next().await), watch)))
}

/// What a client was last told of a lease.
struct Sent {
    lease: String,
    /// A hash of its status, which takes far less memory.
    hash: u64,
}

/// One client's watch of all leases.
struct WatchOfAll {
    describer: Describer,
    filter: LeaseFilter,
    changes: broadcast::Receiver<LeaseNamespace>,
    sent: HashMap<LeaseNamespace, Sent>,
    hasher: RandomState,
    /// The leases that may have changed since.
    due: BTreeSet<LeaseNamespace>,
    has_synced: bool,
    resync_at: Instant,
}

impl WatchOfAll {
    async fn next(&mut self) -> wire::LeaseUpdate {
        loop {
            while let Some(namespace) = self.due.pop_first() {
                if let Some(update) = self.update_of(namespace) {
                    return update;
                }
                tokio::task::consume_budget().await;
            }
            if !self.has_synced {
                self.has_synced = true;
                return update("synced", None);
            }
            tokio::select! {
                changed = self.changes.recv() => match changed {
                    Ok(namespace) => self.due.extend([namespace]),
                    // It has fallen behind, and does not know which leases it missed.
                    Err(_) => self.resync(),
                },
                () = sleep_until(self.resync_at) => self.resync(),
            }
        }
    }

    /// Makes every lease due that exists or was sent.
    fn resync(&mut self) {
        self.changes = self.changes.resubscribe();
        self.due.extend(self.describer.reader.index().leases().into_iter().map(|(namespace, _)| namespace));
        self.due.extend(self.sent.keys().cloned());
        self.resync_at = Instant::now() + RESYNC_PERIOD;
    }

    /// What the client must be told of the lease in `namespace`, if anything.
    fn update_of(&mut self, namespace: LeaseNamespace) -> Option<wire::LeaseUpdate> {
        let observed = self.describer.reader.index().lease(&namespace);
        let status = if self.filter.selects(&observed) { self.describer.status(&namespace, &observed) } else { None };
        let Some(status) = status else {
            let Sent { lease, .. } = self.sent.remove(&namespace)?;
            let gone = wire::LeaseStatus { lease, namespace: namespace.to_string(), ..wire::LeaseStatus::default() };
            return Some(update("deleted", Some(gone)));
        };
        let hash = self.hasher.hash_one(status.encode_to_vec());
        match self.sent.insert(namespace, Sent { lease: status.lease.clone(), hash }) {
            None => Some(update("added", Some(status))),
            Some(old) if old.hash != hash => Some(update("modified", Some(status))),
            Some(_) => None,
        }
    }
}

fn update(kind: &str, status: Option<wire::LeaseStatus>) -> wire::LeaseUpdate {
    wire::LeaseUpdate { r#type: kind.into(), status }
}
