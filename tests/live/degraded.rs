//! A daemon whose API server forbids, throttles, ignores or delays its requests.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Instant,
};

use http::StatusCode;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::support::{
    assert_contains,
    cluster::{Api, SHARED},
    daemon::{Daemon, Lease},
    eventually,
    plane::Plane,
    process::{leasehold, run},
    proxy::{Interference, Proxy},
    sdl::sdl,
    unique, until,
};

crate::tests! {
    a_forbidden_watch_disables_only_its_feature_and_is_named: BarePlane;
    a_full_quota_is_a_refusal_that_is_logged_and_counted: ControlPlane;
    a_frozen_leaders_write_does_not_undo_a_suspension: BarePlane;
    a_node_changes_the_policies_only_if_pods_could_reach_it: BarePlane;
    a_prepull_keeps_to_a_limit_range: Pods;
    a_retry_after_is_honoured: BarePlane;
    a_silent_watch_is_noticed_and_resumed: ControlPlane, Full;
    a_leader_that_loses_an_essential_watch_hands_over_and_turns_unready: ControlPlane, Full;
}

/// The API groups that a daemon uses, besides cert-manager's and the one for Jobs.
const OTHER_GROUPS: [&str; 17] = [
    "",
    "apps",
    "networking.k8s.io",
    "gateway.networking.k8s.io",
    "rbac.authorization.k8s.io",
    "akash.network",
    "leasehold.dev",
    "apiextensions.k8s.io",
    "coordination.k8s.io",
    "externaldns.k8s.io",
    "storage.k8s.io",
    "node.k8s.io",
    "metallb.io",
    "ceph.rook.io",
    "gateway.nginx.org",
    "policy",
    "discovery.k8s.io",
];

/// Lets `user` do anything in these API `groups`, and nothing in others.
fn allow(api: &Api, user: &str, groups: &[&str]) {
    let rbac = "rbac.authorization.k8s.io";
    let api_version = format!("{rbac}/v1");
    let metadata = json!({"name": user});
    let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
    api.apply(&json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}))
        .unwrap();
    api.apply(&json!({
        "apiVersion": api_version,
        "kind": "ClusterRoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": user},
        "subjects": [{"apiGroup": rbac, "kind": "User", "name": user}],
    }))
    .unwrap();
}

/// Starts a daemon that acts as `user`, with the manifests namespace `lease`.
fn start_as_user(plane: &Plane, user: &str) -> Daemon {
    plane.api.install_crds();
    let mut kubeconfig = plane.kubeconfig();
    kubeconfig["users"][0]["user"]["as"] = user.into();
    Daemon::start_on(&kubeconfig, "lease".into(), "--admission=false")
}

/// Starts a daemon that reaches the API server through `proxy`, with the manifests namespace `lease`.
fn start_behind(plane: &Plane, proxy: &Proxy) -> Daemon {
    plane.api.install_crds();
    Daemon::start_on(&proxy.kubeconfig, "lease".into(), "--admission=false --leader-lease-duration 3s")
}

fn await_deployment(api: &Api, lease: &Lease) -> Value {
    eventually("the Deployment exists", || api.get(&lease.path("apps/v1 deployments/web")))
}

