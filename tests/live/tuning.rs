//! Commit levels changed under real pods.

use serde_json::{Value, json};

use crate::support::{
    assert_contains, can_resize,
    cluster::{SHARED, name_of},
    daemon::{Daemon, Lease},
    eventually,
    sdl::sdl,
    until,
};

crate::tests! {
    a_higher_level_makes_room_with_no_restart_and_an_abort_goes_back: Pods, Resizing, Alone;
    from_level_one_only_pods_that_were_kept_burstable_are_resized: Pods, Resizing;
    a_pod_that_cannot_be_resized_waits_until_restarts_are_allowed: Pods;
    a_pod_that_fails_in_the_first_wave_halts_the_change: Pods, Resizing;
}

/// The uid and the restart count of each pod of `web`.
fn identities(lease: &Lease) -> Vec<(Value, Value)> {
    let identity =
        |pod: &Value| (pod["metadata"]["uid"].clone(), pod["status"]["containerStatuses"][0]["restartCount"].clone());
    SHARED.pods(&lease.namespace, "web").iter().map(identity).collect()
}

/// The free CPU in millicores, which is negative in a deficit.
fn free_cpu(daemon: &Daemon) -> i64 {
    daemon.capacity()["totals"][0]["free"].as_i64().unwrap()
}

fn a_higher_level_makes_room_with_no_restart_and_an_abort_goes_back() {
    let first = Lease::new();
    let second = Lease::new();
    let large = json!({"web": {"cpu": 2}});
    let daemon = Daemon::start("--cpu-commit-level 2");
    let allocatable = daemon.json("capacity")["totals"][0]["allocatable"].take();
    assert_eq!(allocatable, 1900, "the sizes below are chosen for the node that scripts/cluster makes");
    until("earlier tests' pods have left room", || free_cpu(&daemon) >= 1500);
    daemon.deploy(&first, &json!({"web": {"cpu": 1.2, "count": 2}})).ok();
    let pods = identities(&first);
    assert_eq!(first.cpus(), ["600m/1200m"; 2]);
    assert_contains(&daemon.deploy(&second, &large).stderr, "no room: service web: cpu is ");
    assert!(!daemon.run("fit -", &sdl(&large)).succeeded);

    let plan: Value =
        serde_json::from_str(&daemon.run("tune plan --cpu 4 --fit - -o json", &sdl(&large)).ok()).unwrap();
    assert_eq!((&plan["copiesBefore"], &plan["leases"][0]["outcome"]), (&json!(0), &json!("resized")));
    assert!(plan["copiesAfter"].as_u64() >= Some(1) && first.cpus() == ["600m/1200m"; 2]);

    daemon.run("tune apply --cpu 4 --soak 1s --wait --timeout 2m", "").ok();
    assert_eq!((first.cpus(), identities(&first)), (vec!["300m/1200m".to_owned(); 2], pods));
    assert_contains(&daemon.run("settings", "").ok(), "cluster (Tuning commit-levels)");
    daemon.run("fit -", &sdl(&large)).ok();
    daemon.deploy(&second, &large).ok();
    assert_eq!(second.cpus(), ["500m/2"]);

    let victim = SHARED.ready_pod(&first.namespace, "web");
    SHARED.delete(&first.path(&format!("v1 pods/{}", name_of(&victim))));
    until("the replacement has the new request", || first.cpus() == ["300m/1200m"; 2]);
    let pods = identities(&first);

    // The room that the change made is sold, so going back leaves a deficit until a lease ends.
    daemon.run("tune abort --wait --timeout 2m", "").ok();
    until("the deficit shows", || free_cpu(&daemon) < 0);
    daemon.run(&format!("close {} --wait", second.id), "").ok();
    until("the old requests are back", || first.cpus() == ["600m/1200m"; 2]);
    assert_eq!(identities(&first), pods);
}

