//! Three real nodes, of which one is drained, killed or cut off while requests go on.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{SHARED, name_of, uid_of},
    daemon::{Daemon, Lease},
    eventually,
    extras::{AddOn, Workers, cluster, only_on},
    load::Load,
    outside::page,
    sdl::{routed, sdl},
    unique, until,
};

crate::tests! {
    a_drain_loses_no_request_and_reports_what_cannot_move: Pods, Alone;
    a_lost_node_holds_up_no_update_and_no_hostname_and_its_volume_gets_no_second_writer: Pods, Alone;
}

/// The test's ingress router sends requests to a stopping pod until that pod has gone, and loses those that arrive as it
/// exits. Its gateway takes a stopping pod out at once, so a lost request there is Leasehold's fault.
const BEHIND_GATEWAY: &str = "--ingress-mode gateway-api";
const GATEWAY_PORT: u64 = 8000;

/// A `web` service of `count` replicas that can be replaced without losing a request.
fn careful(page: &str, count: u32) -> Value {
    let policy = "LEASEHOLD_POLICY={readiness: {tcp: 8080, period: 1s}, drain: 5s, surge: 1}";
    json!({"web": {"count": count, "env": [format!("PAGE={page}"), policy]}})
}

fn plain(page: &str) -> Value {
    json!({"web": {"env": [format!("PAGE={page}")]}})
}

/// Sends a `web` service with a volume from local-path.
fn send_with_local_volume(daemon: &Daemon, lease: &Lease, page: &str) {
    let document = sdl(&json!({"web": {"env": [format!("PAGE={page}")], "volume": "64Mi"}})).replace("beta2", "beta1");
    daemon.run(&format!("deploy - --lease {}", lease.id), &document).ok();
}

/// The node of each ready pod of the lease's `web` service.
fn nodes_of(lease: &Lease) -> Vec<String> {
    let pods = SHARED.pods(&lease.namespace, "web");
    let ready = pods.iter().filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true);
    ready.map(|pod| pod["spec"]["nodeName"].as_str().unwrap().into()).collect()
}

fn load_on(lease: &Lease) -> Load {
    Load::start(&[(&lease.id.generated_host("web", "ingress.test"), GATEWAY_PORT)])
}

/// Waits until the gateway serves `text` under the generated host of the lease's `web` service.
#[track_caller]
fn await_page(lease: &Lease, text: &str) {
    let host = lease.id.generated_host("web", "ingress.test");
    until(&format!("web says {text}"), || page(&host, GATEWAY_PORT).as_deref() == Some(text));
}

/// Gives the lease's pods two PodDisruptionBudgets. The API server answers the eviction of such a pod with an error.
fn break_eviction(lease: &Lease) {
    for name in ["first", "second"] {
        let budget = json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": name, "namespace": lease.namespace},
            "spec": {"maxUnavailable": 1, "selector": {}},
        });
        SHARED.apply(&budget).unwrap();
    }
}

/// Waits until the lease's status has each of these `texts`.
#[track_caller]
fn await_message(daemon: &Daemon, lease: &Lease, texts: &[&str]) {
    until(&format!("the status says {texts:?}"), || {
        let message = daemon.status(lease)["message"].to_string();
        texts.iter().all(|text| message.contains(text))
    });
}

