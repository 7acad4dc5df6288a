//! Failed writes, kills, a change of leader and deleted records.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use leasehold::LeaseId;
use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::{Api, SHARED, name_of, uid_of},
    daemon::{Daemon, Lease},
    plane::Plane,
    proxy::{Proxy, Trap, Write},
    sdl::{forwarded, routed, sdl},
    unique, until,
};

crate::tests! {
    a_fault_at_six_writes_ends_as_a_clean_run_does: ControlPlane;
    a_follower_takes_writes_and_takes_over: Pods;
    deleting_a_record_its_namespace_or_its_crd_stops_no_pod: Pods, Alone;
    any_fault_at_any_write_ends_as_a_clean_run_does: ControlPlane, Alone, Full;
}

/// How many runs go at once. Most of a run is spent waiting for its namespace to be deleted.
const PARALLEL_RUNS: usize = 8;

/// The name of a write, as [`name_write`] gives it, and what goes wrong there.
type WriteFault = (String, Trap);

/// Names a write alike in every run, as in `PATCH deployments/web #2`. Its number would not do, since writes run in
/// parallel. `earlier` has the names of the run's writes so far.
fn name_write(write: &Write<'_>, lease: &LeaseId, earlier: &BTreeSet<String>) -> String {
    // How often a status is written within one phase depends on timing, so those writes share a name.
    if let Some(status) = write.record_status() {
        return format!("status {} of generation {}", status["phase"].as_str().unwrap(), status["observedGeneration"]);
    }
    if let Some(checkpoint) = write.body["metadata"]["annotations"]["leasehold.dev/checkpoint"].as_str() {
        return name_checkpoint(&serde_json::from_str(checkpoint).unwrap());
    }
    let mut segments = write.path.split('/').skip_while(|segment| *segment != "namespaces").skip(2);
    let plural = segments.next().unwrap_or("namespaces");
    let name = segments.next().or(write.body["metadata"]["name"].as_str()).unwrap_or_default();
    let target = match plural {
        "events" => format!("events/{}", write.body["reason"].as_str().unwrap()),
        // Their names differ from lease to lease.
        "namespaces" | "tenancies" | "manifests" | "secrets" | "pods" => plural.to_owned(),
        _ => format!("{plural}/{}", name.replace(&lease.generated_host("web", "ingress.test"), "generated")),
    };
    let mut candidates = (1..=earlier.len() + 1).map(|count| format!("{} {target} #{count}", write.method));
    candidates.find(|candidate| !earlier.contains(candidate)).unwrap()
}

/// Names the write of a checkpoint. One is written before the first verdict only if the pods are slow to start, so
/// that one shares the verdict's name.
fn name_checkpoint(checkpoint: &Value) -> String {
    if !checkpoint["closedAt"].is_null() {
        "checkpoint of the closed lease".into()
    } else if checkpoint["nodePorts"].is_null() {
        "checkpoint of the closing lease".into()
    } else {
        format!("checkpoint of revision {}", checkpoint["deployed"].as_u64().unwrap_or(1))
    }
}

/// One lease's create, update and close, through a proxy.
struct Run {
    api: &'static Api,
    lease: Lease,
    daemon: Daemon,
    /// The names of the daemon's writes so far.
    writes: Arc<Mutex<BTreeSet<String>>>,
    _proxy: Proxy,
}

