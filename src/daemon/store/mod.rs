//! The leader's side of a write: decides it against the index, and stores the result in the cluster.

pub(crate) mod assumed;
#[cfg(test)]
mod block_tests;
mod blocks;
#[cfg(test)]
mod fault_tests;
mod fleet;
mod host_locks;
mod lease;
mod market;
mod node;
mod reservation;
#[cfg(test)]
mod tests;
mod tuning;

use std::sync::Arc;

use host_locks::HostLocks;
use tokio::sync::{Mutex, Notify, RwLock};
use tokio_util::sync::CancellationToken;

use super::{
    journal::SharedJournal,
    metrics::Metrics,
    reader::Reader,
    write::{Write, Written, unavailable},
};
use crate::{
    base::rejection::Rejection,
    cluster::{Cluster, client::KubeError, source::WatchSource},
    drain,
};

/// Writes Leasehold's records. Only the leader may use it, so edges go through a [`super::writer::Writer`].
pub(crate) struct Store {
    cluster: Cluster,
    reader: Reader,
    journal: SharedJournal,
    /// Held from the check of a manifest's hostnames until its stored record reserves them.
    hostnames: HostLocks,
    /// Held from a read of the `Market` until its change is stored.
    market_writes: Mutex<()>,
    /// Shared by each request that may make a revision, from its decision until it is stored. A change of the blocks holds
    /// it alone, so every revision is either refused by a new block or seen by it.
    blocklist_writes: RwLock<()>,
    /// Notified when a command may have changed a fleet's release.
    pub releases_changed: Notify,
    reinstall: Arc<Notify>,
    pub(super) metrics: Arc<Metrics>,
}

impl Store {
    pub(super) fn new(
        cluster: Cluster,
        reader: Reader,
        journal: SharedJournal,
        reinstall: Arc<Notify>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        Self {
            cluster,
            reader,
            journal,
            hostnames: HostLocks::default(),
            market_writes: Mutex::default(),
            blocklist_writes: RwLock::default(),
            releases_changed: Notify::new(),
            reinstall,
            metrics: metrics.clone(),
        }
    }

    /// Makes one attempt at `write`, which is cut short if `term` ends. `term` is `None` on a replica that does not lead.
    pub(super) async fn accept(
        self: &Arc<Self>,
        write: Write,
        term: Option<CancellationToken>,
    ) -> Result<Written, Rejection> {
        let sync_state = &self.reader.index().sync_state;
        if !sync_state.borrow().has_essentials() {
            // Even if the watch is forbidden, another replica may take the lead and do better.
            return Err(unavailable(sync_state.borrow().refusal(WatchSource::is_essential)));
        }
        let term = term.ok_or_else(|| unavailable("the cluster cannot be written to now"))?;
        // A task of its own, so that a caller who hangs up cannot give up hostnames or room in the middle of a write.
        let store = self.clone();
        let task = tokio::spawn(term.run_until_cancelled_owned(async move { store.perform(write).await }));
        match task.await.ok().flatten() {
            None => Err(unavailable("the write was interrupted")),
            Some(Err(Rejection::NoRoom(cause))) if sync_state.borrow().is_supply_catching_up() => {
                Err(unavailable(cause))
            }
            Some(reply) => reply,
        }
    }

    /// Refuses a write that must be decided from a current view of `source`.
    fn require_synced(&self, source: WatchSource) -> Result<(), Rejection> {
        let sync_state = self.reader.index().sync_state.borrow();
        if sync_state.is_synced(source) { Ok(()) } else { Err(sync_state.refusal(|broken| broken == source)) }
    }

    async fn perform(&self, write: Write) -> Result<Written, Rejection> {
        Ok(match write {
            Write::Lease(request) => Written::Lease(self.store_request(request).await?),
            Write::Reserve { order, group_spec, lifetime } => {
                Written::Reserved(self.store_reservation(order, group_spec, lifetime).await?)
            }
            Write::CancelReservation(order) => {
                self.require_synced(WatchSource::Reservations)?;
                let order = order.to_string();
                let deleted = self.delete_reservations(move |_, reservation| reservation.spec.order == order).await?;
                Written::ReservationCancelled(deleted > 0)
            }
            Write::Block(command) => Written::Block(self.store_block(command).await?),
            Write::Migrate { lease, what, names, by } => {
                self.store_migration(&lease, what, &names, by).await?;
                Written::Migrated
            }
            Write::Node { name, command } => {
                let decide = move |node: &_, now| drain::command::decide(command, node, now);
                Written::Node(self.change_node(name, decide).await?)
            }
            Write::Market(query) => Written::Market(self.answer_market_query(query).await?.into()),
            Write::Fleet(command) => Written::Fleet(self.store_release(&command).await?.into()),
            Write::Tune(command) => Written::Tuned(self.store_tuning(String::new(), command).await?),
            Write::TuneOnce { request_id, command } => Written::Tuned(self.store_tuning(request_id, command).await?),
        })
    }

    /// The rejection for a write that the API server did not accept.
    fn write_failure(&self, error: &KubeError) -> Rejection {
        // A record's CRD or its namespace is gone.
        if error.code() == Some(404) {
            self.reinstall.notify_one();
        }
        if error.is_forbidden() {
            self.metrics.note_failed_write("refused", error);
            return Rejection::Conflict(format!(
                "the provider's cluster refuses to store it, until its operator raises the quota or grants the \
                 permission: {error}"
            ));
        }
        if let Some(code) = error.code()
            && error.is_invalid()
        {
            // The message may quote the tenant's secrets, and callers log a rejection.
            let cause = format!("the API server finds the record invalid or too large, and answers {code}");
            self.metrics.note_failed_write("invalid", &cause);
            return Rejection::Invalid(cause);
        }
        unavailable(error)
    }
}
