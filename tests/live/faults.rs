//! Failed writes, kills, outages and deleted records.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{Api, Private, SHARED, name_of, uid_of},
    daemon::{Daemon, Lease},
    eventually,
    process::{cluster_script, run},
    proxy::{Proxy, Trap},
    sdl::{SERVER, forwarded, routed, sdl},
    stand_in_kubelet::StandInKubelet,
    unique, until,
};

crate::tests! {
    any_failed_write_ends_as_a_clean_run_does: ControlPlane, Alone, Full;
    a_kill_at_fifty_points_ends_as_a_clean_run_does: ControlPlane, Alone, Full;
    an_outage_in_a_rollout_fails_no_revision: Pods, Last;
    deleting_a_record_its_namespace_or_its_crd_stops_no_pod: Pods, Alone;
    a_follower_takes_writes_and_takes_over: Pods;
}

/// Most of a run is spent waiting for its namespace to be deleted.
const PARALLEL_RUNS: usize = 12;

/// One lease's create, update and close, through a proxy.
struct Run<'a> {
    api: &'a Api,
    lease: Lease,
    daemon: Daemon,
    proxy: Proxy,
}

impl<'a> Run<'a> {
    fn new(api: &'a Api, trap: Option<Trap>) -> Self {
        let proxy = Proxy::start(api);
        let daemon = Daemon::start_on(&proxy.kubeconfig, format!("records-{}", unique()), "--admission=false");
        proxy.arm(trap, daemon.process.clone());
        Self { api, lease: Lease::new(), daemon, proxy }
    }

    /// Polls as a supervisor and a client would: the daemon is started again if it has died.
    fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        until(what, || {
            if self.daemon.has_exited() {
                self.daemon.revive();
            }
            holds()
        });
    }

    fn records(&self, version: &str, plural: &str) -> Vec<Value> {
        self.api.list(&format!("/{version}/namespaces/{}/{plural}", self.daemon.name))
    }

    /// Sends a command until it is acknowledged, and never after that.
    fn step(&self, command: &str, stdin: &str, phase: &str) -> String {
        self.until("the command is acknowledged", || {
            self.daemon.run(&format!("{command} {}", self.lease.id), stdin).succeeded
        });
        self.until(&format!("the lease is {phase}"), || {
            let tenancy = self
                .records("apis/leasehold.dev/v1alpha1", "tenancies")
                .pop()
                .expect("an acknowledged lease has a record");
            tenancy["status"]["phase"] == phase
                && tenancy["status"]["observedGeneration"] == tenancy["metadata"]["generation"]
        });
        self.state()
    }

    /// All that the lease consists of, without what differs between any two leases.
    fn state(&self) -> String {
        let kinds =
            ["v1 services", "v1 secrets", "v1 persistentvolumeclaims", "apps/v1 deployments", "apps/v1 statefulsets"];
        let kinds = kinds.into_iter().chain(["networking.k8s.io/v1 ingresses", "networking.k8s.io/v1 networkpolicies"]);
        let records =
            ["manifests", "providerhosts"].map(|plural| self.records("apis/akash.network/v2beta2", plural)).concat();
        let mut lines = Vec::new();
        for mut object in kinds.flat_map(|kind| self.api.list(&self.lease.path(kind))).chain(records) {
            for volatile in ["/clusterIP", "/clusterIPs", "/ports/0/nodePort", "/template/metadata/annotations"] {
                object["spec"].pointer_mut(volatile).map(Value::take);
            }
            // The generation shows a workload that was rolled more often than needed.
            lines.push(format!("{} {} {}", name_of(&object), object["metadata"]["generation"], object["spec"]));
        }
        let tenancy = self.records("apis/leasehold.dev/v1alpha1", "tenancies").pop().unwrap();
        lines.extend(
            tenancy["status"]["revisions"]
                .as_array()
                .unwrap()
                .iter()
                .map(|r| format!("revision {} {}", r["number"], r["state"])),
        );
        lines.push(format!("{} revisions stored", self.records("api/v1", "secrets").len()));
        // A kill in the middle of a pod's deletion leaves the rest to Kubernetes's own collector.
        let pods = self.api.list(&self.lease.path("v1 pods"));
        lines
            .push(format!("{} pods", pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count()));
        let own = [
            self.lease.namespace.clone(),
            self.lease.id.dseq().to_string(),
            self.lease.id.generated_host("web", "ingress.test"),
        ];
        let mut lines: Vec<String> =
            lines.into_iter().map(|line| own.iter().fold(line, |line, own| line.replace(own, "OWN"))).collect();
        lines.sort();
        lines.join("\n")
    }

    /// What must be the same objects before and after the update.
    fn kept(&self) -> Value {
        let claims: Vec<String> =
            self.api.list(&self.lease.path("v1 persistentvolumeclaims")).iter().map(uid_of).collect();
        assert_eq!(claims.len(), 1);
        json!([
            claims,
            uid_of(&self.api.pods(&self.lease.namespace, "db")[0]),
            self.api.node_ports(&self.lease.namespace, "db")
        ])
    }

    fn through_its_life(&self) -> [String; 3] {
        let version = |image, host| {
            sdl(
                &json!({"web": {"image": image, "expose": [routed(&[host])]}, "db": {"volume": "1Gi", "expose": [forwarded(5432)]}}),
            )
        };
        let created = self.step("deploy - --lease", &version("busybox:1.36", "old.test"), "Running");
        let kept = self.kept();
        let updated = self.step("deploy - --lease", &version("busybox:1.37", "new.test"), "Running");
        assert_eq!(self.kept(), kept);
        let closed = self.step("close", "", "Closed");
        assert!(self.api.get(&format!("/api/v1/namespaces/{}", self.lease.namespace)).is_none());
        [created, updated, closed]
    }
}

