//! When the dispatcher starts and stops workers. The test stands in for each reconcile.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::sleep,
};

use super::{AFTER_PANIC, DRAIN, Dispatcher, MAX_SWEEP_WORKERS, SWEEP_PAUSE};
use crate::{
    base::time::add_duration,
    builder::object::Kind,
    cluster::{in_memory::ApiServer, source::WatchSource},
    controllers::lease::state::ReconcileState,
    daemon::{
        Daemon,
        in_memory::{Replica, lease, settle},
    },
    lease::LeaseNamespace,
    observed::priority::Priority,
};

const HOUR: Duration = Duration::from_hours(1);

/// A reconcile under way. Dropping it makes the worker panic.
struct Reconcile {
    namespace: LeaseNamespace,
    state: ReconcileState,
    outcome: oneshot::Sender<ReconcileState>,
}

impl Reconcile {
    fn finish(self, state: ReconcileState) {
        assert!(self.outcome.send(state).is_ok(), "the worker was stopped");
    }
}

struct Dispatch {
    api: ApiServer,
    replica: Replica,
    daemon: Daemon,
    started: mpsc::UnboundedReceiver<Reconcile>,
    task: JoinHandle<()>,
}

impl Dispatch {
    /// With two workers, and leases numbered from 1 that exist before it starts.
    async fn start(leases: u64) -> Self {
        Self::with_workers("2", leases).await
    }

    async fn with_workers(workers: &str, leases: u64) -> Self {
        let api = ApiServer::default();
        for dseq in 1..=leases {
            api.put("namespaces", json!({"metadata": {"name": lease(dseq).namespace()}}));
        }
        let replica = Replica::start(&api, &[("kube-api-concurrency", workers)]).await;
        let daemon = replica.daemon.clone();
        let (sender, started) = mpsc::unbounded_channel();
        let reconcile = move |namespace, _, state| {
            let (outcome, finished) = oneshot::channel();
            assert!(sender.send(Reconcile { namespace, state, outcome }).is_ok());
            async { finished.await.expect("this reconcile is meant to panic") }
        };
        let task = tokio::spawn({
            let daemon = daemon.clone();
            async move { Dispatcher::new(&daemon).run(reconcile).await }
        });
        Self { api, replica, daemon, started, task }
    }

    /// The reconciles that have started since the last call, of which there must be `COUNT`.
    async fn expect<const COUNT: usize>(&mut self) -> [Reconcile; COUNT] {
        settle().await;
        let started: Vec<_> = std::iter::from_fn(|| self.started.try_recv().ok()).collect();
        started.try_into().unwrap_or_else(|started: Vec<_>| panic!("{} started, not {COUNT}", started.len()))
    }

    async fn change(&self, dseq: u64, label: &str) {
        self.api.put("namespaces", json!({"metadata": {"name": lease(dseq).namespace(), "labels": {"label": label}}}));
        settle().await;
    }
}