fn from_level_one_only_pods_that_were_kept_burstable_are_resized() {
    let guaranteed = Lease::new();
    let burstable = Lease::new();
    let services = json!({"web": {"cpu": 0.04}});
    let mut daemon = Daemon::start("--cpu-commit-level 1");
    daemon.deploy(&guaranteed, &services).ok();
    daemon.stop("TERM");
    daemon.flags += " --keep-burstable";
    daemon.revive();
    daemon.deploy(&burstable, &services).ok();
    let pods = [&guaranteed, &burstable].map(identities);

    let plan = daemon.run("tune plan --cpu 2", "").ok();
    assert_contains(&plan, "1 resized in place, 0 restarted, 1 waiting");
    assert_contains(&plan, name_of(&SHARED.ready_pod(&guaranteed.namespace, "web")));
    daemon.run("tune apply --cpu 2 --soak 0s --wait --timeout 2m", "").ok();
    assert_eq!([&guaranteed, &burstable].map(Lease::cpus), [["40m/40m"], ["20m/40m"]]);
    assert_eq!([&guaranteed, &burstable].map(identities), pods);

    daemon.run("tune apply --allow-restarts --soak 0s --wait --timeout 2m", "").ok();
    assert_eq!((guaranteed.cpus(), &identities(&burstable)), (vec!["20m/40m".to_owned()], &pods[1]));
    assert_eq!(daemon.json("tune reset")["levels"]["cpu"], 1.0);
    assert_contains(&daemon.run("tune apply --gpu 2", "").stderr, "no node advertises time-sliced shares");
}

/// Before Kubernetes 1.33 no pod can be resized. From then on, one whose QoS class would change cannot.
fn a_pod_that_cannot_be_resized_waits_until_restarts_are_allowed() {
    let lease = Lease::new();
    let daemon = Daemon::start(&format!("--cpu-commit-level 1 --keep-burstable={}", !can_resize()));
    daemon.deploy(&lease, &json!({"web": {"cpu": 0.04}})).ok();
    let pods = identities(&lease);
    assert_contains(&daemon.run("tune plan --cpu 2", "").ok(), "0 resized in place, 0 restarted, 1 waiting");
    daemon.run("tune apply --cpu 2 --soak 0s --wait --timeout 2m", "").ok();
    assert_eq!((lease.cpus(), identities(&lease)), (vec!["40m/40m".to_owned()], pods));
    daemon.run("tune apply --allow-restarts --soak 0s --wait --timeout 2m", "").ok();
    assert_eq!(lease.cpus(), ["20m/40m"]);
}

fn a_pod_that_fails_in_the_first_wave_halts_the_change() {
    let first = Lease::new();
    let second = Lease::new();
    let daemon = Daemon::start("");
    for lease in [&first, &second] {
        daemon.deploy(lease, &json!({"web": {}})).ok();
    }
    daemon.run("tune apply --cpu 40 --soak 10m", "").ok();
    until("the first wave soaks", || daemon.tune_status()["change"]["waves"][0]["state"] == "soaking");
    daemon.run("tune pause", "").ok();
    daemon.stop("KILL");
    daemon.revive();
    assert_eq!(daemon.json("tune status")["change"]["state"], "Paused");
    daemon.run("tune resume", "").ok();

    first.shell("web", "kill 1");
    let halted = daemon.run("tune status --wait --timeout 2m", "");
    assert_contains(&halted.stderr, &format!("the change is halted: lease {}: pod web-", first.id));
    let resized = eventually("the pod runs again", || Some(first.cpus()).filter(|cpus| cpus[0].ends_with("/200m")));
    assert_eq!([resized, second.cpus()], [["5m/200m"], ["10m/200m"]]);
    assert_contains(&daemon.page("/metrics"), "leasehold_tuning{state=\"Halted\"} 1");
    daemon.run("tune abort --wait --timeout 2m", "").ok();
    until("it is back", || first.cpus() == ["10m/200m"]);
}
