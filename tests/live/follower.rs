//! Which leases the chain removes, and which it must not.

use futures::{StreamExt, stream};
use leasehold::{Client, Credentials, LeaseId};
use serde_json::json;

use crate::support::{
    assert_contains,
    chain::{Chain, Fault},
    cluster::block_on,
    daemon::Daemon,
    new_lease,
    plane::Plane,
    query::PAGE_SIZE,
    sdl::sdl,
    until,
};

crate::tests! {
    no_fault_of_the_chain_removes_a_lease: BarePlane;
    the_recorded_replies_are_followed: BarePlane, Corpus;
    no_fault_of_the_chain_removes_any_of_a_thousand_leases: ControlPlane, Alone, Full;
}

/// How many leases are closing or closed.
fn closed(daemon: &Daemon) -> usize {
    daemon.metric("leases{state=\"Closing\"}") + daemon.metric("leases{state=\"Closed\"}")
}

/// Deploys each lease with as few objects as can be.
fn deploy_all(daemon: &Daemon, leases: &[LeaseId]) {
    let document = sdl(&json!({"web": {}}));
    block_on(async {
        let client =
            Client::connect(&format!("unix:{}", daemon.socket().display()), &Credentials::default()).await.unwrap();
        stream::iter(leases)
            .for_each_concurrent(8, async |id| drop(client.deploy(id, &document, None).await.unwrap()))
            .await;
    });
}

/// Flags that leave out admission, debug logs, generated hosts and network policies.
const LEAN_FLAGS: &str = "--admission=false --log-level info --deployment-ingress-static-hosts=false --deployment-network-policies-enabled=false";

fn no_fault_of_the_chain_removes_a_lease() {
    through_every_fault(Plane::bare(), 2, 10);
}

/// Runs more leases than the daemon asks about in one round.
fn no_fault_of_the_chain_removes_any_of_a_thousand_leases() {
    through_every_fault(&Plane::private("--api-only"), 10, 1000);
}

/// Asserts that no fault removes a lease, and that a real close does. The chain lists `pages` pages of leases, of which
/// the last `running` are deployed.
fn through_every_fault(plane: &Plane, pages: usize, running: usize) {
    let chain = Chain::start();
    let listed: Vec<LeaseId> = (0..pages * PAGE_SIZE).map(|_| new_lease()).collect();
    let leases = &listed[listed.len() - running..];
    chain.ledger().leases.extend(listed.iter().map(|id| (id.clone(), "active")));
    let daemon = plane.daemon(&format!("{} {LEAN_FLAGS}", chain.flags()));
    deploy_all(&daemon, leases);
    // A round also asks for the leases that are being reclaimed.
    let two_rounds = 2 * (pages + 1);
    let asked = |route: &str| chain.ledger().requests.get(route).copied().unwrap_or(0);
    let await_listing = || {
        let before = asked("leases/list");
        until("all are listed", || {
            asked("leases/list") > before + two_rounds
                && daemon.metric("chain_leases") == listed.len()
                && daemon.metric("chain_unreadable") == 0
        });
    };

    let faults = [
        Fault::Error,
        Fault::NotFound,
        Fault::EmptyPage,
        Fault::PartialPage,
        Fault::ProxyNotFound,
        Fault::Lagging,
        Fault::OtherChain,
        Fault::OtherLease,
    ];
    for fault in faults {
        await_listing();
        let mut ledger = chain.ledger();
        ledger.fault = Some(fault);
        ledger.requests.clear();
        drop(ledger);
        let shuns_the_node =
            || matches!(fault, Fault::Lagging | Fault::OtherChain) && daemon.metric("chain_unreadable") == 1;
        until(&format!("{fault:?} has met every lease"), || asked("leases/info") >= running || shuns_the_node());
        if fault == Fault::Error {
            until("the failed look-ups are logged", || daemon.log().contains("whether a lease has ended"));
            assert!(daemon.metric("chain_errors_total{query=\"lease\"}") > 0);
        }
        chain.ledger().fault = None;
        assert_eq!(closed(&daemon), 0, "{fault:?}");
    }
    await_listing();
    assert_eq!(closed(&daemon), 0);

    daemon.stop("KILL");
    chain.ledger().leases.extend([(leases[7].clone(), "closed"), (leases[8].clone(), "reclaiming")]);
    daemon.revive();
    until("the closed one is removed", || daemon.try_status(&leases[7]).unwrap()["state"] == "Closing");
    let before = asked("leases/list");
    until("two more rounds have passed", || asked("leases/list") > before + two_rounds);
    assert_eq!(closed(&daemon), 1);
}

fn the_recorded_replies_are_followed() {
    let plane = Plane::bare();
    let chain = Chain::start();
    let lagging = Chain::start();
    lagging.replay("latest-block");
    let id = chain.replay("lease-active")["lease"]["id"].take();
    for name in [
        "lease-closed",
        "lease-reclaiming",
        "lease-insufficient-funds",
        "lease-absent",
        "leases-page-1",
        "leases-page-2",
    ] {
        chain.replay(name);
    }
    let owner = id["owner"].as_str().unwrap();
    let provider = id["provider"].as_str().unwrap();
    let flags =
        format!("{} {LEAN_FLAGS} --provider {provider} --chain-max-removals 1 --unhealthy-after 0s", chain.flags());
    // The first node does not answer and the second lags, so the third is used.
    let mut daemon =
        plane.daemon(&format!("--chain-rest http://127.0.0.1:1,{} {flags} --chain-maintenance", lagging.url));
    until("both pages are read", || daemon.metric("chain_leases_without_manifest") == 2);
    assert_eq!(daemon.json("status 100")["state"], "AwaitingManifest");

    let leases =
        [100, 102, 103, 104, 9].map(|dseq| format!("{owner}/{dseq}/1/1/{provider}").parse::<LeaseId>().unwrap());
    deploy_all(&daemon, &leases);
    until("the ended ones are kept", || {
        daemon.metric("chain_leases_kept") == 2 && daemon.metric("unhealthy_leases") == 5
    });
    assert_contains(daemon.json("status 102")["message"].as_str().unwrap(), "chain-maintenance is on");
    assert_eq!(closed(&daemon), 0);

    let mut restart = |more: &str| {
        daemon.stop("TERM");
        daemon.flags = format!("{flags} {more}");
        daemon.revive();
        // Two leases are listed, and a look-up finds the one that is being reclaimed.
        until("a round has passed", || {
            daemon.metric("chain_leases") == 3 && closed(&daemon) + daemon.metric("chain_leases_kept") == 2
        });
        closed(&daemon)
    };
    assert_eq!([restart(""), restart("--chain-max-removals 5")], [1, 2]);
    let is_closing = |dseq: u32| daemon.json(&format!("status {dseq}"))["state"].as_str().unwrap().starts_with("Clos");
    assert_eq!([100, 102, 103, 104, 9].map(is_closing), [false, true, false, true, false]);

    assert_contains(&daemon.run("close 103", "").stderr, "the lease is reclaiming on chain");
    daemon.run("close 100 --force", "").ok();
    daemon.run("close 9", "").ok();
}