/// `traps` gets the number of writes in a clean run.
fn assert_all_end_alike(traps: impl FnOnce(usize) -> Vec<Trap>) {
    let plane = Private::start("--no-node");
    let _kubelet = StandInKubelet::start(&plane.api);
    let clean = Run::new(&plane.api, None);
    let expected = clean.through_its_life();
    assert_contains(&expected[1], "new.test");
    assert_eq!(expected[2], "0 pods\n0 revisions stored\nrevision 1 \"superseded\"\nrevision 2 \"deployed\"");
    let traps = Mutex::new(traps(clean.proxy.writes()));
    eprintln!("a clean run makes {} writes; trying {} faults", clean.proxy.writes(), traps.lock().unwrap().len());
    drop(clean);

    let next = || traps.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..PARALLEL_RUNS {
            scope.spawn(|| {
                while let Some(trap) = next() {
                    let run = Run::new(&plane.api, Some(trap));
                    assert_eq!(run.through_its_life(), expected, "{trap:?}");
                    // Two status writes can merge into one, so the very last of a clean run's may not come.
                    assert!(
                        run.proxy.writes() + 2 * usize::from(!trap.kills) >= trap.write,
                        "{trap:?} was never sprung"
                    );
                }
            });
        }
    });
}

fn any_failed_write_ends_as_a_clean_run_does() {
    assert_all_end_alike(|writes| {
        (1..=writes).map(|write| Trap { write, takes_effect: write % 2 == 0, kills: false }).collect()
    });
}

fn a_kill_at_fifty_points_ends_as_a_clean_run_does() {
    use sha2::Digest;
    assert_all_end_alike(|writes| {
        let mut traps: Vec<Trap> = (1..=writes - 2)
            .flat_map(|write| [false, true].map(|takes_effect| Trap { write, takes_effect, kills: true }))
            .collect();
        traps.sort_by_key(|trap| sha2::Sha256::digest(format!("seed 1 {trap:?}")));
        traps[..50].to_vec()
    });
}

