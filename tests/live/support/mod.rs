//! What the live tests share.

pub mod cable;
pub mod chain;
pub mod cluster;
pub mod daemon;
pub mod gateway;
pub mod go_provider;
pub mod load;
pub mod market;
pub mod metadata;
pub mod operator;
pub mod outside;
pub mod plane;
pub mod process;
pub mod proxy;
pub mod query;
pub mod sdl;
pub mod stand_in_kubelet;
pub mod tenant;

use std::{
    env, fs,
    net::{TcpStream, ToSocketAddrs},
    path::PathBuf,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use leasehold::LeaseId;

pub const OWNER: &str = "akash1qyqszqgpqyqszqgpqyqszqgpqyqszqgplgve5x";
pub const PROVIDER: &str = "akash1qgpqyqszqgpqyqszqgpqyqszqgpqyqszwv2uls";
/// The node's public address. It and the outside host live in namespaces that `scripts/cluster` made.
pub const NODE: &str = "198.51.100.1";
pub const OUTSIDE: &str = "198.51.100.2";

/// How long a test waits for any one thing before it fails.
pub static MAX_WAIT: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(env::var("LEASEHOLD_WAIT_SECONDS").map_or(180, |seconds| seconds.parse().unwrap()))
});
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(25);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What a test needs in order to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The conformance corpus, which is not in the repository.
    Corpus,
    /// The shared cluster's API server and controllers.
    ControlPlane,
    /// The API server of [`plane::Plane::bare`], which tests use one after another.
    BarePlane,
    /// The shared cluster's node.
    Pods,
    /// The TypeScript programs are built.
    Node,
    /// It disturbs the shared cluster or takes all the CPU, so no other test may run beside it.
    Alone,
    /// It runs alone and stops the shared API server, after which DNS, Services and policies can lag for two minutes.
    Last,
    /// It is a long sweep, which only `scripts/test --full` runs.
    Full,
    /// It measures, and is no test. `scripts/bench` runs it.
    Benchmark,
}

impl Need {
    pub fn unmet(self) -> Option<String> {
        let unset = |name, fix| env::var_os(name).is_none().then(|| format!("{name} is not set; {fix}"));
        match self {
            Self::Corpus => unset("LEASEHOLD_CORPUS", "point it at the conformance corpus"),
            Self::ControlPlane | Self::BarePlane | Self::Alone | Self::Last | Self::Benchmark => {
                unset("LEASEHOLD_CLUSTER", "run scripts/test")
            }
            Self::Full => env::var_os("LEASEHOLD_FULL").is_none().then(|| "only `scripts/test --full` runs it".into()),
            Self::Node => (!fs::exists("examples/typescript/dist/main.js").unwrap())
                .then(|| "install Node and npm, and run scripts/test".into()),
            Self::Pods => Self::ControlPlane.unmet().or_else(|| {
                let reason = fs::read_to_string(cluster::directory().join("no-node")).ok()?;
                Some(format!("pods cannot run here: {}", reason.trim()))
            }),
        }
    }
}

pub fn corpus() -> PathBuf {
    env::var_os("LEASEHOLD_CORPUS").unwrap().into()
}

/// A number that no other test, nor an earlier run on this cluster, has used.
pub fn unique() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros().try_into().unwrap();
    LAST.fetch_max(now, Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

pub fn new_lease() -> LeaseId {
    format!("{OWNER}/{}/1/1/{PROVIDER}", unique()).parse().unwrap()
}

/// Polls until `attempt` gives a value. It slows down, since a waiting test shares the CPU with the cluster.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + *MAX_WAIT;
    let mut pause = FIRST_POLL_INTERVAL;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = MAX_POLL_INTERVAL.min(pause * 2);
    }
}

/// A TCP connection whose reads have a deadline.
pub fn connect(address: impl ToSocketAddrs) -> TcpStream {
    let connection = TcpStream::connect(address).unwrap();
    connection.set_read_timeout(Some(*MAX_WAIT)).unwrap();
    connection
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "expected {wanted:?} in:\n{text}");
}