fn a_forbidden_watch_disables_only_its_feature_and_is_named() {
    let plane = Plane::bare();
    allow(&plane.api, "trimmed", &OTHER_GROUPS);
    let daemon = start_as_user(plane, "trimmed");
    let [plain, with_job] = [Lease::new(), Lease::new()];
    daemon.send(&plain, &json!({"web": {}})).ok();
    await_deployment(&plane.api, &plain);
    let policy = "LEASEHOLD_POLICY={jobs: {provision: [{command: [date]}]}}";
    daemon.send(&with_job, &json!({"web": {"env": [policy]}})).ok();
    until("the lease says why it waits", || daemon.status(&with_job).to_string().contains("cannot watch jobs"));

    assert_contains(&daemon.page("/readyz"), "200 OK");
    assert_eq!(daemon.metric(r#"watch_broken{resource="certificates",feature="tls"}"#), 1);
    assert_contains(&daemon.run("status", "").stderr, "cannot watch certificates, so new hosts get no certificate");
    let mut doctor = leasehold();
    doctor.args(["doctor", "--no-pods", "--kubeconfig"]).arg(plane.kubeconfig_path());
    assert_contains(&run(&mut doctor, "").stdout, "FAILED   watches: the daemon cannot watch jobs");

    daemon.run(&format!("close {}", plain.id), "").ok();
    let namespace = format!("/api/v1/namespaces/{}", plain.namespace);
    until("it is being removed", || plane.api.get(&namespace).unwrap()["status"]["phase"] == "Terminating");

    allow(&plane.api, "trimmed", &[&OTHER_GROUPS[..], &["batch", "cert-manager.io"]].concat());
    until("the job is made", || !plane.api.list(&with_job.path("batch/v1 jobs")).is_empty());
    until("nothing is broken", || daemon.run("status", "").stderr.is_empty());
}

fn a_full_quota_is_a_refusal_that_is_logged_and_counted() {
    let (plane, _) = Plane::with_stand_in_pods();
    let daemon = Daemon::start_on(&plane.kubeconfig(), format!("records-{}", unique()), "--admission=false");
    let metadata = json!({"name": "full", "namespace": daemon.name});
    let spec = json!({"hard": {"secrets": 0}});
    plane.api.apply(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})).unwrap();
    let secrets = format!("/api/v1/namespaces/{}/secrets?dryRun=All", daemon.name);
    let trial = json!({"metadata": {"name": "trial"}});
    until("the quota is in force", || plane.api.send("POST", &secrets, "application/json", &trial).is_err());

    let refusal =
        daemon.call("Operator/Deploy", &json!({"lease": Lease::new().id, "document": sdl(&json!({"web": {}}))}));
    assert_contains(&refusal.stderr, "FailedPrecondition");
    assert_contains(&refusal.stderr, "quota: full");
    assert_eq!(daemon.metric(r#"failed_writes_total{reason="refused"}"#), 1);
    assert!(daemon.log().lines().any(|line| line.contains("WARN") && line.contains("quota: full")));
}

fn a_frozen_leaders_write_does_not_undo_a_suspension() {
    let plane = Plane::bare();
    let proxy = Proxy::start(&plane.api);
    let first = start_behind(plane, &proxy);
    let lease = Lease::new();
    first.send(&lease, &json!({"web": {}})).ok();
    await_deployment(&plane.api, &lease);

    let (release, released) = oneshot::channel();
    let (answered, answer) = mpsc::channel();
    let (arrived, arrival) = mpsc::channel();
    let mut hold = Some(Interference::Hold(released, answered));
    proxy.interfere(move |request| {
        let held = hold.take_if(|_| request.method == "PATCH" && request.uri.path().ends_with("/deployments/web"))?;
        arrived.send(()).unwrap();
        Some(held)
    });
    first.send(&lease, &json!({"web": {"count": 2}})).ok();
    until("the write is on its way", || arrival.try_recv().is_ok());
    let signal = |signal| kill_process(Pid::from_child(&first.process.lock().unwrap()), signal).unwrap();
    signal(Signal::STOP);

    let second = plane.daemon("--admission=false");
    second.run(&format!("suspend {}", lease.id), "").ok();
    until("the new leader has stopped it", || await_deployment(&plane.api, &lease)["spec"]["replicas"] == 0);
    drop(release);
    assert_eq!(eventually("the old write is answered", || answer.try_recv().ok()), StatusCode::CONFLICT);

    let writes = Arc::new(AtomicUsize::new(0));
    let counter = writes.clone();
    proxy.interfere(move |request| {
        counter.fetch_add(
            (request.method != "GET" && request.uri.path().contains("/deployments")).into(),
            Ordering::SeqCst,
        );
        None
    });
    signal(Signal::CONT);
    until("the old leader knows", || first.log().contains("no longer the leader"));
    assert_eq!(writes.load(Ordering::SeqCst), 0);
}

fn a_node_changes_the_policies_only_if_pods_could_reach_it() {
    let plane = Plane::bare();
    let daemon = plane.daemon("--admission=false");
    let lease = Lease::new();
    daemon.send(&lease, &json!({"web": {}})).ok();
    await_deployment(&plane.api, &lease);

    for (name, address) in [("private", "10.9.0.7"), ("public", "203.0.113.7")] {
        let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
        let node = json!({"metadata": {"name": name}, "status": status});
        plane.api.send("POST", "/api/v1/nodes", "application/json", &node).unwrap();
    }
    let path = lease.path("networking.k8s.io/v1 networkpolicies/akash-deployment-restrictions");
    let policy = eventually("the public node is closed", || {
        plane.api.get(&path).filter(|policy| policy["spec"].to_string().contains("203.0.113.7"))
    });
    assert!(!policy["spec"].to_string().contains("10.9.0.7"));
    assert_eq!(policy["metadata"]["generation"], 2);
}

fn a_prepull_keeps_to_a_limit_range() {
    let daemon = Daemon::start("--rollout-idle-timeout 60s");
    let lease = Lease::new();
    daemon.deploy(&lease, &json!({"web": {}})).ok();
    let limits = json!([{
        "type": "Container",
        "min": {"cpu": "10m", "memory": "8Mi"},
        "max": {"cpu": "1", "memory": "48Mi"},
        "maxLimitRequestRatio": {"cpu": "20"},
    }]);
    let metadata = json!({"name": "bounds", "namespace": lease.namespace});
    SHARED
        .apply(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}}))
        .unwrap();
    let pods = lease.path("v1 pods?dryRun=All");
    let container = json!({"name": "trial", "image": "busybox", "resources": {"requests": {"cpu": "0"}}});
    let trial = json!({"metadata": {"name": "trial"}, "spec": {"containers": [container]}});
    until("the LimitRange is in force", || SHARED.send("POST", &pods, "application/json", &trial).is_err());

    // A restart pulls the image again first.
    daemon.run(&format!("restart {} --wait --timeout 2m", lease.id), "").ok();
    assert_eq!(daemon.history(&lease), ["superseded", "deployed"]);
}

