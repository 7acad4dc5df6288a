//! What the benchmarks share: a control plane, a daemon on it, and stand-ins for the rest of a cluster.
#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod api;
pub mod audit;
pub mod daemon;
pub mod nodes;
pub mod plane;
pub mod provider;
pub mod stand_in;
pub mod workload;

use std::{
    ffi::OsString,
    net::{SocketAddr, TcpListener},
    process::Command,
    sync::LazyLock,
    time::{Duration, Instant},
};

use leasehold::LeaseId;
use tokio::runtime::Runtime;

pub const DOMAIN: &str = "ingress.test";
/// The SDL of an ordinary lease: one service, with a route.
pub const WEB_SDL: &str = include_str!("../../sdl-examples/web.yaml");
/// How long a benchmark waits for any one thing.
const MAX_WAIT: Duration = Duration::from_mins(10);
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The `leasehold` that is measured. `LEASEHOLD_BINARY` names another build.
pub fn binary() -> OsString {
    std::env::var_os("LEASEHOLD_BINARY").unwrap_or(env!("CARGO_BIN_EXE_leasehold").into())
}

pub fn lease(dseq: usize) -> LeaseId {
    format!("akash1qyqszqgpqyqszqgpqyqszqgpqyqszqgplgve5x/{dseq}/1/1/akash1qgpqyqszqgpqyqszqgpqyqszqgpqyqszwv2uls")
        .parse()
        .unwrap()
}

/// Polls until `holds` is true, for at most [`MAX_WAIT`].
pub fn until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + MAX_WAIT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Runs a command that must succeed, and gives its output.
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The numbers of leases on the command line, or `default` if it has none.
pub fn sizes_or(default: &[usize]) -> Vec<usize> {
    let given: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    if given.is_empty() { default.to_vec() } else { given }
}

pub fn median(times: &[Duration]) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted[sorted.len() / 2]
}

/// The milliseconds that each of `count` things takes, if all take `seconds`.
#[expect(clippy::cast_precision_loss, reason = "the counts are small")]
pub fn milliseconds_each(seconds: f64, count: usize) -> f64 {
    1000.0 * seconds / count as f64
}