impl Run {
    fn new(fault: Option<WriteFault>) -> Self {
        let (plane, _) = Plane::with_stand_in_pods();
        let proxy = Proxy::start(&plane.api);
        let daemon = Daemon::start_on(&proxy.kubeconfig, format!("records-{}", unique()), "--admission=false");
        let lease = Lease::new();
        let writes = Arc::<Mutex<BTreeSet<String>>>::default();
        let id = lease.id.clone();
        let seen = writes.clone();
        proxy.arm(daemon.process.clone(), move |write| {
            let mut seen = seen.lock().unwrap();
            let name = name_write(write, &id, &seen);
            let is_new = seen.insert(name.clone());
            let (wanted, trap) = fault.as_ref()?;
            (is_new && name == *wanted).then_some(*trap)
        });
        Self { api: &plane.api, lease, daemon, writes, _proxy: proxy }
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

    /// Lists one kind in the daemon's manifests namespace.
    fn records(&self, version: &str, plural: &str) -> Vec<Value> {
        self.api.list(&format!("/{version}/namespaces/{}/{plural}", self.daemon.name))
    }

    /// Sends a command until it is acknowledged, and never after that. Gives the lease's state once it is in `phase`.
    fn step(&self, command: &str, stdin: &str, phase: &str) -> String {
        self.until("the command is acknowledged", || {
            self.daemon.run(&format!("{command} {}", self.lease.id), stdin).succeeded
        });
        self.until(&format!("the lease is {phase}"), || {
            let tenancy = self
                .records("apis/leasehold.dev/v1alpha1", "tenancies")
                .pop()
                .expect("an acknowledged lease has a record");
            // A command that overtook the Events would have them sent again, so runs would differ in their writes.
            tenancy["status"]["phase"] == phase
                && tenancy["status"]["unpublishedEvents"].is_null()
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
                if let Some(field) = object["spec"].pointer_mut(volatile) {
                    *field = Value::Null;
                }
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
                .map(|revision| format!("revision {} {}", revision["number"], revision["state"])),
        );
        lines.push(format!("{} revisions stored", self.records("api/v1", "secrets").len()));
        // A kill in the middle of a pod's deletion leaves the rest to Kubernetes's own collector.
        let pods = self.api.list(&self.lease.path("v1 pods"));
        lines
            .push(format!("{} pods", pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count()));
        let unique_names = [
            self.lease.namespace.clone(),
            self.lease.id.dseq().to_string(),
            self.lease.id.generated_host("web", "ingress.test"),
        ];
        let mut lines: Vec<String> = lines
            .into_iter()
            .map(|line| unique_names.iter().fold(line, |line, name| line.replace(name, "OWN")))
            .collect();
        lines.sort();
        lines.join("\n")
    }

    /// The claim, the pod and the node ports, which must be the same before and after the update.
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

    /// Creates, updates and closes the lease, and gives its state after each.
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

/// Asserts that runs with a fault end as a clean run does. `choose` gets the names of a clean run's writes, and gives
/// the faults to try, each in a run of its own.
fn assert_all_end_alike(choose: impl FnOnce(&BTreeSet<String>) -> Vec<WriteFault>) {
    let clean = Run::new(None);
    let expected = clean.through_its_life();
    assert_contains(&expected[1], "new.test");
    assert_eq!(expected[2], "0 pods\n0 revisions stored\nrevision 1 \"superseded\"\nrevision 2 \"deployed\"");
    let writes = clean.writes.lock().unwrap().clone();
    drop(clean);
    let faults = Mutex::new(choose(&writes));
    eprintln!("a clean run makes {} writes; trying {} faults", writes.len(), faults.lock().unwrap().len());

    let next = || faults.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..PARALLEL_RUNS {
            scope.spawn(|| {
                while let Some(fault) = next() {
                    let run = Run::new(Some(fault.clone()));
                    assert_eq!(run.through_its_life(), expected, "{fault:?}");
                    let made = run.writes.lock().unwrap().clone();
                    assert!(made.contains(&fault.0), "{fault:?} was never sprung; the writes were {made:?}");
                }
            });
        }
    });
}

/// Tries two writes in each of the create, the update and the close, with every kind of trap among them.
fn a_fault_at_six_writes_ends_as_a_clean_run_does() {
    let faults = [
        ("POST tenancies #1", Trap::REPLY_LOST),
        ("PATCH statefulsets/db #1", Trap::KILLED_AFTER),
        ("POST secrets #2", Trap::KILLED_AFTER),
        ("PATCH deployments/web #2", Trap::REFUSED),
        ("DELETE namespaces #1", Trap::KILLED_BEFORE),
        ("DELETE secrets #1", Trap::REPLY_LOST),
    ];
    assert_all_end_alike(|_| faults.map(|(write, trap)| (write.to_owned(), trap)).into());
}

fn any_fault_at_any_write_ends_as_a_clean_run_does() {
    // A kill before a write leaves what a kill after the one before it does.
    let traps = [Trap::REFUSED, Trap::REPLY_LOST, Trap::KILLED_AFTER];
    assert_all_end_alike(|writes| writes.iter().flat_map(|write| traps.map(|trap| (write.clone(), trap))).collect());
}

fn deleting_a_record_its_namespace_or_its_crd_stops_no_pod() {
    let lease = Lease::new();
    let services = json!({"db": {"volume": "1Gi", "expose": [forwarded(5432)]}});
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
    let first = Daemon::start("");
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
    until("the first leads again", || first.leads());
    assert_eq!(lease.pod("other"), other);
}