fn a_retry_after_is_honoured() {
    let plane = Plane::bare();
    let proxy = Proxy::start(&plane.api);
    let daemon = start_behind(plane, &proxy);
    let (arrived, arrivals) = mpsc::channel();
    let mut throttle = Some(Interference::Throttle(2));
    proxy.interfere(move |request| {
        if request.method != "POST" || !request.uri.path().ends_with("/secrets") {
            return None;
        }
        arrived.send(Instant::now()).unwrap();
        throttle.take()
    });
    daemon.send(&Lease::new(), &json!({"web": {}})).ok();
    let [throttled, next] = arrivals.try_iter().collect::<Vec<_>>()[..] else { panic!("it was not sent twice") };
    assert!((next - throttled).as_secs() >= 2, "it was sent again after {:?}", next - throttled);
}

fn a_silent_watch_is_noticed_and_resumed() {
    let plane = Plane::private("--api-only");
    let proxy = Proxy::start(&plane.api);
    let mut silence = Some(Interference::Silence);
    proxy.interfere(move |request| {
        let uri = request.uri.to_string();
        silence.take_if(|_| uri.contains("/deployments?") && uri.contains("watch=true"))
    });
    let daemon = start_behind(&plane, &proxy);
    let lease = Lease::new();
    daemon.send(&lease, &json!({"web": {}})).ok();
    let deleted = await_deployment(&plane.api, &lease);
    plane.api.delete(&lease.path("apps/v1 deployments/web"));
    assert_ne!(await_deployment(&plane.api, &lease)["metadata"]["uid"], deleted["metadata"]["uid"]);
    assert_eq!(daemon.metric(r#"watch_failures_total{resource="deployments",feature="leases"}"#), 1);
}

fn a_leader_that_loses_an_essential_watch_hands_over_and_turns_unready() {
    let plane = Plane::private("--api-only");
    let all = [&OTHER_GROUPS[..], &["batch", "cert-manager.io"]].concat();
    allow(&plane.api, "first", &all);
    let first = start_as_user(&plane, "first");
    until("the first replica leads", || first.leads());
    let second = plane.daemon("--admission=false");

    let without_deployments: Vec<_> = all.into_iter().filter(|group| *group != "apps").collect();
    allow(&plane.api, "first", &without_deployments);
    until("the second replica leads", || second.leads());
    assert_contains(&first.page("/readyz"), "503");
    assert_contains(&first.run("status", "").stderr, "cannot watch deployments, so no lease is changed");
}
