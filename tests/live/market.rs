//! Bids, payments and closes, on the local chain.

pub mod books;
pub mod load;

use std::{fs, os::unix::fs::PermissionsExt, thread, time::Duration};

use leasehold::LeaseId;
use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    chain::Chain,
    chain_proxy::ChainProxy,
    daemon::Daemon,
    eventually,
    gateway::{Gateway, put},
    go_charts,
    local_chain::number,
    marketplace::{
        LEAST_DEPOSIT, Marketplace, Order, PASSWORD, PLENTY, charged, decision, has_message, id_json, order_of,
    },
    plane::Plane,
    process::{leasehold, run},
    until,
};

crate::tests! {
    lost_idle_and_unwanted_ones_are_closed_and_the_sdk_reads_each_message: BarePlane, LocalChain, Node;
    an_unfunded_lease_ends_on_the_first_withdrawal: ControlPlane, LocalChain;
    events_alone_bring_a_bid_and_a_removal_also_after_the_node_restarts: BarePlane, LocalChain;
    a_lost_reply_a_failed_listing_and_a_rate_limit_stop_no_payment: ControlPlane, LocalChain;
    a_full_order_and_an_old_one_get_no_bid: ControlPlane, LocalChain;
    nothing_is_traded_while_the_go_provider_runs: BarePlane, LocalChain;
    a_bad_price_script_costs_one_bid: ControlPlane, LocalChain;
    a_dry_run_prices_the_recorded_order: BarePlane, Corpus;
}

/// An API server with one empty node for tenants.
fn plane_with_a_node() -> &'static Plane {
    let plane = Plane::bare();
    plane.api.add_node("only", &json!({}), &json!({"akash.network": "true"}));
    plane
}

fn lost_idle_and_unwanted_ones_are_closed_and_the_sdk_reads_each_message() {
    let plane = plane_with_a_node();
    let marketplace = Marketplace::open("--block-time 1s");
    let proxy = ChainProxy::before(&marketplace.chain.rest);
    let timeouts = "--bid-timeout 25s --manifest-timeout 10s --reclamation-window 3s";
    let flags = marketplace.flags_through(&proxy.url, &format!("{timeouts} --cpu-commit-level 1"));
    let leader = plane.daemon(&flags);
    let daemon = plane.daemon(&flags);
    until("the first leads", || leader.leads());
    daemon.run("market pause", "").ok();
    let draft = |service: Value| marketplace.draft(&service, 1, PLENTY);
    let [lost, ignored, silent, unwanted] = [(); 4].map(|()| draft(json!({})));
    let declined = [
        (draft(json!({"cpu": 1})), "our price is 4uact, and it pays at most 1uact"),
        (draft(json!({"cpu": 9})), "no room"),
        (draft(json!({"volume": "8Mi"})), "no storage"),
    ];
    marketplace.place([&lost, &ignored, &silent, &unwanted].into_iter().chain(declined.iter().map(|(order, _)| order)));
    marketplace.register("rival");
    let winner = marketplace.rival_bid("rival", &lost);
    for (order, reason) in &declined {
        assert_contains(decision(&daemon, &order.id, "Declined")["reason"].as_str().unwrap(), reason);
    }
    assert_eq!(proxy.messages_as_the_sdk_reads_them(), [Value::Null; 0]);
    daemon.run("market resume", "").ok();

    marketplace.accept(&unwanted.id);
    Gateway::of(&daemon).call(&marketplace.tenant.full_token(), &put(&unwanted.id), &unwanted.manifest).expect(200, "");
    marketplace.accept(&silent.id);
    marketplace.await_state("bid", &lost.id, "open");
    marketplace.accept(&winner);
    decision(&daemon, &lost.id, "Lost");
    leader.stop("TERM");
    daemon.run("market withdraw", "").ok();
    for ended in [&ignored, &silent] {
        marketplace.await_state("bid", &ended.id, "closed");
    }
    assert_contains(&daemon.run(&format!("close {}", unwanted.id), "").stderr, "its tenant is owed notice");
    until("it is removed here too", || daemon.try_status(&unwanted.id).unwrap()["state"] == "Closing");
    until("nothing is kept", || {
        let status = daemon.market_status();
        [&status["bids"], &status["closing"], &daemon.capacity()["reservations"]] == [&json!([]); 3]
    });
    marketplace.assert_square(&daemon);
    let reason = |order: &Order| marketplace.look_up("lease", &order.id).unwrap()["lease"]["reason"].take();
    assert_eq!(
        [reason(&silent), reason(&unwanted)],
        ["lease_closed_reason_manifest_timeout", "lease_closed_reason_decommission"]
    );

    assert_the_sdk_reads_each_message(&proxy.messages_as_the_sdk_reads_them(), &unwanted.id);
    assert_doctor_checks_the_provider_on_chain(plane, &flags);
}

