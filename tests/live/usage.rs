//! Real use on a small node, as the real metrics-server and a real Prometheus measure it.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    PROVIDER, assert_contains,
    chain::Chain,
    cluster::{self, SHARED, name_of, uid_of},
    daemon::{Daemon, Lease},
    eventually,
    extras::{AddOn, Workers},
    gateway::{Gateway, path},
    prometheus::Prometheus,
    sdl::sdl,
    tenant::Tenant,
    until,
};

crate::tests! {
    a_known_load_is_recorded_across_a_failover_and_steers_the_autopilot: Pods, Resizing, Alone;
}

/// The node's CPU is the whole machine's, which other tests keep busy, so only its memory is guarded.
const FLAGS: &str = "--usage-interval 4s --usage-min-history 8s --busy-cpu-percent 0 --busy-memory-percent 70";
const MIB: f64 = 1_048_576.0;

/// A shell command that keeps this many MiB in use in the background.
fn hold(mebibytes: u32) -> String {
    format!("(dd if=/dev/zero bs={mebibytes}M count=1 | sleep 1000) >/dev/null 2>&1 &")
}

/// One replica that uses all of its 0.1 CPUs and 40 of its 64 MiB, and three that use next to nothing.
fn known_load() -> Value {
    let spin = format!("trap exit TERM; {} while :; do :; done", hold(40));
    json!({"web": {"cpu": 0.1, "memory": "64Mi", "script": spin}, "idle": {"memory": "16Mi", "count": 3}})
}

fn scrape_of_small_node() -> Value {
    let pki = cluster::directory().join("pki");
    json!({
        "job_name": "cadvisor",
        "scrape_interval": "5s",
        "scheme": "https",
        "metrics_path": "/metrics/cadvisor",
        "tls_config": {"cert_file": pki.join("apiserver.crt"), "key_file": pki.join("apiserver.key"), "insecure_skip_verify": true},
        "static_configs": [{"targets": ["10.200.0.2:10250"], "labels": {"node": "node2"}}],
    })
}

/// The history's rows for the workloads whose names start with `prefix`, the oldest first. Each has its time too.
fn rows(daemon: &Daemon, options: &str, prefix: &str) -> Vec<Value> {
    let mut rows = Vec::new();
    for line in daemon.run(&format!("tune history -o json {options}"), "").ok().lines() {
        let interval: Value = serde_json::from_str(line).unwrap();
        for row in interval["rows"].as_array().unwrap() {
            if row["workload"].as_str().unwrap().starts_with(prefix) {
                rows.push(row.clone());
                rows.last_mut().unwrap()["time"] = interval["time"].clone();
            }
        }
    }
    rows
}

/// Waits until the history of `daemon` shows the [`known_load`] of `lease`, and gives the row of its busy replica.
#[track_caller]
fn await_known_load(daemon: &Daemon, lease: &Lease) -> Value {
    let is_about = |row: &Value, cores: std::ops::RangeInclusive<f64>, mebibytes: std::ops::Range<f64>| {
        row["cpuUsed"].as_f64().is_some_and(|used| cores.contains(&used))
            && row["memoryUsed"].as_f64().is_some_and(|used| mebibytes.contains(&(used / MIB)))
    };
    let latest = |service: &str| rows(daemon, "", &format!("{}/{service}", lease.namespace)).pop();
    until("the history has the idle load", || latest("idle").is_some_and(|row| is_about(&row, 0.0..=0.005, 0.0..5.0)));
    let busy = eventually("the history has the busy load", || {
        latest("web").filter(|row| is_about(row, 0.09..=0.1, 40.0..45.0))
    });
    assert_eq!(
        [&busy["cpuLimit"], &busy["memoryLimit"], &busy["node"]],
        [&json!(0.1), &json!(64 << 20), &json!("node2")]
    );
    busy
}

/// The uid and the restart count of each pod of the [`known_load`].
fn identities(lease: &Lease) -> Vec<(String, Value)> {
    let pods = ["web", "idle"].into_iter().flat_map(|service| SHARED.pods(&lease.namespace, service));
    pods.map(|pod| (uid_of(&pod), pod["status"]["containerStatuses"][0]["restartCount"].clone())).collect()
}

