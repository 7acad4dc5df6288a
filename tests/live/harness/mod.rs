//! Chooses the tests that can run, runs them, and reports their times.

mod turns;

use std::{
    env,
    process::ExitCode,
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

use libtest_mimic::{Arguments, Trial};
use turns::Turns;

use crate::{
    Test,
    support::{Need, cluster::SHARED, plane},
};

/// How many tests use the shared cluster at once, unless `--test-threads` says otherwise. They mostly wait.
const MAX_CONCURRENT_TESTS: usize = 7;
const SLOWEST_SHOWN: usize = 10;

/// How long each finished test took, not counting the wait for its turn.
static TIMES: Mutex<Vec<(Duration, &str)>> = Mutex::new(Vec::new());

/// Runs the tests that the command line selects, each when its cluster has room for it.
pub fn run(mut tests: Vec<&'static Test>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    let wants_benchmarks = env::var_os("LEASEHOLD_BENCHMARK").is_some();
    tests.retain(|test| test.has(Need::Benchmark) == wants_benchmarks);
    tests.sort_by_key(|test| (test.has(Need::Last), test.has(Need::Alone)));

    let shared_cluster = Arc::new(Turns::new(arguments.test_threads.unwrap_or(MAX_CONCURRENT_TESTS)));
    let bare_plane = Arc::new(Turns::new(1));
    let trial = |test: &&'static Test| {
        let turns = if test.has(Need::BarePlane) { &bare_plane } else { &shared_cluster };
        test.trial(&arguments, turns)
    };
    let trials: Vec<Trial> = tests.iter().map(trial).collect();

    // Each test gets a thread, and waits there for its turn.
    arguments.test_threads = Some(trials.len().max(1));
    let conclusion = libtest_mimic::run(&arguments, trials);
    plane::stop_shared();
    print_slowest();
    conclusion.exit_code()
}

/// Why a test cannot run.
struct UnmetNeed {
    reason: String,
    /// Whether the test fails, rather than being skipped.
    is_fatal: bool,
}

impl Test {
    fn has(&self, need: Need) -> bool {
        self.needs.contains(&need)
    }

    fn short_name(&self) -> &'static str {
        self.name.trim_start_matches("live::")
    }

    /// Finds why the test cannot run here, if it cannot.
    fn unmet_need(&self) -> Option<UnmetNeed> {
        // A sweep, a release build and an old Kubernetes are a choice, and the corpus is not in the repository.
        for optional in [Need::Full, Need::Image, Need::Resizing, Need::Corpus] {
            if self.has(optional)
                && let Some(reason) = optional.unmet()
            {
                return Some(UnmetNeed { reason, is_fatal: false });
            }
        }
        let is_in_ci = env::var_os("CI").is_some_and(|value| !value.is_empty() && value != "false");
        self.needs.iter().find_map(|need| need.unmet()).map(|reason| UnmetNeed { reason, is_fatal: is_in_ci })
    }

    /// Prepares the test for the runner. A test that is to run takes its place in the queue here, to keep the order.
    fn trial(&'static self, arguments: &Arguments, turns: &Arc<Turns>) -> Trial {
        let name = self.short_name();
        let placeholder = Trial::test(name, || Err("it was not meant to run".into()));
        if arguments.list || arguments.is_filtered_out(&placeholder) || arguments.is_ignored(&placeholder) {
            return placeholder;
        }
        if let Some(UnmetNeed { reason, is_fatal }) = self.unmet_need() {
            if !is_fatal {
                eprintln!("skipping {name}: {reason}");
            }
            return Trial::test(name, move || Err(format!("cannot run: {reason}").into())).with_ignored_flag(!is_fatal);
        }
        let ticket = turns.ticket(self.has(Need::Alone) || self.has(Need::Last));
        Trial::test(name, move || {
            let _turn = ticket.wait();
            if self.has(Need::ControlPlane) || self.has(Need::Pods) {
                // This installs the CRDs, which must come before the first daemon.
                LazyLock::force(&SHARED);
            }
            let _stopwatch = Stopwatch { name, started: Instant::now() };
            (self.run)();
            Ok(())
        })
    }
}

/// Reports a test's time when dropped, so also if the test fails.
struct Stopwatch {
    name: &'static str,
    started: Instant,
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        let time = self.started.elapsed();
        eprintln!("{:6.1} s  {}", time.as_secs_f64(), self.name);
        TIMES.lock().unwrap().push((time, self.name));
    }
}

fn print_slowest() {
    let mut times = TIMES.lock().unwrap();
    if times.len() < 2 {
        return;
    }
    times.sort();
    eprintln!("the slowest tests:");
    for (time, name) in times.iter().rev().take(SLOWEST_SHOWN) {
        eprintln!("{:6.1} s  {name}", time.as_secs_f64());
    }
}