/// Checks the messages about the lease that was closed, as the TypeScript SDK has `read` them.
fn assert_the_sdk_reads_each_message(read: &[Value], unwanted: &LeaseId) {
    let id = id_json(unwanted);
    let message_of = |kind: &str| {
        &read
            .iter()
            .find(|decoded| decoded["kind"] == kind && decoded["message"]["id"] == id)
            .unwrap_or_else(|| panic!("no {kind} in {read:?}"))["message"]
    };
    let bid = message_of("MsgCreateBid");
    assert_eq!(
        bid["price"]["amount"].as_str().unwrap().parse::<f64>().ok().zip(bid["price"]["denom"].as_str()),
        Some((0.8, "uact"))
    );
    assert_eq!(bid["deposit"], json!({"amount": {"denom": "uakt", "amount": "500000"}, "sources": [1]}));
    let offer = &bid["resourcesOffer"][0];
    assert_eq!(
        [&bid["reclamationWindow"]["seconds"], &offer["resources"]["cpu"]["units"]["val"], &offer["count"]],
        [&json!("3"), &json!("200"), &json!(1)]
    );
    assert_eq!(
        [
            &message_of("MsgLeaseStartReclaim")["reason"],
            &message_of("MsgCloseBid")["reason"],
            &message_of("MsgWithdrawLease")["id"]
        ],
        [&json!(10001), &json!(10001), &id]
    );
}

fn assert_doctor_checks_the_provider_on_chain(plane: &Plane, flags: &str) {
    let doctor = |more: &str| {
        let mut command = leasehold();
        command.env("KUBECONFIG", plane.kubeconfig_path()).args(["doctor", "--no-pods"]);
        run(command.args(flags.split(' ').chain(more.split(' '))), "").stdout
    };
    assert_contains(
        &doctor("--cluster-public-hostname provider.test"),
        "the gateway is given none, and makes one that no client accepts",
    );
    let findings = doctor("--cluster-public-hostname other.test --minimum-balance 1000000000");
    assert_contains(&findings, "sends tenants to `https://provider.test:8443`");
    assert_contains(&findings, "add funds");
    assert_contains(&findings, "the node names no version other than those that are used");
    assert_contains(
        &doctor("--chain-deployment-version v1beta9"),
        "of deployment, v1beta9 is used and the node serves `v1beta4`",
    );
}

fn an_unfunded_lease_ends_on_the_first_withdrawal() {
    const FIXED_GAS: u64 = 200_000;
    let run_dry = |node_flags: &str, gas: &str| {
        let marketplace = Marketplace::open(node_flags);
        // At this price the funds last for 12 blocks and a part of one, and the chain rounds what is owed down.
        let order = marketplace.draft(&json!({}), 50_000, LEAST_DEPOSIT);
        marketplace.place([&order]);
        let daemon = Daemon::start(
            &marketplace.flags(&format!("--bid-price-cpu-scale 200.00123 --withdrawal-period 0 --gas {gas}")),
        );
        marketplace.accept(&order.id);
        marketplace.await_state("lease", &order.id, "insufficient_funds");
        marketplace.assert_square(&daemon);
        assert_eq!(marketplace.chain.balance(&marketplace.provider, "uact"), LEAST_DEPOSIT);

        let mut withdrawals = charged(&marketplace.chain, &marketplace.provider);
        withdrawals.retain(|transaction| has_message(transaction, "MsgWithdrawLease"));
        let [withdrawal] = withdrawals.as_slice() else { panic!("{withdrawals:?}") };
        let [used, limit, fee] = ["gas_used", "gas_wanted", "fee"].map(|field| number(&withdrawal[field]));
        println!("with gas at {gas} {node_flags}: the withdrawal used {used} gas of {limit}, for {fee}uakt");
        assert!(withdrawal["code"] == 0 && used > FIXED_GAS, "{withdrawal}");
    };
    thread::scope(|scope| {
        scope.spawn(|| run_dry("", "auto"));
        scope.spawn(|| run_dry("--tx-index=false", &FIXED_GAS.to_string()));
    });
}

