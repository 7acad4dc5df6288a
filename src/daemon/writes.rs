//! Takes a write on any replica, and answers once the leader has stored or refused it.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Daemon,
    fleet::ReleaseDecision,
    intake::{Accepted, unavailable},
    leadership::Leader,
    market::{MarketAnswer, MarketQuery},
};
use crate::{
    base::{rejection::Rejection, request_id::new_request_id},
    fleet,
    intake::{migration::Movable, request::LeaseRequest},
    lease::{LeaseId, OrderId},
    record::reservation::{self, ReservationSpec},
    tuning::command::TuningCommand,
};

/// How long a write is held beyond an election, while the cluster or the leader cannot be reached.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(200);
/// How long a follower waits to see a forwarded write, so that its caller reads what it wrote.
const CATCH_UP: Duration = Duration::from_secs(2);
const CATCH_UP_POLL: Duration = Duration::from_millis(5);

/// Travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Write {
    Lease(Arc<LeaseRequest>),
    Reserve {
        order: OrderId,
        group_spec: String,
        lifetime: Duration,
    },
    Release(OrderId),
    /// As a replica of an earlier release sends it, with no request id.
    Tune(TuningCommand),
    TuneOnce {
        request_id: String,
        command: TuningCommand,
    },
    Fleet(fleet::command::ReleaseCommand),
    /// Only the leader knows the market, so reads go there too.
    Market(MarketQuery),
    Migrate {
        lease: LeaseId,
        what: Movable,
        names: Vec<String>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Written {
    Lease(Accepted),
    Reserved(ReservationSpec),
    /// Whether there was a reservation.
    Released(bool),
    /// The version of the `Tuning`.
    Tuned(u64),
    Migrated,
    Fleet(Box<ReleaseDecision>),
    Market(Box<MarketAnswer>),
}

fn mismatch() -> Rejection {
    unavailable("the leader answered another request")
}

async fn catch_up(is_seen: impl Fn() -> bool) {
    let _ = timeout(CATCH_UP, async {
        while !is_seen() {
            sleep(CATCH_UP_POLL).await;
        }
    })
    .await;
}

impl Daemon {
    pub async fn submit(self: &Arc<Self>, request: LeaseRequest) -> Result<Accepted, Rejection> {
        let namespace = request.lease.namespace();
        let Written::Lease(accepted) = self.write(Write::Lease(request.into())).await? else { return Err(mismatch()) };
        let index = &self.cluster.index;
        catch_up(|| {
            index.lease(&namespace).readable_record().is_some_and(|record| record.generation >= accepted.generation)
        })
        .await;
        Ok(accepted)
    }

    pub async fn reserve(
        self: &Arc<Self>,
        order: OrderId,
        group_spec: String,
        lifetime: Duration,
    ) -> Result<ReservationSpec, Rejection> {
        let name = reservation::name(&order);
        let Written::Reserved(spec) = self.write(Write::Reserve { order, group_spec, lifetime }).await? else {
            return Err(mismatch());
        };
        catch_up(|| self.cluster.index.has_reservation(&name)).await;
        Ok(spec)
    }

    pub async fn cancel_reservation(self: &Arc<Self>, order: OrderId) -> Result<bool, Rejection> {
        let name = reservation::name(&order);
        let Written::Released(was_there) = self.write(Write::Release(order)).await? else { return Err(mismatch()) };
        catch_up(|| !self.cluster.index.has_reservation(&name)).await;
        Ok(was_there)
    }

    pub async fn tune(self: &Arc<Self>, command: TuningCommand) -> Result<(), Rejection> {
        let write = Write::TuneOnce { request_id: new_request_id(), command };
        let Written::Tuned(version) = self.write(write).await? else { return Err(mismatch()) };
        catch_up(|| self.tuning().is_ok_and(|stored| stored.version() >= version)).await;
        Ok(())
    }

    pub async fn control_release(
        self: &Arc<Self>,
        command: fleet::command::ReleaseCommand,
    ) -> Result<ReleaseDecision, Rejection> {
        let Written::Fleet(decided) = self.write(Write::Fleet(command)).await? else { return Err(mismatch()) };
        Ok(*decided)
    }

    pub async fn migrate(self: &Arc<Self>, lease: LeaseId, what: Movable, names: Vec<String>) -> Result<(), Rejection> {
        self.write(Write::Migrate { lease, what, names }).await.map(drop)
    }

    pub async fn query_market(self: &Arc<Self>, question: MarketQuery) -> Result<MarketAnswer, Rejection> {
        let Written::Market(answer) = self.write(Write::Market(question)).await? else { return Err(mismatch()) };
        Ok(*answer)
    }

    async fn write(self: &Arc<Self>, write: Write) -> Result<Written, Rejection> {
        let deadline = Instant::now() + self.environment().settings.daemon.leader_lease + PATIENCE;
        let mut leader = self.leader.subscribe();
        loop {
            let current = leader.borrow_and_update().clone();
            let reply = match &current {
                Leader::Other(contact) => tokio::select! {
                    reply = self.forward(contact, &write) => reply,
                    // A leader whose machine has died never answers.
                    _ = leader.wait_for(|new| !matches!(new, Leader::Other(same) if same == contact)) => Err(unavailable("the leader changed")),
                },
                _ => self.accept(write.clone()).await,
            };
            match reply {
                Err(Rejection::Unavailable(_)) if Instant::now() < deadline && !self.shutdown.is_cancelled() => {
                    let _ = timeout(RETRY, leader.changed()).await;
                }
                settled => return settled,
            }
        }
    }

    /// One attempt, if we lead.
    pub(super) async fn accept(self: &Arc<Self>, write: Write) -> Result<Written, Rejection> {
        if !self.cluster.index.sync_state.borrow().unsynced.is_empty() {
            return Err(unavailable("the daemon cannot see the cluster; its log says why"));
        }
        let Leader::Us(term) = self.leader.borrow().clone() else {
            return Err(unavailable("the cluster cannot be written to now"));
        };
        // A task of its own, so that a caller who hangs up cannot give up hostnames or room mid-write.
        let daemon = self.clone();
        let stored = tokio::spawn(term.run_until_cancelled_owned(async move { daemon.perform(write).await })).await;
        stored.ok().flatten().unwrap_or_else(|| Err(unavailable("the write was interrupted")))
    }

    async fn perform(self: &Arc<Self>, write: Write) -> Result<Written, Rejection> {
        Ok(match write {
            Write::Lease(request) => Written::Lease(self.store(request).await?),
            Write::Reserve { order, group_spec, lifetime } => {
                Written::Reserved(self.store_reservation(order, group_spec, lifetime).await?)
            }
            Write::Release(order) => {
                let order = order.to_string();
                Written::Released(self.drop_reservations(move |_, kept| kept.spec.order == order).await? > 0)
            }
            Write::Migrate { lease, what, names } => {
                self.store_migration(&lease, what, &names).await.map(|()| Written::Migrated)?
            }
            Write::Market(question) => Written::Market(self.answer_about_market(question).await?.into()),
            Write::Fleet(command) => Written::Fleet(self.store_release(&command).await?.into()),
            Write::Tune(command) => Written::Tuned(self.store_tuning(String::new(), command).await?),
            Write::TuneOnce { request_id, command } => Written::Tuned(self.store_tuning(request_id, command).await?),
        })
    }
}
