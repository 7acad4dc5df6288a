//! Takes a write on any replica, and answers once the leader has stored or refused it.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    leadership::{Leader, Leadership},
    peer::client::PeerClient,
    reader::Reader,
    store::Store,
    write::{Accepted, MarketAnswer, MarketQuery, ReleaseDecision, Write, Written, unavailable},
};
use crate::{
    base::{rejection::Rejection, request_id::new_request_id},
    blocks::command::{BlockAction, BlockCommand, BlockOutcome},
    cluster::{Cluster, election::Contact},
    drain::command::DrainCommand,
    fleet::command::ReleaseCommand,
    intake::{
        migration::Movable,
        request::{Attribution, LeaseRequest},
    },
    lease::{LeaseId, LeaseNamespace, OrderId},
    record::reservation::{self, ReservationSpec},
    tuning::command::TuningCommand,
};

/// How long a write is held beyond the length of an election, while the cluster or the leader cannot be reached.
const RETRY_DEADLINE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How long a follower waits for its own index to show a forwarded write, so that its caller reads what it wrote.
const CATCH_UP_DEADLINE: Duration = Duration::from_secs(2);
const CATCH_UP_POLL: Duration = Duration::from_millis(5);

/// The handle through which an edge changes what is stored. It works on any replica.
#[derive(Clone)]
pub(crate) struct Writer {
    reader: Reader,
    leadership: Leadership,
    store: Arc<Store>,
    pub(super) peers: Arc<PeerClient>,
}

impl Writer {
    pub(super) fn new(reader: Reader, leadership: Leadership, store: Arc<Store>, cluster: Cluster) -> Self {
        Self { reader, leadership, store, peers: Arc::new(PeerClient::new(cluster)) }
    }

    /// Stores a request about a lease.
    pub async fn submit(&self, request: LeaseRequest) -> Result<Accepted, Rejection> {
        let namespace = LeaseNamespace::of(&request.lease);
        let Written::Lease(accepted) = self.write(Write::Lease(request.into())).await? else { return Err(mismatch()) };
        catch_up(|| self.has_generation(&namespace, accepted.generation)).await;
        Ok(accepted)
    }

    /// Whether this replica's index has the lease's record at `generation` or later.
    fn has_generation(&self, namespace: &LeaseNamespace, generation: i64) -> bool {
        self.reader.index().lease(namespace).readable_record().map_or(0, |record| record.generation) >= generation
    }

    /// Keeps room for an order, or renews the reservation that it has.
    pub async fn reserve(
        &self,
        order: OrderId,
        group_spec: String,
        lifetime: Duration,
    ) -> Result<ReservationSpec, Rejection> {
        let name = reservation::name(&order);
        let Written::Reserved(spec) = self.write(Write::Reserve { order, group_spec, lifetime }).await? else {
            return Err(mismatch());
        };
        catch_up(|| self.reader.index().has_reservation(&name)).await;
        Ok(spec)
    }

    /// Frees the room that is kept for an order, and says whether any was.
    pub async fn cancel_reservation(&self, order: OrderId) -> Result<bool, Rejection> {
        let name = reservation::name(&order);
        let Written::ReservationCancelled(existed) = self.write(Write::CancelReservation(order)).await? else {
            return Err(mismatch());
        };
        catch_up(|| !self.reader.index().has_reservation(&name)).await;
        Ok(existed)
    }

    /// Stores a command about the commit levels.
    pub async fn tune(&self, command: TuningCommand) -> Result<(), Rejection> {
        let write = Write::TuneOnce { request_id: new_request_id(), command };
        let Written::Tuned(version) = self.write(write).await? else { return Err(mismatch()) };
        catch_up(|| self.reader.tuning().is_ok_and(|stored| stored.version() >= version)).await;
        Ok(())
    }