/// Kills the leader, and checks that `follower` has its history and adds to it.
fn fail_over(leader: &Daemon, follower: &Daemon, lease: &Lease) {
    let before = rows(leader, "", &lease.namespace);
    leader.stop("KILL");
    until("the follower leads", || follower.leads());
    let at_takeover = rows(follower, "", &lease.namespace).len();
    let after = eventually("the new leader records", || {
        Some(rows(follower, "", &lease.namespace)).filter(|after| after.len() > at_takeover)
    });
    assert_eq!(after[..before.len()], before);
}

/// Checks that the exported history can be advised on with no daemon, and that a plan agrees with the rest.
fn advise_from_export(daemon: &Daemon) {
    let csv = daemon.run("tune history", "").ok();
    assert!(csv.starts_with("time,workload,cpu_limit,cpu_used,memory_limit,memory_used\n"));
    let offline = daemon.run("tune advise --history - --node-cpu 2 --node-memory 400Mi", &csv).ok();
    assert_contains(&offline, " workloads. The advice is for 1 node.");
    assert_contains(&offline, "Memory: level 1. No rise is advised: a rise needs 2days of history");
    let warned = daemon.run("tune plan --memory 100", "").ok();
    assert_contains(&warned, "Verdict: memory level 100 is far past the advised ");
    assert_eq!(daemon.json("tune plan")["room"][1]["before"], daemon.json("capacity")["room"][1]["leasable"]);
}

/// Checks that a daemon which records nothing gets the same load from `prometheus`, and its throttling too.
fn read_from(prometheus: &Prometheus, lease: &Lease) {
    let daemon = Daemon::start(&format!("{FLAGS} --usage-prometheus-url {}", prometheus.url));
    assert!(await_known_load(&daemon, lease)["cpuThrottled"].as_f64() > Some(0.5));
}

/// Checks that `top` and the tenant's own route show the [`known_load`] of `lease`.
fn show_to_operator_and_tenant(daemon: &Daemon, lease: &Lease, tenant: &Tenant) {
    let is_busy = |millicores: &Value| millicores.as_i64().is_some_and(|used| (85..=115).contains(&used));
    let busiest = eventually("top has the busy lease first", || {
        Some(daemon.json("top")["rows"][0].take()).filter(|row| is_busy(&row["usedMillicores"]))
    });
    assert_eq!([&busiest["name"], &busiest["leased"]["millicores"]], [&json!(lease.id.to_string()), &json!(700)]);
    assert_eq!(daemon.json("top --by owner --sort income")["rows"][0]["name"], tenant.address);

    let route = format!("GET {}", path(&lease.id, "usage"));
    let usage = Gateway::of(daemon).call(&tenant.full_token(), &route, "").json();
    let replica = &usage["services"]["web"][0];
    assert_eq!([&replica["cpu_limit_millicores"], &replica["memory_limit_bytes"]], [&json!(100), &json!(64 << 20)]);
    assert!(replica["samples"].as_array().unwrap().iter().any(|sample| is_busy(&sample["cpu_millicores"])), "{usage}");
    assert_eq!(usage["services"]["idle"].as_array().unwrap().len(), 3);

    let deployment = json!({"dseq": lease.id.dseq(), "scope": ["status"], "services": ["idle"]});
    let permission = json!({"provider": PROVIDER, "access": "granular", "deployments": [deployment]});
    let for_idle = tenant.token(&json!({"access": "granular", "permissions": [permission]}));
    let usage = Gateway::of(daemon).call(&for_idle, &route, "").json();
    assert_eq!(Vec::from_iter(usage["services"].as_object().unwrap().keys()), ["idle"]);
}

/// Checks that each query of the dashboard and the manual gives series, and that Prometheus has evaluated each alert with no error.
fn run_dashboard_and_alerts(prometheus: &Prometheus, busiest: &Lease) {
    let dseq = busiest.id.dseq().to_string();
    let dashboard: Value =
        serde_json::from_slice(&fs::read("deploy/helm/leasehold/files/dashboard.json").unwrap()).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
            let series = eventually(&query, || Some(prometheus.query(&query)).filter(|series| !series.is_empty()));
            if query.contains("leasehold_lease_info") {
                assert!(series.iter().any(|one| one["metric"]["dseq"] == dseq), "{series:?}");
            }
        }
    }
    let manual = fs::read_to_string("docs/operators/operations.md").unwrap();
    let join = manual.split("```promql").nth(1).unwrap().split("```").next().unwrap();
    assert!(prometheus.query(join).iter().any(|one| one["metric"]["dseq"] == dseq), "{join}");
    let rules = prometheus.get("rules")["groups"][0]["rules"].take();
    let written = fs::read_to_string("deploy/helm/leasehold/files/alerts.yaml").unwrap().matches("- alert:").count();
    assert_eq!(rules.as_array().unwrap().iter().filter(|rule| rule["health"] == "ok").count(), written, "{rules}");
}

