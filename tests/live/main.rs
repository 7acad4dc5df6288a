//! Tests against real parts: the public corpus, an API server, a kubelet and routers.
//!
//! `scripts/test` starts the cluster. A test whose needs are not met is reported as skipped, with the
//! reason; in CI it fails.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a test fails by panicking"
)]

mod admission;
mod adoption;
mod chart;
mod corpus;
mod credentials;
mod embedding;
mod faults;
mod fleet;
mod follower;
mod formats;
mod gateway;
mod intake;
mod leases;
mod market;
mod metadata;
mod operation;
mod rendered;
mod rollouts;
mod scheduling;
mod soak;
mod support;
mod tuning;

// These two stand alone, and the corpus has vectors that no request could bring to them.
#[path = "../../src/gateway/certificate.rs"]
mod certificate;
#[path = "../../src/gateway/signature.rs"]
mod signature;

#[path = "../../src/market/simulation/model.rs"]
mod model;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use support::Need;
use tokio::sync::RwLock;

/// Most tests wait on the cluster far more than they compute.
const THREADS: usize = 4;

struct Test {
    name: &'static str,
    needs: &'static [Need],
    run: fn(),
}

/// Lists a module's tests, each with what it needs.
#[macro_export]
macro_rules! tests {
    ($($test:ident: $($need:ident),+;)*) => {
        pub(crate) const TESTS: &[$crate::Test] = &[$($crate::Test {
            name: concat!(module_path!(), "::", stringify!($test)),
            needs: &[$($crate::support::Need::$need),+],
            run: $test,
        }),*];
    };
}

fn trial(test: &'static Test) -> Trial {
    // Unlike std's, this lock is fair, so tests take their turns in order.
    static CLUSTER: RwLock<()> = RwLock::const_new(());
    let name = test.name.trim_start_matches("live::");
    let in_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty() && value != "false");
    if test.needs.contains(&Need::Full) && Need::Full.unmet().is_some() {
        eprintln!("leaving out {name}: `scripts/test --full` runs it");
        return Trial::test(name, || Err("run scripts/test --full".into())).with_ignored_flag(true);
    }
    let Some(reason) = test.needs.iter().find_map(|need| need.unmet()) else {
        return Trial::test(name, move || {
            let is_alone = test.needs.iter().any(|need| matches!(need, Need::Alone | Need::Last));
            let _turn = (is_alone.then(|| CLUSTER.blocking_write()), (!is_alone).then(|| CLUSTER.blocking_read()));
            (test.run)();
            Ok(())
        });
    };
    if !in_ci {
        eprintln!("skipping {name}: {reason}");
    }
    Trial::test(name, move || Err(format!("cannot run: {reason}").into())).with_ignored_flag(!in_ci)
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    let mut tests: Vec<&Test> = [
        fleet::TESTS,
        rollouts::TESTS,
        faults::TESTS,
        scheduling::TESTS,
        follower::TESTS,
        intake::TESTS,
        adoption::TESTS,
        market::TESTS,
        gateway::TESTS,
        credentials::TESTS,
        admission::TESTS,
        tuning::TESTS,
        embedding::TESTS,
        leases::TESTS,
        metadata::TESTS,
        operation::TESTS,
        corpus::TESTS,
        rendered::TESTS,
        chart::TESTS,
        soak::TESTS,
        formats::TESTS,
    ]
    .into_iter()
    .flatten()
    .collect();
    let wants_benchmarks = std::env::var_os("LEASEHOLD_BENCHMARK").is_some();
    tests.retain(|test| test.needs.contains(&Need::Benchmark) == wants_benchmarks);
    tests.sort_by_key(|test| [Need::Last, Need::Alone].map(|need| test.needs.contains(&need)));
    libtest_mimic::run(&arguments, tests.into_iter().map(trial).collect()).exit_code()
}