fn an_outage_in_a_rollout_fails_no_revision() {
    let lease = Lease::new();
    let daemon = Daemon::start("--rollout-timeout 8s --rollout-idle-timeout 8s --leader-lease-duration 10s");
    // The old pod takes its time to stop, which keeps the rollout open.
    let version = |page: &str| json!({"web": {"env": [format!("PAGE={page}")], "script": SERVER.replace("trap exit", "trap 'sleep 3; exit'")}, "other": {}});
    daemon.deploy(&lease, &version("one")).ok();
    let other = lease.pod("other");
    daemon.send(&lease, &version("two")).ok();
    until("the old pod is stopping", || SHARED.pods(&lease.namespace, "web").is_empty());

    run(cluster_script().args(["apiserver", "stop"]), "").ok();
    // Losing the lead takes 9 s, so by then both timeouts have passed on the wall clock.
    until("the daemon gives up the lead", || !daemon.leads());
    assert_eq!(daemon.status(&lease)["state"], "Deploying");
    assert_contains(&daemon.page("/readyz"), "200 OK");
    run(cluster_script().args(["apiserver", "start"]), "").ok();

    daemon.await_state(&lease, "Running");
    assert_eq!(daemon.history(&lease), ["superseded", "deployed"]);
    assert_eq!(lease.pod("other"), other);
}

fn deleting_a_record_its_namespace_or_its_crd_stops_no_pod() {
    let (lease, services) = (Lease::new(), json!({"db": {"volume": "1Gi", "expose": [forwarded(5432)]}}));
    let daemon = Daemon::start("");
    daemon.deploy(&lease, &services).ok();
    let before = (lease.pod("db"), SHARED.node_ports(&lease.namespace, "db"));
    let doomed = [
        format!("/apis/leasehold.dev/v1alpha1/namespaces/{}/tenancies/{}", daemon.name, lease.namespace),
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tenancies.leasehold.dev".into(),
        format!("/api/v1/namespaces/{}", daemon.name),
    ];
    for path in doomed {
        let old = uid_of(&SHARED.get(&path).unwrap());
        SHARED.delete(&path);
        until("it is gone", || SHARED.get(&path).is_none_or(|new| uid_of(&new) != old));
        assert_contains(daemon.await_state(&lease, "Unrecorded")["message"].as_str().unwrap(), "left as it is");
        daemon.deploy(&lease, &services).ok();
        assert_eq!((lease.pod("db"), SHARED.node_ports(&lease.namespace, "db")), before, "after deleting {path}");
    }
}

fn a_follower_takes_writes_and_takes_over() {
    let lease = Lease::new();
    let first = Daemon::start("--leader-lease-duration 5s");
    until("the first leads", || first.leads());
    let second = first.replica();
    let version = |page: &str| json!({"web": {"env": [format!("PAGE={page}")]}, "other": {}});
    second.deploy(&lease, &version("one")).ok();
    assert!(!second.leads());
    assert_contains(&second.run(&format!("rollback {}", lease.id), "").stderr, "none to go back to");
    let other = lease.pod("other");

    first.send(&lease, &version("two")).ok();
    first.stop("KILL");
    // This write is held through the election.
    second.deploy(&lease, &version("three")).ok();
    assert_eq!(second.history(&lease), ["superseded", "superseded", "deployed"]);
    lease.await_page("web", "three");

    first.revive();
    assert!(second.stop("TERM") && !second.socket().exists());
    let holder =
        || SHARED.get(&format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/leasehold-leader", first.name));
    let resigned = std::fs::read_to_string(second.socket().with_added_extension("lock")).unwrap();
    assert_ne!(holder().unwrap()["spec"]["holderIdentity"], resigned);
    eventually("the first leads again", || first.leads().then_some(()));
    assert_eq!(lease.pod("other"), other);
}
