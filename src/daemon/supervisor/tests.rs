//! When the supervisor starts and stops controllers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{sync::Notify, task::JoinHandle, time::sleep};

use super::{Controller, ControllerStopped, RunsOn, Supervisor};
use crate::{
    cluster::in_memory::{ApiServer, Fault},
    daemon::in_memory::{Replica, contact},
};

/// Longer than a term as the leader, at the default settings.
const ELECTION: Duration = Duration::from_secs(15);
const MOMENT: Duration = Duration::from_secs(1);

/// What a test sees of a [`Probe`], and how it makes the probe end.
#[derive(Clone, Default)]
struct Switch {
    starts: Arc<AtomicUsize>,
    /// Each run holds a weak reference to it, so their count tells whether one is under way.
    running: Arc<()>,
    end: Arc<Notify>,
    panic: Arc<Notify>,
}

impl Switch {
    /// How often the probe has been started, and whether it runs now.
    fn state(&self) -> (usize, bool) {
        (self.starts.load(Ordering::Relaxed), Arc::weak_count(&self.running) > 0)
    }
}

/// A controller that does nothing until its switch says so.
struct Probe<const ON_LEADER: bool, const STOPS_AT_SHUTDOWN: bool>(Switch);

impl<const ON_LEADER: bool, const STOPS: bool> Controller for Probe<ON_LEADER, STOPS> {
    const NAME: &'static str = "probe";
    const RUNS_ON: RunsOn = if ON_LEADER { RunsOn::Leader } else { RunsOn::EveryReplica };
    const STOPS_AT_SHUTDOWN: bool = STOPS;

    async fn run(&self) {
        let _running = Arc::downgrade(&self.0.running);
        self.0.starts.fetch_add(1, Ordering::Relaxed);
        tokio::select! {
            () = self.0.end.notified() => {}
            () = self.0.panic.notified() => panic!("this controller is meant to panic"),
        }
    }
}

/// A replica with a probe of each kind.
struct Supervised {
    replica: Replica,
    on_every_replica: Switch,
    on_leader: Switch,
    draining: Switch,
    task: JoinHandle<Result<(), ControllerStopped>>,
}

impl Supervised {
    async fn start(api: &ApiServer, name: &str) -> Self {
        let replica = Replica::start(api, &[]).await;
        let on_every_replica = Switch::default();
        let on_leader = Switch::default();
        let draining = Switch::default();
        let mut supervisor = Supervisor::new(replica.daemon.clone());
        supervisor.add(Probe::<false, true>(on_every_replica.clone()));
        supervisor.add(Probe::<true, true>(on_leader.clone()));
        supervisor.add(Probe::<true, false>(draining.clone()));
        let task = tokio::spawn(supervisor.run(name.into(), contact(name)));
        sleep(MOMENT).await;
        Self { replica, on_every_replica, on_leader, draining, task }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leaders_controller_runs_once_in_each_term_and_any_other_throughout() {
    let api = ApiServer::default();
    let first = Supervised::start(&api, "first").await;
    let second = Supervised::start(&api, "second").await;
    assert_eq!([first.on_leader.state(), second.on_leader.state()], [(1, true), (0, false)]);

    first.replica.network.fail_all("leases", Fault::Hang);
    sleep(ELECTION).await;
    assert_eq!([first.on_leader.state(), second.on_leader.state()], [(1, false), (1, true)]);
    assert_eq!(first.draining.state(), (1, false));

    first.replica.network.heal();
    second.replica.network.fail_all("leases", Fault::Hang);
    sleep(2 * ELECTION).await;
    assert_eq!([first.on_leader.state(), second.on_leader.state()], [(2, true), (1, false)]);
    assert_eq!([first.on_every_replica.state(), second.on_every_replica.state()], [(1, true); 2]);
}

#[tokio::test(start_paused = true)]
async fn at_shutdown_the_lead_is_held_until_a_draining_controller_has_returned() {
    let leader = Supervised::start(&ApiServer::default(), "leader").await;
    leader.replica.daemon.shutdown.cancel();
    sleep(ELECTION).await;
    assert_eq!([leader.on_leader.state(), leader.draining.state()], [(1, false), (1, true)]);
    assert!(leader.replica.daemon.leadership.is_leader());

    leader.draining.end.notify_one();
    assert!(leader.task.await.unwrap().is_ok());
    assert!(!leader.replica.daemon.leadership.is_leader());
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_returns_or_panics_ends_the_term_and_the_daemon() {
    let faults: [fn(&Supervised) -> &Notify; 4] = [
        |leader| &leader.on_leader.end,
        |leader| &leader.on_leader.panic,
        |leader| &leader.on_every_replica.end,
        |leader| &leader.on_every_replica.panic,
    ];
    for fault in faults {
        let mut leader = Supervised::start(&ApiServer::default(), "leader").await;
        let term = leader.replica.daemon.leadership.term().unwrap();
        fault(&leader).notify_one();
        let stopped = (&mut leader.task).await.unwrap().unwrap_err();
        assert_eq!(stopped.controller, "probe");
        assert!(term.is_cancelled() && !leader.replica.daemon.leadership.is_leader());
        sleep(MOMENT).await;
        assert_eq!(leader.draining.state(), (1, false));
    }
}
