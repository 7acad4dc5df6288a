//! The daemon's CPU, memory and writes as a cluster fills with running leases. Run by `scripts/bench scale [LEASES...]`.
//!
//! One cluster grows through all the sizes. With `LEASEHOLD_CLUSTER` it is kept, and a later run starts from the leases
//! that it has.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod support;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use support::{
    daemon::{CALLERS, Daemon},
    milliseconds_each,
    plane::Plane,
    provider::Provider,
    sizes_or,
};

/// How many leases are added to find the cost of one more.
const BATCH: usize = 100;
const TIME_AT_REST: Duration = Duration::from_secs(15);

fn fill(provider: &Provider, missing: usize) {
    let start = Instant::now();
    let cpu = provider.daemon.cpu_seconds_during(|| provider.add_leases(missing, CALLERS));
    println!(
        "  adding {missing} from {CALLERS} callers: {:.0} s, {:.1} ms of CPU a lease, peak {} MiB",
        start.elapsed().as_secs_f64(),
        milliseconds_each(cpu, missing),
        provider.daemon.peak_mebibytes()
    );
}

fn rest(provider: &Provider) {
    let mut audit = provider.plane.audit_from_now();
    let cpu = provider.daemon.cpu_seconds_during(|| sleep(TIME_AT_REST));
    println!("  at rest for {TIME_AT_REST:?}: {cpu:.2} CPU-s, {} writes", audit.take_writes().len());
}

fn restart(provider: &mut Provider) {
    provider.daemon.kill();
    let mut audit = provider.plane.audit_from_now();
    let start = Instant::now();
    provider.daemon = Daemon::start(&provider.plane, &[]);
    println!(
        "  from kill -9 to leading: {:.2} CPU-s in {:.1} s",
        provider.daemon.cpu_seconds(),
        start.elapsed().as_secs_f64()
    );
    let checked = provider.await_all_checked();
    println!(
        "  from kill -9 to every lease checked: {:.2} CPU-s with {} scrapes in them, {} writes, peak {} MiB",
        checked.cpu_seconds,
        checked.scrapes - 1,
        audit.take_writes().len(),
        provider.daemon.peak_mebibytes()
    );
}

fn scrape(provider: &Provider) {
    const SCRAPES: usize = 10;
    let cpu = provider.daemon.cpu_seconds_during(|| {
        for _ in 0..SCRAPES {
            provider.daemon.scrape();
        }
    });
    println!("  a scrape of the metrics: {:.0} ms of CPU", milliseconds_each(cpu, SCRAPES));
}

/// Prints the time of each command that goes through every lease, as the slowest of five runs of the whole process.
fn queries(provider: &Provider) {
    let by_owner = format!("status --owner {}", support::lease(1).owner());
    let commands = [
        "top",
        "top --by owner",
        "top --by node",
        "status --state down,Failed",
        "status --node node-1",
        "status --image */xmrig",
        "status nobody.example.com",
        &by_owner,
    ];
    for arguments in commands {
        let runs = [(); 5].map(|()| provider.daemon.time_command(arguments));
        let (time, output) = runs.into_iter().max_by_key(|(time, _)| *time).unwrap();
        let lines = String::from_utf8_lossy(&output.stdout).lines().count();
        println!("  {arguments}: {} ms for {lines} lines ({})", time.as_millis(), output.status);
    }
}

/// Prints the CPU that a lease takes from its deploy to `Running`. The leases are sent one at a time, so that they
/// share as little work as they can.
fn one_more_lease(provider: &Provider) {
    let start = Instant::now();
    let cpu = provider.daemon.cpu_seconds_during(|| provider.add_leases(BATCH, 1));
    println!(
        "  one more lease: {:.1} ms of CPU ({BATCH} in {:.0} s), peak {} MiB",
        milliseconds_each(cpu, BATCH),
        start.elapsed().as_secs_f64(),
        provider.daemon.peak_mebibytes()
    );
}

fn main() {
    let mut provider = Provider::start(Plane::kept_or_temporary());
    // A kept cluster may have passed some of the sizes. It is measured once, as it is, in their place.
    let at_start = provider.count_running();
    let mut sizes: Vec<usize> = sizes_or(&[100, 1000, 3000, 10_000]).iter().map(|size| at_start.max(*size)).collect();
    sizes.sort_unstable();
    sizes.dedup();

    for size in sizes {
        let present = provider.count_running();
        println!("{} leases", size.max(present));
        if present < size {
            fill(&provider, size - present);
        }
        rest(&provider);
        restart(&mut provider);
        one_more_lease(&provider);
        scrape(&provider);
        queries(&provider);
    }
    println!("{} leases are Running", provider.count_running());
}
