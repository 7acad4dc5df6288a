//! What the live tests share: clusters, daemons, stand-ins for the chain and the internet, and ways to wait.
//!
//! A live test is a plain function that fails by panicking. Its module lists it in `crate::tests!` with each [`Need`]:
//!
//! ```ignore
//! crate::tests! {
//!     a_page_is_served: Pods;
//! }
//!
//! fn a_page_is_served() {
//!     // The lease comes first, so that the daemon has stopped when the lease's namespace is deleted.
//!     let lease = Lease::new();
//!     let daemon = Daemon::start("");
//!     daemon.deploy(&lease, &json!({"web": {"env": ["PAGE=hello"]}})).ok();
//!     lease.await_page("web", "hello");
//! }
//! ```
//!
//! Tests run side by side on one cluster, so they take their names from [`unique`]. They wait for a condition with
//! [`until`] or [`eventually`], rather than sleeping.
//!
//! | To | Use |
//! |---|---|
//! | Run a daemon, and deploy to it | [`daemon`], [`operator`], [`sdl`] |
//! | Read or change Kubernetes objects | [`cluster`] |
//! | Use made-up nodes or pods | [`plane`], [`stand_in_kubelet`] |
//! | Add real nodes, MetalLB or local-path | [`extras`] |
//! | Act as a tenant or as its pod | [`tenant`], [`gateway`], [`metadata`] |
//! | Stand in for the chain or the Go provider | [`chain`], [`go_provider`], [`go_charts`] |
//! | Trade on a real Cosmos node | [`marketplace`], [`local_chain`], [`chain_proxy`] |
//! | Run an ACME authority, or Vault | [`pebble`], [`vault`] |
//! | Put a TCP proxy before the gateway | [`nginx`] |
//! | Send requests from the internet | [`outside`], [`load`] |
//! | Fail a write, or cut a connection | [`proxy`], [`cable`] |
//! | Run a command | [`process`] |

pub mod cable;
pub mod chain;
pub mod chain_proxy;
pub mod cluster;
pub mod daemon;
pub mod dns;
pub mod extras;
pub mod gateway;
pub mod go_charts;
pub mod go_provider;
pub mod load;
pub mod local_chain;
pub mod marketplace;
pub mod metadata;
pub mod nginx;
pub mod operator;
pub mod outside;
pub mod pebble;
pub mod plane;
pub mod process;
pub mod prometheus;
pub mod proxy;
pub mod query;
pub mod sdl;
pub mod stand_in_kubelet;
pub mod tenant;
pub mod vault;

use std::{
    env, fs,
    io::{self, Write},
    net::{TcpStream, ToSocketAddrs},
    path::PathBuf,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use leasehold::LeaseId;

/// The tenant's address in leases that no chain knows.
pub const OWNER: &str = "akash1qyqszqgpqyqszqgpqyqszqgpqyqszqgplgve5x";
/// The address of the provider under test.
pub const PROVIDER: &str = "akash1qgpqyqszqgpqyqszqgpqyqszqgpqyqszwv2uls";
/// The node's public address. It and the outside host live in namespaces that `scripts/cluster` made.
pub const NODE: &str = "198.51.100.1";
/// The address of the outside host, which plays the internet.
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
    /// Kubernetes 1.33 or later, which resizes a running pod.
    Resizing,
    /// Node.js and the built TypeScript programs.
    Node,
    /// The built program of the local chain.
    LocalChain,
    /// The built Go example.
    GoExample,
    /// The image of the Dockerfile, in buildah's store.
    Image,
    /// No other test beside it, as the test disturbs the shared cluster or takes all the CPU.
    Alone,
    /// A turn alone at the end. The test stops the shared API server, after which DNS, Services and policies can lag
    /// for two minutes.
    Last,
    /// A run of `scripts/test --full`, as the test is a long sweep.
    Full,
    /// A run of `scripts/bench`, as the function measures and is no test.
    Benchmark,
}

impl Need {
    /// Says why the need is not met here, or gives `None` if it is met.
    pub fn unmet(self) -> Option<String> {
        let unset = |name, fix| env::var_os(name).is_none().then(|| format!("{name} is not set; {fix}"));
        match self {
            Self::Corpus => unset("LEASEHOLD_CORPUS", "point it at the conformance corpus"),
            Self::ControlPlane | Self::BarePlane | Self::Alone | Self::Last | Self::Benchmark => {
                unset("LEASEHOLD_CLUSTER", "run scripts/test")
            }
            Self::Full => env::var_os("LEASEHOLD_FULL").is_none().then(|| "only `scripts/test --full` runs it".into()),
            Self::Resizing => (!can_resize()).then(|| "Kubernetes resizes pods only from 1.33 on".into()),
            Self::Node => (!fs::exists("examples/typescript/dist/main.js").unwrap())
                .then(|| "install Node and npm, and run scripts/test".into()),
            Self::LocalChain => unset("LEASEHOLD_LOCALCHAIN", "install Go, and run scripts/test"),
            Self::Image => unset("LEASEHOLD_IMAGE", "only `scripts/check-installs image` runs it"),
            Self::GoExample => unset("LEASEHOLD_GO_EXAMPLE", "install Go, and run scripts/test"),
            Self::Pods => Self::ControlPlane.unmet().or_else(|| {
                let reason = fs::read_to_string(cluster::directory().join("no-node")).ok()?;
                Some(format!("pods cannot run here: {}", reason.trim()))
            }),
        }
    }
}

/// Whether the clusters run this `minor` version, such as `1.33`, or a later one. `scripts/cluster exec` exports theirs.
pub fn kubernetes_is_at_least(minor: &str) -> bool {
    env::var("LEASEHOLD_KUBERNETES").ok().is_none_or(|version| version.as_str() >= minor)
}

/// Whether the clusters' Kubernetes resizes a running pod.
pub fn can_resize() -> bool {
    kubernetes_is_at_least("1.33")
}

/// The directory of the conformance corpus. The test must list [`Need::Corpus`].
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

/// A loopback address that no other test of this run has, for a server whose ports are fixed.
pub fn own_loopback_address() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("127.84.43.{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A fresh lease id of [`OWNER`] with [`PROVIDER`].
pub fn new_lease() -> LeaseId {
    format!("{OWNER}/{}/1/1/{PROVIDER}", unique()).parse().unwrap()
}

/// Polls until `attempt` gives a value, and fails the test after [`MAX_WAIT`]. `what` completes the message "gave up
/// waiting until".
///
/// The polling slows down, since a waiting test shares the CPU with the cluster.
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

/// Makes one plain HTTP request, such as `GET /status`, and gives the reply's status and body. Each of the `headers` ends
/// in CRLF.
pub fn http(address: &str, request: &str, headers: &str, body: &str) -> io::Result<(u16, String)> {
    let mut connection = TcpStream::connect(address.trim_start_matches("http://"))?;
    connection.set_read_timeout(Some(*MAX_WAIT))?;
    connection
        .write_all(format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len()).as_bytes())?;
    let reply = io::read_to_string(connection)?;
    let (head, body) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head.split(' ').nth(1).unwrap().parse().unwrap(), body.into()))
}

/// Polls until `holds` is true, as [`eventually`] does for a value.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "expected {wanted:?} in:\n{text}");
}