    /// Stores a command about a node's maintenance.
    pub async fn control_node(&self, name: &str, command: DrainCommand) -> Result<(), Rejection> {
        let Written::Node(version) = self.write(Write::Node { name: name.into(), command }).await? else {
            return Err(mismatch());
        };
        catch_up(|| self.reader.index().version_of_node(name) >= Some(version)).await;
        Ok(())
    }

    /// Stores a command about a fleet's release.
    pub async fn control_release(&self, command: ReleaseCommand) -> Result<ReleaseDecision, Rejection> {
        let Written::Fleet(decision) = self.write(Write::Fleet(command)).await? else { return Err(mismatch()) };
        Ok(*decision)
    }

    /// Moves hostnames or leased IPs to `lease` from its owner's other leases.
    pub async fn migrate(
        &self,
        lease: LeaseId,
        what: Movable,
        names: Vec<String>,
        by: Attribution,
    ) -> Result<(), Rejection> {
        self.write(Write::Migrate { lease, what, names, by }).await.map(drop)
    }

    /// Adds or removes a block, and suspends or resumes leases as the command asks.
    pub async fn change_block(&self, command: BlockCommand) -> Result<BlockOutcome, Rejection> {
        let is_added = matches!(command.action, BlockAction::Add { .. });
        let Written::Block(outcome) = self.write(Write::Block(command)).await? else { return Err(mismatch()) };
        catch_up(|| {
            self.reader.blocklist().is_ok_and(|list| list.spec.blocks.contains(&outcome.block) == is_added)
                && outcome.leases.iter().all(|met| self.has_generation(&LeaseNamespace::of(&met.lease), met.generation))
        })
        .await;
        Ok(outcome)
    }

    /// Asks the leader about the market, and stores the command in the query if there is one.
    pub async fn query_market(&self, query: MarketQuery) -> Result<MarketAnswer, Rejection> {
        let Written::Market(answer) = self.write(Write::Market(query)).await? else { return Err(mismatch()) };
        Ok(*answer)
    }

    /// Sends `write` to whichever replica leads, again and again while the outcome is unknown.
    async fn write(&self, write: Write) -> Result<Written, Rejection> {
        let deadline =
            Instant::now() + self.reader.environment().settings.daemon.leader_lease_duration + RETRY_DEADLINE;
        let mut leader = self.leadership.subscribe();
        loop {
            let current = leader.borrow_and_update().clone();
            let reply = match &current {
                Leader::Other(contact) => self.forward(contact, &write, &mut leader).await,
                Leader::Us(_) | Leader::Unknown => self.store.accept(write.clone(), self.leadership.term()).await,
            };
            let may_retry = Instant::now() < deadline && !self.reader.shutdown().is_cancelled();
            let Err(Rejection::Unavailable(cause)) = &reply else { return reply };
            if !may_retry {
                self.store.metrics.note_failed_write("unavailable", cause);
                return reply;
            }
            let _ = timeout(RETRY_PAUSE, leader.changed()).await;
        }
    }

    /// Sends `write` to the replica at `contact`, and waits for the answer while that replica leads.
    async fn forward(
        &self,
        contact: &Contact,
        write: &Write,
        leader: &mut watch::Receiver<Leader>,
    ) -> Result<Written, Rejection> {
        // A leader whose machine has died never answers.
        let replaced = leader.wait_for(|new| !matches!(new, Leader::Other(same) if same == contact));
        tokio::select! {
            reply = self.peers.forward(contact, write) => reply,
            _ = replaced => Err(unavailable("the leader changed")),
        }
    }
}

fn mismatch() -> Rejection {
    unavailable("the leader answered another request")
}

/// Waits a short while for `is_seen` to hold. The write is stored either way.
async fn catch_up(is_seen: impl Fn() -> bool) {
    let seen = async {
        while !is_seen() {
            sleep(CATCH_UP_POLL).await;
        }
    };
    let _ = timeout(CATCH_UP_DEADLINE, seen).await;
}
