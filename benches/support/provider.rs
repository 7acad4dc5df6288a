//! A provider's whole cluster, on which leases reach `Running`.

use std::{cell::Cell, thread::sleep, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::{RUNTIME, WEB_SDL, daemon::Daemon, nodes::Node, plane::Plane, stand_in::StandInControllers, until};

/// The number of nodes, which hold 12,800 pods. It is the same for any number of leases.
const NODES: u8 = 128;
/// How long a daemon must do nothing to count as at rest.
const REST_WINDOW: Duration = Duration::from_secs(1);
/// The most CPU that a daemon at rest uses in that time. The kernel reports it in hundredths of a second.
const MAX_REST_CPU_SECONDS: f64 = 0.025;

/// A daemon, a control plane with nodes, and stand-ins that run every pod.
pub struct Provider {
    // Fields are dropped in order, and the plane must be the last to stop.
    pub daemon: Daemon,
    _controllers: StandInControllers,
    pub plane: Plane,
    last_dseq: Cell<usize>,
}

impl Provider {
    /// Starts a daemon on `plane`, and waits until it has checked any leases that the plane has from earlier runs.
    pub fn start(plane: Plane) -> Self {
        let nodes: Vec<Node> = (0..NODES).map(Node::in_subnet).collect();
        for node in &nodes {
            node.join(&plane.api);
        }
        let controllers = StandInControllers::start(&plane.api, nodes);
        // A lease takes more than a millisecond to deploy, so no earlier run has come as far as this.
        let last_dseq = Cell::new(Timestamp::now().as_millisecond().try_into().unwrap());
        let provider = Self { daemon: Daemon::start(&plane, &[]), _controllers: controllers, plane, last_dseq };
        provider.await_all_checked();
        provider
    }

    /// A dseq that no lease has.
    pub fn new_dseq(&self) -> usize {
        self.last_dseq.set(self.last_dseq.get() + 1);
        self.last_dseq.get()
    }

    /// The number of leases, all of which must be `Running`.
    pub fn count_running(&self) -> usize {
        let metrics = self.daemon.scrape();
        let running = metrics.count(r#"leasehold_leases{state="Running"}"#);
        assert_eq!(running, metrics.count("leasehold_leases{"), "some leases are not Running");
        running
    }

    /// Adds `count` ordinary leases. Each of the `callers` waits until its lease runs before it sends another.
    pub fn add_leases(&self, count: usize, callers: usize) {
        let deploy = |_| self.daemon.deploy_until_running(self.new_dseq(), WEB_SDL);
        RUNTIME.block_on(stream::iter(0..count).for_each_concurrent(callers, deploy));
        self.await_rest();
    }

    /// Watches the daemon for [`REST_WINDOW`], and says whether it wrote nothing and used almost no CPU.
    pub fn stays_at_rest(&self) -> bool {
        let mut audit = self.plane.audit_from_now();
        let cpu = self.daemon.cpu_seconds_during(|| sleep(REST_WINDOW));
        cpu <= MAX_REST_CPU_SECONDS && audit.take_writes().is_empty()
    }

    pub fn await_rest(&self) {
        until(|| self.stays_at_rest());
    }

    /// Waits until a new daemon has reconciled as often as it has leases, and its queue is empty.
    ///
    /// It scrapes only a daemon that is at rest, so that one scrape is usually enough.
    pub fn await_all_checked(&self) -> AllChecked {
        let mut checked = AllChecked { cpu_seconds: 0.0, scrapes: 0 };
        until(|| {
            self.await_rest();
            checked.cpu_seconds = self.daemon.cpu_seconds();
            checked.scrapes += 1;
            let metrics = self.daemon.scrape();
            metrics.count("leasehold_leader ") == 1
                && metrics.count("leasehold_queue_depth ") == 0
                && metrics.count("leasehold_reconcile_duration_seconds_count ") >= metrics.count("leasehold_leases{")
        });
        checked
    }
}

/// What it cost a new daemon to check every lease.
pub struct AllChecked {
    /// The daemon's CPU time since it started. It includes the cost of every scrape but the last.
    pub cpu_seconds: f64,
    pub scrapes: usize,
}