fn events_alone_bring_a_bid_and_a_removal_also_after_the_node_restarts() {
    let plane = plane_with_a_node();
    let marketplace = Marketplace::open("");
    let never = "--bid-poll-interval 1h --chain-poll-interval 1h";
    let daemon = plane.daemon(
        &marketplace.flags(&format!("--node {} {never} --bid-price-strategy randomRange", marketplace.chain.rpc)),
    );
    let await_events = |times| until("it is subscribed", || daemon.log().matches("events are coming").count() == times);
    await_events(1);
    until("the first round is over", || daemon.market_status()["height"] != "");

    // With 32 MiB the range is from 1 to the ceiling.
    let order = marketplace.draft(&json!({}), 1001, PLENTY);
    marketplace.place([&order]);
    marketplace.accept(&order.id);
    let price = number(&marketplace.look_up("lease", &order.id).unwrap()["lease"]["price"]["amount"]);
    assert!((1..11).contains(&price), "{price}");
    until("the lease is known", || {
        daemon.try_status(&order.id).is_ok_and(|status| status["state"] == "AwaitingManifest")
    });
    Gateway::of(&daemon).call(&marketplace.tenant.full_token(), &put(&order.id), &order.manifest).expect(200, "");

    marketplace.chain.restart();
    await_events(2);
    assert_eq!(daemon.metric("chain_subscribed"), 1);
    marketplace.close([&order.id]);
    until("it is removed", || daemon.try_status(&order.id).unwrap()["state"] == "Closing");
    marketplace.await_state("bid", &marketplace.order(&json!({})).id, "open");
}

fn a_lost_reply_a_failed_listing_and_a_rate_limit_stop_no_payment() {
    const RETRY_AFTER: Duration = Duration::from_secs(4);
    let marketplace = Marketplace::open("");
    let proxy = ChainProxy::before(&marketplace.chain.rest);
    proxy.state().lost_replies = 1;
    proxy.state().times_out = Some("leases/list");
    let order = marketplace.draft(&json!({}), 50_000, PLENTY);
    marketplace.place([&order]);
    let daemon = Daemon::start(&marketplace.flags_through(&proxy.url, "--bid-price-cpu-scale 100"));
    assert_eq!(decision(&daemon, &order.id, "Bid")["price"], "20000uact");
    marketplace.await_state("bid", &order.id, "open");
    assert_eq!(daemon.json("capacity")["reservations"][0]["order"], order_of(&order.id));
    daemon.stop("KILL");
    marketplace.accept(&order.id);
    daemon.revive();
    until("the win is counted", || {
        let status = daemon.market_status();
        status["wins"] == 1 && status["leases"] == 1
    });
    let status = daemon.json("market status");
    assert_eq!((&status["income"], &status["locked"]), (&json!(["20000uact"]), &json!(["500000uakt"])));
    assert_eq!(daemon.metric("chain_unreadable"), 1);

    proxy.state().retry_after = Some(RETRY_AFTER.as_secs());
    until("the operator is told", || daemon.market_status()["problems"].to_string().contains("429"));
    // Requests that were under way at the first refusal come at once, and are few.
    let first = proxy.state().refused_at[0];
    let in_the_pause = eventually("it asks again", || {
        let refused_at = &proxy.state().refused_at;
        refused_at.iter().position(|at| *at >= first + RETRY_AFTER)
    });
    assert!(in_the_pause <= 3, "{in_the_pause} requests came in the pause");
    proxy.state().retry_after = None;

    let paid = || marketplace.chain.balance(&marketplace.provider, "uact");
    let paid_before = paid();
    daemon.run("market withdraw", "").ok();
    until("a withdrawal has paid", || paid() > paid_before);
    proxy.state().times_out = None;
    marketplace.close([&order.id]);
    marketplace.assert_square(&daemon);
    assert_contains(&daemon.page("/metrics"), "leasehold_market_wins 1");
    assert!(!daemon.log().contains(PASSWORD));
}

fn a_full_order_and_an_old_one_get_no_bid() {
    let marketplace = Marketplace::open("");
    let old = marketplace.order(&json!({}));
    let old_at = marketplace.chain.height();
    let full = marketplace.order(&json!({}));
    thread::scope(|scope| {
        for rival in 0..21 {
            let (marketplace, full) = (&marketplace, &full);
            scope.spawn(move || {
                let seed = format!("rival {rival}");
                marketplace.register(&seed);
                marketplace.rival_bid(&seed, full);
            });
        }
    });
    marketplace.chain.await_height(old_at + 6);
    let mut daemon = Daemon::start(&marketplace.flags("--bid-max-order-age 1s"));
    assert_contains(decision(&daemon, &old.id, "Declined")["reason"].as_str().unwrap(), "older than bid-max-order-age");
    assert_eq!(marketplace.all("bid"), [Value::Null; 0]);

    daemon.stop("TERM");
    daemon.flags = marketplace.flags("--bid-max-order-age 0");
    daemon.revive();
    assert_contains(decision(&daemon, &full.id, "Declined")["reason"].as_str().unwrap(), "too many existing bids");
    // The refusal of one bid has not kept the other out.
    marketplace.await_state("bid", &old.id, "open");
    assert_eq!(daemon.capacity()["reservations"].as_array().unwrap().len(), 1);
}

