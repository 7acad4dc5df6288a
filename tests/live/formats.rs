//! The records in `tests/formats`, as a real daemon finds them in a cluster.

use data_encoding::BASE64;
use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    chain::Chain,
    cluster::{SHARED, name_of},
    daemon::{Daemon, Lease},
    sdl::sdl,
    until,
};

crate::tests! {
    records_of_format_one_load_and_newer_ones_are_left_untouched_and_reported: ControlPlane;
}

/// The stored records of one kind, in format 1.
fn fixtures(kind: &str) -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(format!("tests/formats/1/{kind}.json")).unwrap()).unwrap()
}

/// Changes the format number of a record, or of the revision in a Secret.
fn with_format(mut record: Value, format: u32) -> Value {
    if let Some(data) = record.get_mut("data").and_then(|data| data.as_object_mut()?.values_mut().next()) {
        let text = String::from_utf8(BASE64.decode(data.as_str().unwrap().as_bytes()).unwrap()).unwrap();
        *data = BASE64.encode(text.replacen(r#""format":1"#, &format!(r#""format":{format}"#), 1).as_bytes()).into();
    } else {
        record["spec"]["format"] = format.into();
    }
    record
}

/// Stores the first record of each kind, and every revision, while the daemon is stopped. Gives their paths.
fn store(daemon: &Daemon, format: u32) -> Vec<String> {
    daemon.stop("TERM");
    let first =
        ["tenancies", "tunings", "markets", "reservations", "releases"].map(|kind| fixtures(kind).swap_remove(0));
    let paths = first.into_iter().chain(fixtures("revisions")).map(|record| {
        let kind = record["kind"].as_str().unwrap().to_lowercase();
        let mut record = with_format(record, format);
        record["metadata"]["namespace"] = daemon.name.as_str().into();
        if kind == "reservation" {
            record["spec"]["expiresAt"] = "2999-01-01T00:00:00Z".into();
        }
        let group = if kind == "secret" { "api/v1" } else { "apis/leasehold.dev/v1alpha1" };
        let collection = format!("/{group}/namespaces/{}/{}s", daemon.name, kind.replace("tenancy", "tenancie"));
        SHARED.send("POST", &collection, "application/json", &record).unwrap();
        format!("{collection}/{}", name_of(&record))
    });
    let paths = paths.collect();
    daemon.revive();
    paths
}

fn records_of_format_one_load_and_newer_ones_are_left_untouched_and_reported() {
    let chain = Chain::start();
    let tenancy = fixtures("tenancies").swap_remove(0);
    let order = fixtures("reservations").swap_remove(0)["spec"].take();
    let lease = Lease::with_id(tenancy["spec"]["lease"].as_str().unwrap().parse().unwrap());
    let flags = format!("{} --bidding dry-run --bid-price-cpu-scale 1", chain.flags());
    let status = format!("status {}", lease.id);
    let releases = |daemon: &Daemon| daemon.call("Fleet/List", &json!({})).ok();

    let newer = Daemon::start(&flags);
    let paths = store(&newer, 2);
    let records = || paths.iter().map(|path| SHARED.get(path).unwrap()).collect::<Vec<_>>();
    let before = records();
    let deploy = format!("deploy - --lease {}", lease.id);
    let close = format!("close {} --force", lease.id);
    for command in
        [&status, &deploy, &close, "tune status", "tune apply --cpu 2", "tune reset", "market pause", "capacity"]
    {
        let outcome = newer.run(command, &sdl(&json!({"web": {}})));
        assert_contains(&(outcome.stdout + &outcome.stderr), "run the newer release");
    }
    let reserve = json!({"order": order["order"], "groupSpec": order["groupSpec"]});
    let kill = json!({"name": fixtures("releases")[0]["metadata"]["labels"]["leasehold.dev/release"]});
    for reply in
        [newer.call("Inventory/Reserve", &reserve).stderr, newer.call("Fleet/Kill", &kill).stderr, releases(&newer)]
    {
        assert_contains(&reply, "run the newer release");
    }
    assert_eq!(records(), before);
    drop(newer);

    let daemon = Daemon::start(&flags);
    store(&daemon, 1);
    assert_eq!(daemon.history(&lease).len(), tenancy["spec"]["revisions"].as_array().unwrap().len());
    until("its workload is made", || !SHARED.list(&lease.path("apps/v1 deployments")).is_empty());
    assert_eq!(daemon.json("tune status")["change"]["id"], fixtures("tunings")[0]["spec"]["change"]["id"]);
    assert_eq!(daemon.json("market status")["wins"], fixtures("markets")[0]["spec"]["wins"]);
    assert_eq!(daemon.json("capacity")["reservations"][0]["order"], order["order"]);
    assert_contains(&releases(&daemon), &kill["name"].to_string());
}