fn a_drain_loses_no_request_and_reports_what_cannot_move() {
    let _workers = Workers::join();
    let _local_path = AddOn::start("local-path");
    let [replicated, stateful, refused] = [(); 3].map(|()| Lease::new());
    let daemon = Daemon::start(BEHIND_GATEWAY);
    only_on("node2", || {
        send_with_local_volume(&daemon, &stateful, "old");
        // It is the largest, so the drain tries it first.
        daemon.send(&refused, &json!({"web": {"cpu": 0.3}})).ok();
        daemon.deploy(&replicated, &careful("here", 3)).ok();
        daemon.await_state(&stateful, "Running");
        daemon.await_state(&refused, "Running");
    });
    break_eviction(&refused);
    await_page(&replicated, "here");
    let load = load_on(&replicated);
    let writer = stateful.pod("web");
    let leased_cpu = daemon.total("cpu")["leased"].take();

    let plan = |lease: &Lease| {
        let pods = daemon.json("drain node2 --plan")["pods"].take();
        let own = pods.as_array().unwrap().iter().filter(|pod| pod["namespace"] == lease.namespace);
        own.map(|pod| json!([pod["state"], pod["ties"], pod["downtime"]])).collect::<Vec<_>>()
    };
    until("the other nodes are open again", || plan(&replicated) == vec![json!(["Movable", [], "none"]); 3]);
    assert_eq!(plan(&stateful), [json!(["Blocked", ["a volume on this node"], "while the node is down"])]);
    eprintln!("{}", daemon.run("drain node2 --plan", "").ok());
    assert_contains(&daemon.run("drain node7", "").stderr, "there is no node `node7`");

    assert_eq!(daemon.json("drain node2 --at 2100-01-01T00:00:00Z")["isCordoned"], false);
    await_message(&daemon, &replicated, &["is drained from 2100-01-01T00:00:00Z"]);
    until("the tenant has an Event", || {
        SHARED.list(&replicated.path("v1 events")).iter().any(|event| event["reason"] == "MaintenanceScheduled")
    });

    daemon.run("drain node2 --no-wait", "").ok();
    until("the replicas have left the node", || {
        assert!(nodes_of(&replicated).len() >= 2, "two replicas move at once");
        plan(&replicated).is_empty()
    });
    until("the last replica is ready", || nodes_of(&replicated).len() == 3);
    assert!(!nodes_of(&replicated).contains(&"node2".into()));
    eprintln!("the drain lost none of {} requests", load.finish().len());

    assert_eq!(nodes_of(&refused), ["node2"]);
    SHARED.delete(&refused.path("policy/v1 poddisruptionbudgets/second"));
    until("the drain has done what it can", || daemon.json("drain node2 --plan")["state"] == "Blocked");
    until("the pod that could not be evicted has moved", || nodes_of(&refused).iter().any(|node| node != "node2"));
    let blocked = daemon.run("drain node2", "");
    assert!(!blocked.succeeded && blocked.stdout.contains("its volume is on this node"), "{blocked:?}");
    assert_eq!(daemon.total("cpu")["leased"], leased_cpu);
    assert_contains(&daemon.page("/metrics"), "leasehold_capacity{resource=\"cpu\",figure=\"leased\"} 1.1\n");

    send_with_local_volume(&daemon, &stateful, "new");
    await_message(&daemon, &stateful, &["would have no node", "node2"]);
    await_page(&stateful, "old");
    assert_eq!(stateful.pod("web"), writer);
    assert_eq!(daemon.json("undrain node2")["isCordoned"], false);
    await_page(&stateful, "new");
}

fn a_lost_node_holds_up_no_update_and_no_hostname_and_its_volume_gets_no_second_writer() {
    let _workers = Workers::join();
    let _local_path = AddOn::start("local-path");
    let [single, surging, closed, next, stateful] = [(); 5].map(|()| Lease::new());
    let daemon = Daemon::start(BEHIND_GATEWAY);
    let host = format!("{}.test", unique());
    let on_host = |page: &str| json!({"web": {"env": [format!("PAGE={page}")], "expose": [routed(&[&host])]}});
    only_on("node2", || {
        for (lease, services) in [(&single, plain("old")), (&surging, careful("old", 1)), (&closed, on_host("old"))] {
            daemon.deploy(lease, &services).ok();
        }
    });
    only_on("node3", || {
        send_with_local_volume(&daemon, &stateful, "old");
        daemon.await_state(&stateful, "Running");
    });
    stateful.shell("web", "echo kept > /data/file").unwrap();
    let writer = SHARED.ready_pod(&stateful.namespace, "web");

    let killed_at = Instant::now();
    cluster("node kill 2");
    cluster("node cut 3");
    let remedy = "kubectl taint node node2 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
    await_message(&daemon, &closed, &["node node2 is not ready", remedy]);
    await_message(&daemon, &stateful, &["node node3 is not ready"]);
    assert_eq!(daemon.total("cpu")["leased"], 800);

    let closed_at = Instant::now();
    daemon.run(&format!("close {}", closed.id), "").ok();
    daemon.deploy(&next, &on_host("next")).ok();
    until("the hostname serves the next lease", || page(&host, GATEWAY_PORT).as_deref() == Some("next"));
    eprintln!(
        "the hostname moved {:.1?} after the close, {:.1?} after the kill",
        closed_at.elapsed(),
        killed_at.elapsed()
    );
    assert_eq!(daemon.status(&closed)["state"], "Closing");

    for lease in [&single, &surging] {
        until("the pod on the dead node has a replacement", || nodes_of(lease) == ["node1"]);
        await_page(lease, "old");
    }
    let load = load_on(&surging);
    daemon.deploy(&single, &plain("new")).ok();
    daemon.deploy(&surging, &careful("new", 1)).ok();
    for lease in [&single, &surging] {
        await_page(lease, "new");
    }
    eprintln!("the update lost none of {} requests", load.finish().len());

    send_with_local_volume(&daemon, &stateful, "new");
    await_message(&daemon, &stateful, &["may still be writing"]);
    let stuck = eventually("the writer is evicted", || {
        SHARED
            .get(&stateful.path(&format!("v1 pods/{}", name_of(&writer))))
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    });
    assert_eq!(uid_of(&stuck), uid_of(&writer));
    cluster("node mend 3");
    await_page(&stateful, "new");
    assert_eq!(stateful.shell("web", "cat /data/file").unwrap(), "kept");
}
