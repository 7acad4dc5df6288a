//! Tests against real parts: the public corpus, an API server, a kubelet and routers.
//!
//! `scripts/test` starts the cluster. A test whose needs are not met is reported as skipped, with the
//! reason; in CI it fails, unless it lacks only the corpus or a newer Kubernetes. `docs/testing.md` says how to add one.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a test fails by panicking"
)]

mod acme;
mod admission;
mod adoption;
mod backup;
mod chart;
mod confidential;
mod console;
mod corpus;
mod credentials;
mod degraded;
mod domains;
mod embedding;
mod faults;
mod fleet;
mod follower;
mod formats;
mod gateway;
mod go_installation;
mod guides;
mod harness;
mod intake;
mod interconnect;
mod leased_ips;
mod leases;
mod market;
mod metadata;
mod nodes;
mod operation;
mod outage;
mod profiles;
mod provider;
mod read_only;
mod rendered;
mod rollouts;
mod scheduling;
mod soak;
mod status;
mod support;
mod tcp_proxy;
mod tuning;
mod upgrade;
mod usage;

// These two files import nothing from the crate, and the corpus has vectors that no request could bring to them.
#[path = "../../src/gateway/certificate.rs"]
mod certificate;
#[path = "../../src/gateway/signature.rs"]
mod signature;

use std::process::ExitCode;

use support::Need;

/// A live test and what it needs.
struct Test {
    name: &'static str,
    needs: &'static [Need],
    run: fn(),
}

/// Lists a module's tests as `function_name: Need, Need;`. Add the module's `TESTS` to the list in `main`.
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

fn main() -> ExitCode {
    if let Some(socket) = std::env::var_os(support::outside::RELAY_SOCKET) {
        support::outside::relay(socket.as_ref());
        return ExitCode::SUCCESS;
    }
    // Tests start in this order. The longest come first, so that none is left to finish by itself.
    let modules = [
        chart::TESTS,
        rollouts::TESTS,
        adoption::TESTS,
        guides::TESTS,
        upgrade::TESTS,
        backup::TESTS,
        fleet::TESTS,
        credentials::TESTS,
        console::TESTS,
        domains::TESTS,
        tcp_proxy::TESTS,
        outage::TESTS,
        gateway::TESTS,
        confidential::TESTS,
        provider::TESTS,
        market::TESTS,
        market::books::TESTS,
        market::load::TESTS,
        acme::TESTS,
        faults::TESTS,
        degraded::TESTS,
        leases::TESTS,
        status::TESTS,
        read_only::TESTS,
        metadata::identity::TESTS,
        metadata::chain::TESTS,
        metadata::groups::TESTS,
        metadata::TESTS,
        tuning::TESTS,
        usage::TESTS,
        rendered::TESTS,
        admission::TESTS,
        go_installation::TESTS,
        profiles::TESTS,
        nodes::TESTS,
        interconnect::TESTS,
        leased_ips::TESTS,
        scheduling::TESTS,
        follower::TESTS,
        intake::TESTS,
        operation::TESTS,
        embedding::TESTS,
        corpus::TESTS,
        soak::TESTS,
        formats::TESTS,
    ];
    harness::run(modules.into_iter().flatten().collect())
}
