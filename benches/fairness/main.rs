//! How long a deploy waits for the daemon's other work. Run by `scripts/bench fairness [LEASES]`.
//!
//! Each disturbance is compared with quiet deploys from the same minutes, because a shared machine's speed varies. With
//! `LEASEHOLD_CLUSTER` the cluster is kept, and a later run starts from the leases that it has.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod churn;
mod comparison;
mod joins;
mod large_lease;
#[path = "../support/mod.rs"]
mod support;

use joins::AddressKind;
use support::{daemon::CALLERS, plane::Plane, provider::Provider, sizes_or};

fn main() {
    let plane = Plane::kept_or_temporary();
    joins::remove_earlier_nodes(&plane);
    let provider = Provider::start(plane);
    let large_leases = large_lease::deploy_all(&provider);
    provider.add_leases(sizes_or(&[2500])[0].saturating_sub(provider.count_running()), CALLERS);
    println!("{} leases", provider.count_running());

    churn::measure(&provider, &large_leases);
    joins::measure(&provider, AddressKind::Private);
    joins::measure(&provider, AddressKind::Public);
    println!("{} leases are Running; peak {} MiB", provider.count_running(), provider.daemon.peak_mebibytes());
}