fn nothing_is_traded_while_the_go_provider_runs() {
    let plane = plane_with_a_node();
    let marketplace = Marketplace::open("");
    go_charts::install(&plane.api);
    let pod = go_charts::start_provider_pod(&plane.api);
    let order = marketplace.order(&json!({}));
    let daemon = plane.daemon(&marketplace.flags(""));
    until("a round has been skipped", || daemon.run("market status", "").stdout.contains("the Go provider runs"));
    assert_eq!(marketplace.all("bid"), [Value::Null; 0]);
    plane.api.delete(&pod);
    marketplace.await_state("bid", &order.id, "open");
}

fn a_bad_price_script_costs_one_bid() {
    let marketplace = Marketplace::open("");
    let script = marketplace.files.path().join("price");
    let directory = marketplace.files.path().display();
    let text = format!(
        "#!/bin/sh\ncase $(cat) in\n*'\"cpu\":11,'*) sleep 600 & echo $! >> {directory}/children; wait;;\n*'\"cpu\":12,'*) echo broke >&2; exit 3;;\n\
         *'\"cpu\":13,'*) echo 1e-3;;\n*'\"cpu\":14,'*) yes;;\n*'\"cpu\":15,'*) echo 0;;\n\
         *'\"cpu\":16,'*) mkdir {directory}/asked && sleep 600; echo 0.5;;\n*) echo $AKASH_OWNER $AKASH_DENOM > {directory}/env; echo ' 0.25 ';;\nesac\n"
    );
    fs::write(&script, text).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let more = format!(
        "--bid-price-strategy shellScript --bid-price-script-path {directory}/price --bid-price-script-process-timeout 4s"
    );
    let cases = [
        "no answer within 4s",
        "exit status: 3: `broke`",
        "printed `1e-3`",
        "no answer within 4s",
        "our price for it is 0",
    ];
    let orders =
        [11, 12, 13, 14, 15, 16, 200].map(|cpu| marketplace.draft(&json!({"cpu": format!("{cpu}m")}), 1, PLENTY));
    marketplace.place(&orders);
    let [.., slow_at_first, good] = &orders;
    let daemon = Daemon::start(&marketplace.flags(&more));
    let price_of = |order: &Order| marketplace.await_state("bid", &order.id, "open")["bid"]["price"]["amount"].take();
    assert_eq!([price_of(good), price_of(slow_at_first)], ["0.250000000000000000", "0.500000000000000000"]);
    for (order, reason) in orders.iter().zip(cases) {
        assert_contains(decision(&daemon, &order.id, "Declined")["reason"].as_str().unwrap(), reason);
    }
    assert_eq!(marketplace.all("bid").len(), 2);
    let read = |name| fs::read_to_string(marketplace.files.path().join(name)).unwrap();
    assert_eq!(read("env"), format!("{} uact\n", marketplace.tenant.address));
    let first_child = read("children").lines().next().unwrap().to_owned();
    until("what the script started is dead", || {
        fs::read_to_string(format!("/proc/{first_child}/stat")).ok().is_none_or(|stat| stat.contains(") Z "))
    });
}

fn a_dry_run_prices_the_recorded_order() {
    let plane = Plane::bare();
    let chain = Chain::start();
    let model = "akash.network/capabilities.gpu.vendor.nvidia.model.a100";
    let labels = json!({"akash.network": "true", model: "1", format!("{model}.ram.80Gi"): "1", "akash.network/capabilities.storage.class.beta2": "1"});
    plane.api.add_node("only", &json!({"nvidia.com/gpu": "1"}), &labels);
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "beta2"}, "provisioner": "test"});
    plane.api.apply(&class).unwrap();
    plane.api.add_nvidia_runtime_class();
    let provider = chain.replay("provider")["provider"]["owner"].take();
    for name in ["orders", "market-params", "audited-attributes"] {
        chain.replay(name);
    }
    let prices = "--bid-price-cpu-scale 0.004 --bid-price-storage-scale 0,beta2=0.001 --bid-price-gpu-scale a100=100 --bid-price-ip-scale 10";
    let daemon = plane.daemon(&format!(
        "{} --provider {} --bidding dry-run --storage-class-size beta2=1Ti --leased-ip-count 1 --bid-max-order-age 0 {prices}",
        chain.flags(),
        provider.as_str().unwrap()
    ));
    until("it is judged", || daemon.try_market_explain("").unwrap()["decisions"] != json!([]));
    let decided = daemon.json("market explain")["decisions"][0].take();
    assert_eq!((&decided["outcome"], &decided["price"]), (&json!("Priced"), &json!("111.824uact")), "{decided}");
    assert_contains(&daemon.run("market withdraw", "").stderr, "a dry run sends nothing");
    assert_eq!(daemon.json("capacity")["reservations"], json!([]));
    assert!(chain.ledger().requests.keys().all(|route| !route.contains("simulate") && !route.contains("txs")));
}
