//! Deploys and health checks beside large leases whose status keeps changing.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use futures::future::join_all;
use tokio::time::{MissedTickBehavior, interval};

use crate::{
    comparison::{Comparison, SAMPLES, summary},
    large_lease::{LEASES, LargeLease, PORTS, SERVICES},
    support::{RUNTIME, api::Api, milliseconds_each, provider::Provider},
};

/// The time between two changes of one lease, which gives 3.5 a second.
const CHANGE_INTERVAL: Duration = Duration::from_millis(285);
/// How long the churn runs before anything is timed, so that a backlog can form.
const WARM_UP: Duration = Duration::from_secs(1);
const HEALTH_CHECKS_PER_TURN: usize = 10;
const HEALTH_CHECK_PAUSE: Duration = Duration::from_millis(50);
/// How many changes are made to find the cost of one. It is even, so that the lease ends up ready.
const SINGLE_CHANGES: usize = 10;

/// What all the turns of churn add up to.
#[derive(Default)]
struct Totals {
    changes: usize,
    seconds: f64,
    cpu_seconds: f64,
}

/// Prints the time of a deploy and of a health check under churn, and what the churn costs the daemon.
#[expect(clippy::cast_precision_loss, reason = "the counts are small")]
pub fn measure(provider: &Provider, leases: &[LargeLease]) {
    println!("beside {LEASES} churning leases of {SERVICES} services with {PORTS} ports each");
    let mut comparison = Comparison::default();
    let mut quiet_checks = Vec::new();
    let mut disturbed_checks = Vec::new();
    let mut totals = Totals::default();
    for _ in 0..SAMPLES {
        quiet_checks.extend(time_health_checks(provider));
        comparison.sample_quiet(provider);
        with_churn(provider, leases, &mut totals, || {
            sleep(WARM_UP);
            disturbed_checks.extend(time_health_checks(provider));
            comparison.sample_disturbed(provider);
        });
        provider.await_rest();
    }
    comparison.print();
    println!("  /healthz: {}", summary(&disturbed_checks));
    println!("  a quiet /healthz: {}", summary(&quiet_checks));
    println!(
        "  the churn: {:.1} changes a second in each lease, for which the daemon took {:.2} cores",
        totals.changes as f64 / LEASES as f64 / totals.seconds,
        totals.cpu_seconds / totals.seconds
    );
    println!("  one change alone: {:.0} ms of CPU", cpu_milliseconds_of_one_change(provider, &leases[0]));
}

fn time_health_checks(provider: &Provider) -> Vec<Duration> {
    let check = |_| {
        sleep(HEALTH_CHECK_PAUSE);
        provider.daemon.time_health_check()
    };
    (0..HEALTH_CHECKS_PER_TURN).map(check).collect()
}

/// Runs `work` while all of `leases` churn, and adds that turn to `totals`.
fn with_churn(provider: &Provider, leases: &[LargeLease], totals: &mut Totals, work: impl FnOnce()) {
    let api = &provider.plane.api;
    let is_over = AtomicBool::new(false);
    let start = Instant::now();
    let cpu_at_start = provider.daemon.cpu_seconds();
    thread::scope(|scope| {
        let churning =
            scope.spawn(|| RUNTIME.block_on(join_all(leases.iter().map(|lease| churn(api, lease, &is_over)))));
        // The scope waits for the churn, so that must end even if the work panics.
        let outcome = catch_unwind(AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        totals.changes += churning.join().unwrap().iter().sum::<usize>();
        outcome.unwrap();
    });
    totals.seconds += start.elapsed().as_secs_f64();
    totals.cpu_seconds += provider.daemon.cpu_seconds() - cpu_at_start;
}

/// Changes a lease's status until the churn `is_over` and the lease is ready. Gives the number of changes.
async fn churn(api: &Api, lease: &LargeLease, is_over: &AtomicBool) -> usize {
    let mut ticks = interval(CHANGE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut changes = 0;
    loop {
        ticks.tick().await;
        if changes % 2 == 0 && is_over.load(Ordering::Relaxed) {
            return changes;
        }
        lease.change_status(api, changes).await;
        changes += 1;
    }
}

/// The daemon's CPU for one change, if it can finish with each before the next.
fn cpu_milliseconds_of_one_change(provider: &Provider, lease: &LargeLease) -> f64 {
    let cpu = provider.daemon.cpu_seconds_during(|| {
        for number in 0..SINGLE_CHANGES {
            RUNTIME.block_on(lease.change_status(&provider.plane.api, number));
            provider.await_rest();
        }
    });
    milliseconds_each(cpu, SINGLE_CHANGES)
}