fn a_known_load_is_recorded_across_a_failover_and_steers_the_autopilot() {
    let _node = Workers::join_small_one();
    let _metrics = AddOn::start("metrics-server");
    let chain = Chain::start();
    let tenant = chain.tenant();
    let steady = Lease::with_id(tenant.lease_id());
    chain.lease(&steady.id, &sdl(&known_load()));
    let idlers = [(); 4].map(|()| Lease::new());
    let hog = Lease::new();
    let first = Daemon::start(&format!("{FLAGS} {} --metrics-lease-info", chain.flags()));
    until("it leads", || first.leads());
    let daemon = first.replica();
    let of_daemon = json!({"job_name": "leasehold", "scrape_interval": "2s", "static_configs": [{"targets": [daemon.address_of("metrics-listener")]}]});
    let prometheus = Prometheus::start(&[scrape_of_small_node(), of_daemon]);
    // A few leases are needed before any over-commit is advised.
    for idler in &idlers {
        first.send(idler, &json!({"web": {"memory": "16Mi"}})).ok();
    }
    first.deploy(&steady, &known_load()).ok();
    let pods = identities(&steady);

    await_known_load(&daemon, &steady);
    assert_eq!(rows(&daemon, "--nodes", "node2").pop().unwrap()["cpuLimit"], cpus_of_machine());
    show_to_operator_and_tenant(&daemon, &steady, &tenant);
    fail_over(&first, &daemon, &steady);
    advise_from_export(&daemon);
    read_from(&prometheus, &steady);

    // At this risk the calm minutes so far outweigh the hog, so that only its eviction brings the level down.
    daemon.run("tune auto on --max-memory 2 --memory-risk 50% --rise-every 1s --soak 0s", "").ok();
    until("the autopilot has reached its bound", || {
        let status = daemon.tune_status();
        status["levels"]["memory"] == 2.0 && status["change"]["state"] == "Done"
    });
    let given = &SHARED.ready_pod(&steady.namespace, "web")["status"]["containerStatuses"][0]["resources"];
    assert_eq!((&given["requests"]["memory"], identities(&steady)), (&json!("32Mi"), pods));
    assert_contains(&daemon.page("/metrics"), "leasehold_advised_commit_level{resource=\"memory\"}");
    run_dashboard_and_alerts(&prometheus, &steady);

    daemon.deploy(&hog, &json!({"web": {"memory": "500Mi"}})).ok();
    let hog_pod = SHARED.ready_pod(&hog.namespace, "web");
    let small = sdl(&json!({"web": {"memory": "16Mi"}}));
    daemon.run("fit -", &small).ok();
    hog.shell("web", &hold(270)).unwrap();
    until("the guard closes the node", || !daemon.run("fit -", &small).succeeded);
    assert_contains(
        &daemon.run("capacity", "").ok(),
        "Node node2 has nothing for sale: it is near its memory size in real use",
    );

    hog.shell("web", &hold(170)).unwrap();
    until("the autopilot backs off", || daemon.tune_status()["levels"]["memory"] == 1.5);
    let reason = format!("pod {}/{} was evicted on node2", hog.namespace, name_of(&hog_pod));
    assert_contains(&daemon.run("tune auto", "").ok(), &reason);
    until("the history has the eviction", || {
        rows(&daemon, "", &hog.namespace).iter().any(|row| row["evicted"] == true)
    });
    assert_eq!(daemon.json("tune pause")["autopilot"]["mode"], "Paused");
}

fn cpus_of_machine() -> f64 {
    SHARED.get("/api/v1/nodes/node2").unwrap()["status"]["capacity"]["cpu"].as_str().unwrap().parse().unwrap()
}
