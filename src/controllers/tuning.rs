//! Takes a change of commit levels through its waves.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::periodic;
use crate::{
    base::rejection::Rejection,
    cluster::{Cluster, index::Index},
    daemon::{
        Daemon,
        reader::Reader,
        store::{
            Store,
            assumed::{self, AssumedAllocation},
        },
        supervisor::{Controller, RunsOn},
        write::unavailable,
    },
    intake::{admission::Admission, change::RecordChange},
    lease::LeaseNamespace,
    record::{
        tenancy::LeaseRecord,
        tuning::{LevelChange, StoredTuning},
    },
    settings::Settings,
    steps::Clock,
    tuning::{
        driver::{self, DriverAction},
        lease_move, room,
    },
};

/// How many leases of a wave are written at once.
const PARALLEL_MOVES: usize = 8;

/// Moves the running leases to the commit levels in the `Tuning`, as [`driver::next`] directs.
pub(crate) struct TuningController {
    reader: Reader,
    cluster: Cluster,
    store: Arc<Store>,
}

/// What to do about one lease of the current wave.
enum MoveDecision {
    /// The lease is gone, or the change has been paused or aborted since the wave began.
    Skip,
    /// Write `change` over `record`, and keep the room that it needs meanwhile.
    Write { record: Box<LeaseRecord>, change: Box<RecordChange>, assumed: Option<AssumedAllocation> },
    /// Admission has refused the lease's new size, which halts the whole change.
    Halt(Box<LevelChange>),
}

impl TuningController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone(), cluster: daemon.fenced_cluster.clone(), store: daemon.store.clone() }
    }

    /// Takes the current change further, until it has to wait or is over.
    pub async fn drive(&self, timeouts_start_at: Timestamp) -> Result<(), Rejection> {
        loop {
            let tuning = self.reader.tuning()?;
            let change = match &tuning.spec.change {
                Some(change) if !change.position.phase.is_over() => change.clone(),
                _ => return Ok(()),
            };
            let next = self.reader.compute(move |reader, settings| {
                let clock =
                    Clock { now: Timestamp::now(), timeouts_start_at, patience: settings.rollouts.idle_timeout };
                // The leases are read first, so that the ledger has at least all that they show.
                let free_room = || room::free_by_node(&reader.index().ledger(), settings, clock.now);
                Ok(driver::next(&change, &reader.index().leases(), free_room, settings, &clock))
            });
            match next.await? {
                DriverAction::Wait => return Ok(()),
                DriverAction::Store(change) => {
                    self.store.replace_tuning(&tuning, &tuning.spec.with(*change)).await?;
                }
                DriverAction::MoveLeases(namespaces) => {
                    let moves = stream::iter(namespaces).map(|namespace| self.move_lease(namespace, tuning.clone()));
                    moves.buffer_unordered(PARALLEL_MOVES).try_collect::<()>().await?;
                }
            }
        }
    }

    /// Moves one lease to the new levels, or back if the change is being aborted.
    async fn move_lease(&self, namespace: LeaseNamespace, tuning: Arc<StoredTuning>) -> Result<(), Rejection> {
        let decision = self.reader.compute({
            let index = self.cluster.index.clone();
            let tuning = tuning.clone();
            move |reader, settings| {
                let is_current = reader.tuning().is_ok_and(|latest| latest.version() == tuning.version());
                Ok(match &tuning.spec.change {
                    Some(change) if is_current => decide_move(&index, &namespace, change, settings),
                    _ => MoveDecision::Skip,
                })
            }
        });
        match decision.await? {
            MoveDecision::Skip => {}
            MoveDecision::Write { record, change, assumed } => {
                assumed::keep_during(assumed, self.cluster.store(&change, Some(&record))).await.map_err(unavailable)?;
            }
            MoveDecision::Halt(halted) => {
                self.store.replace_tuning(&tuning, &tuning.spec.with(*halted)).await?;
            }
        }
        Ok(())
    }
}

/// Decides one lease's move, and takes the room that it needs while the ledger is locked.
fn decide_move(
    index: &Arc<Index>,
    namespace: &LeaseNamespace,
    level_change: &LevelChange,
    settings: &Settings,
) -> MoveDecision {
    let observed = index.lease(namespace);
    let Some(record) = observed.readable_record() else { return MoveDecision::Skip };
    let mut ledger = index.ledger();
    let now = Timestamp::now();
    match lease_move::next(&Admission { observed: &observed, ledger: &ledger, settings, now }, record, level_change) {
        Ok((change, allocation)) => MoveDecision::Write {
            record: record.clone().into(),
            change: change.into(),
            assumed: allocation
                .map(|allocation| AssumedAllocation::for_lease(index.clone(), &mut ledger, namespace, allocation)),
        },
        Err(refusal) => {
            MoveDecision::Halt(driver::halted_by_refusal(level_change, record, &refusal.to_string(), now).into())
        }
    }
}

impl Controller for TuningController {
    const NAME: &'static str = "tuning";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        let stored = self.reader.tuning().unwrap_or_default();
        for overridden in stored.spec.levels.overridden_flags(self.reader.index().configured_levels()) {
            tracing::warn!("{overridden}; `leasehold tune apply` changes it, and `leasehold tune reset` drops it");
        }
        periodic::repeat(&self.reader, "change the commit levels", |timeouts_start_at| self.drive(timeouts_start_at))
            .await;
    }
}