fn wake_in(delay: Duration) -> ReconcileState {
    ReconcileState { requeue_at: Some(add_duration(Timestamp::now(), delay)), ..ReconcileState::default() }
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_reconciles_each_lease_once_with_no_more_workers_than_allowed() {
    let mut dispatch = Dispatch::start(3).await;
    let [first, second] = dispatch.expect().await;
    let mut namespaces = vec![first.namespace.clone(), second.namespace.clone()];
    first.finish(ReconcileState::default());
    let [third] = dispatch.expect().await;
    namespaces.push(third.namespace.clone());
    second.finish(ReconcileState::default());
    third.finish(ReconcileState::default());
    sleep(HOUR).await;
    dispatch.expect::<0>().await;
    assert!((1..=3).all(|dseq| namespaces.contains(&LeaseNamespace::of(&lease(dseq)))));
}

#[tokio::test(start_paused = true)]
async fn changes_during_a_reconcile_cause_one_more_after_it_with_its_state() {
    let mut dispatch = Dispatch::start(1).await;
    let [first] = dispatch.expect().await;
    dispatch.change(1, "a").await;
    dispatch.change(1, "b").await;
    dispatch.expect::<0>().await;

    first.finish(ReconcileState { failures: 3, ..ReconcileState::default() });
    let [second] = dispatch.expect().await;
    assert_eq!(second.state.failures, 3);
    second.finish(ReconcileState::default());
    dispatch.expect::<0>().await;
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_while_an_essential_watch_is_not_synced() {
    let mut dispatch = Dispatch::start(0).await;
    dispatch.replica.set_pods_synced(false);
    dispatch.change(1, "a").await;
    dispatch.expect::<0>().await;

    dispatch.replica.set_pods_synced(true);
    dispatch.expect::<1>().await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_woken_when_it_asked_to_be() {
    let mut dispatch = Dispatch::start(1).await;
    let [first] = dispatch.expect().await;
    first.finish(wake_in(2 * HOUR));
    sleep(HOUR).await;
    dispatch.expect::<0>().await;
    sleep(2 * HOUR).await;
    dispatch.expect::<1>().await;
}

#[tokio::test(start_paused = true)]
async fn an_earlier_reconcile_cancels_the_wake_up() {
    let mut dispatch = Dispatch::start(1).await;
    let [first] = dispatch.expect().await;
    first.finish(wake_in(HOUR));
    dispatch.change(1, "a").await;
    let [second] = dispatch.expect().await;
    second.finish(ReconcileState::default());
    sleep(2 * HOUR).await;
    dispatch.expect::<0>().await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_gone_is_forgotten() {
    let mut dispatch = Dispatch::start(1).await;
    let [first] = dispatch.expect().await;
    dispatch.api.delete("namespaces", &dispatch.api.all("namespaces")[0]);
    settle().await;
    first.finish(ReconcileState { failures: 3, ..ReconcileState::default() });
    let [last] = dispatch.expect().await;
    assert_eq!(last.state.failures, 0);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_panics_is_counted_and_tried_again_later() {
    let mut dispatch = Dispatch::start(1).await;
    drop(dispatch.expect::<1>().await);
    dispatch.expect::<0>().await;
    assert_eq!(dispatch.daemon.metrics.reconcile_errors.get(), 1);
    sleep(AFTER_PANIC).await;
    dispatch.expect::<1>().await;
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_gives_workers_a_while_to_finish_and_then_stops_them() {
    let mut dispatch = Dispatch::start(3).await;
    let [quick, stuck] = dispatch.expect().await;
    dispatch.daemon.shutdown.cancel();
    sleep(DRAIN / 2).await;
    quick.finish(ReconcileState::default());
    sleep(DRAIN).await;
    dispatch.expect::<0>().await;
    assert!(dispatch.task.is_finished());
    assert!(stuck.outcome.is_closed());
}

#[tokio::test(start_paused = true)]
async fn losing_the_lead_stops_the_workers_at_once() {
    let mut dispatch = Dispatch::start(1).await;
    let [running] = dispatch.expect().await;
    dispatch.task.abort();
    settle().await;
    assert!(running.outcome.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_command_finds_a_worker_behind_a_sweep_and_behind_repairs_that_hang() {
    let mut dispatch = Dispatch::with_workers("8", 100).await;
    let _sweeping = dispatch.expect::<MAX_SWEEP_WORKERS>().await;
    for dseq in 101..=120 {
        dispatch.change(dseq, "a").await;
    }
    let _repairing = dispatch.expect::<2>().await;

    let commanded = LeaseNamespace::of(&lease(200));
    dispatch.daemon.queue.add(&commanded, Priority::Command);
    let [started] = dispatch.expect().await;
    assert_eq!(started.namespace, commanded);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_pauses_after_each_lease_that_it_has_written_to() {
    let mut dispatch = Dispatch::start(3).await;
    let [first, _second] = dispatch.expect().await;
    first.finish(ReconcileState { has_written: true, ..ReconcileState::default() });
    dispatch.expect::<0>().await;
    sleep(SWEEP_PAUSE).await;
    dispatch.expect::<1>().await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_waits_for_a_watch_is_woken_when_that_has_synced() {
    let mut dispatch = Dispatch::start(1).await;
    let [first] = dispatch.expect().await;
    let sync_state = dispatch.daemon.cluster.index.sync_state.clone();
    sync_state.send_modify(|state| state.mark_listing(WatchSource::Objects(Kind::Job)));
    let unsynced = sync_state.borrow().for_planner();
    first.finish(ReconcileState { awaits_watch: Some(unsynced.into()), ..ReconcileState::default() });
    dispatch.expect::<0>().await;
    sync_state.send_modify(|state| state.mark_synced(WatchSource::Objects(Kind::Job)));
    dispatch.expect::<1>().await;
}
