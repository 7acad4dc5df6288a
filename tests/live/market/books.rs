//! Blocks and the earnings report, on the local chain.

use data_encoding::BASE64;
use jiff::{Timestamp, tz::Offset};
use miniz_oxide::inflate::decompress_to_vec_zlib;
use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::SHARED,
    daemon::{Daemon, Lease},
    eventually,
    gateway::{Gateway, put},
    local_chain::number,
    marketplace::{Marketplace, Order, PLENTY, decision, fees_paid},
    until,
};

crate::tests! {
    a_blocked_owner_is_suspended_gets_no_bid_and_is_told_why_also_after_a_restart: Pods, LocalChain;
    the_report_has_what_the_chain_paid_across_a_restart_and_a_midnight: ControlPlane, LocalChain;
}

fn a_blocked_owner_is_suspended_gets_no_bid_and_is_told_why_also_after_a_restart() {
    let marketplace = Marketplace::open("--block-time 500ms");
    let running = marketplace.order(&json!({}));
    let awaiting = marketplace.order(&json!({}));
    let open = marketplace.order(&json!({}));
    let lease = Lease::with_id(running.id.clone());
    let daemon = Daemon::start(&marketplace.flags(""));
    let send =
        |order: &Order| Gateway::of(&daemon).call(&marketplace.tenant.full_token(), &put(&order.id), &order.manifest);
    marketplace.accept(&running.id);
    marketplace.accept(&awaiting.id);
    marketplace.await_state("bid", &open.id, "open");
    send(&running).expect(200, "");
    daemon.await_state(&lease, "Running");

    let block = format!("block owner {} --reason spam --suspend", marketplace.tenant.address);
    let declined = daemon.run(&block, "n\n");
    assert!(!declined.succeeded && declined.stderr.contains(&format!("{}/1/1", lease.id.dseq())), "{declined:?}");
    assert_eq!(daemon.json("block list")["blocks"], json!([]));
    assert_contains(&daemon.run(&block, "y\n").ok(), "Suspended");
    until("it has no pods", || daemon.status(&lease)["services"][0]["pods"] == json!([]));
    marketplace.await_state("bid", &open.id, "closed");

    let notice = format!("the provider has blocked the owner {}: spam", marketplace.tenant.address);
    for is_restarted in [false, true] {
        if is_restarted {
            daemon.stop("KILL");
            daemon.revive();
        }
        let order = marketplace.order(&json!({}));
        assert_eq!(decision(&daemon, &order.id, "Declined")["reason"], notice);
        assert_eq!(marketplace.look_up("bid", &order.id), None);
        send(&running).expect(409, &notice);
        send(&awaiting).expect(409, &notice);
        assert_eq!(daemon.status(&lease)["state"], "Suspended");
    }
    until("the tenant has an Event", || daemon.run(&format!("events {}", lease.id), "").ok().contains(&notice));

    daemon.run(&format!("unblock owner {} --resume", marketplace.tenant.address), "").ok();
    daemon.await_state(&lease, "Running");
    let history = daemon.json(&format!("history {}", lease.id));
    let commands = history["commands"].as_array().unwrap();
    assert_eq!(commands.iter().map(|entry| &entry["command"]).collect::<Vec<_>>(), ["deploy", "suspend", "resume"]);
    assert_eq!([&commands[0]["caller"], &commands[1]["reason"]], [&json!("tenant"), &json!(notice)]);
}

/// The offset from UTC at which it is midnight now.
fn offset_of_midnight() -> String {
    let seconds = i32::try_from(Timestamp::now().as_second().rem_euclid(86_400)).unwrap();
    Timestamp::UNIX_EPOCH
        .to_zoned(Offset::from_seconds(86_400 - seconds).unwrap().to_time_zone())
        .strftime("%:z")
        .to_string()
}

fn amount(amounts: &Value, denom: &str) -> u64 {
    amounts[0].as_str().map_or(0, |amount| amount.strip_suffix(denom).unwrap().parse().unwrap())
}

/// The books as their Secret has them.
fn stored_books(daemon: &Daemon) -> Value {
    let secret = SHARED.get(&format!("/api/v1/namespaces/{}/secrets/leasehold-earnings", daemon.name)).unwrap();
    let packed = BASE64.decode(secret["data"]["earnings"].as_str().unwrap().as_bytes()).unwrap();
    serde_json::from_slice::<Value>(&decompress_to_vec_zlib(&packed).unwrap()).unwrap()["content"].take()
}

fn the_report_has_what_the_chain_paid_across_a_restart_and_a_midnight() {
    let marketplace = Marketplace::open("--block-time 500ms");
    let fees = || fees_paid(&marketplace.chain, &marketplace.provider);
    let fee_of_registering = fees();
    let flags = marketplace.flags("--bid-price-cpu-scale 5 --admission=false");
    let mut daemon = Daemon::start(&format!("{flags} --report-utc-offset +00:00"));
    until("the books are begun", || daemon.json("market report")["keptSince"] != "");
    let [short, long] = [(); 2].map(|()| marketplace.draft(&json!({}), 1000, PLENTY));
    marketplace.place([&short, &long]);
    marketplace.accept(&short.id);
    marketplace.accept(&long.id);
    // The report adds what is not stored yet, and that would be lost in the kill.
    until("both are stored", || stored_books(&daemon)["leases"].as_object().unwrap().len() == 2);

    // One lease ends while no daemon runs, and the next daemon's day has just begun.
    daemon.stop("KILL");
    let first_day = stored_books(&daemon)["firstOpenDay"].take();
    marketplace.close([&short.id]);
    daemon.flags = format!("{flags} --report-utc-offset {}", offset_of_midnight());
    marketplace.chain.await_height(marketplace.chain.height() + 4);
    daemon.revive();
    until("the day is closed", || stored_books(&daemon)["firstOpenDay"] != first_day);
    marketplace.close([&long.id]);
    marketplace.assert_square(&daemon);

    let report = eventually("both closes are counted", || {
        Some(daemon.json("market report"))
            .filter(|report| report["total"]["closes"] == json!([{"reason": "owner", "count": 2}]))
    });
    let paid: u64 = marketplace
        .all("lease")
        .iter()
        .map(|lease| number(&lease["escrow_payment"]["state"]["withdrawn"]["amount"]))
        .sum();
    assert_eq!(amount(&report["total"]["income"], "uact"), paid);
    assert_eq!(amount(&report["total"]["fees"], "uakt"), fees() - fee_of_registering);
    let [yesterday, today] = ["yesterday", "today"]
        .map(|day| amount(&daemon.json(&format!("market report --day {day}"))["total"]["income"], "uact"));
    assert!(yesterday > 0 && today > 0, "{report}");
    let csv = daemon.run("market report --by owner -o csv", "").ok();
    assert_contains(&csv, &format!("\n,{},uact,{paid},0,0,2,2,owner 2\n", marketplace.tenant.address));
}
