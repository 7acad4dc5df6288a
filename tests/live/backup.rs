//! Backups and restores under real pods, by our commands and by plain kubectl.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    assert_contains,
    cluster::{self, SHARED},
    daemon::{Daemon, Lease},
    outside::page,
    process::{Outcome, kubectl, leasehold, run},
    sdl::{forwarded, routed},
    until,
};

crate::tests! {
    our_restore_restarts_no_pod: Pods;
    a_restore_with_kubectl_restarts_no_pod: Pods;
    an_older_backup_holds_a_newer_lease_until_it_is_deployed: Pods;
}

/// The kinds that `docs/operators/backup.md` saves with kubectl, in its order.
const KINDS: &str =
    "tenancies,secrets,manifests,providerhosts,providerleasedips,tunings,markets,reservations,blocklists";

/// A service that serves `text` on its generated host and on a node port.
fn saying(text: &str) -> Value {
    json!({"web": {"env": [format!("PAGE={text}")], "expose": [routed(&[]), forwarded(9000)]}})
}

/// A daemon, and a directory for its backup.
struct Provider {
    daemon: Daemon,
    directory: TempDir,
}

impl Provider {
    fn start() -> Self {
        Self { daemon: Daemon::start(""), directory: tempfile::tempdir().unwrap() }
    }

    /// Prepares a command that has the cluster and no daemon. `arguments` is split at whitespace.
    fn command(&self, arguments: &str) -> Command {
        let mut command = leasehold();
        command.current_dir(&self.directory).env("KUBECONFIG", cluster::directory().join("kubeconfig"));
        command.args(arguments.split_whitespace());
        command
    }

    fn back_up(&self) -> Outcome {
        run(&mut self.command(&format!("backup backup.json --k8s-manifest-ns {}", self.daemon.name)), "")
    }

    /// Restores the backup, and gives the report on each of `leases`.
    fn restore<const N: usize>(&self, flags: &str, leases: [&Lease; N]) -> [Value; N] {
        let report = run(&mut self.command(&format!("restore backup.json -o json {flags}")), "").ok();
        let report: Value = serde_json::from_str(&report).unwrap();
        let all = report["leases"].as_array().unwrap();
        leases.map(|lease| all.iter().find(|found| found["namespace"] == lease.namespace).unwrap().clone())
    }

    /// Stops the daemon, and deletes its manifests namespace and those of the `lost` leases.
    fn lose_records(&self, lost: &[&Lease]) {
        self.daemon.stop("TERM");
        let namespaces = Vec::from_iter(lost.iter().map(|lease| &lease.namespace).chain([&self.daemon.name]));
        for namespace in &namespaces {
            SHARED.remove_namespace(namespace);
        }
        until("the namespaces are gone", || !namespaces.iter().any(|namespace| has_namespace(namespace)));
    }

    /// Waits until the daemon has reconciled the lease's record as it now is, and has found it in `state`.
    fn await_reconciled(&self, lease: &Lease, state: &str) {
        let path =
            format!("/apis/leasehold.dev/v1alpha1/namespaces/{}/tenancies/{}", self.daemon.name, lease.namespace);
        until(&format!("the stored status says {state}"), || {
            let tenancy = SHARED.get(&path).unwrap();
            tenancy["status"]["observedGeneration"] == tenancy["metadata"]["generation"]
                && tenancy["status"]["phase"] == state
        });
    }
}

fn has_namespace(name: &str) -> bool {
    SHARED.get(&format!("/api/v1/namespaces/{name}")).is_some()
}

/// What a restart or a rollout would change: the lease's pod, and the template and size of its workload.
fn running(lease: &Lease) -> Value {
    json!([lease.pod("web"), SHARED.get(&lease.path("apps/v1 deployments/web")).unwrap()["spec"]])
}

fn node_ports(lease: &Lease) -> Vec<u64> {
    SHARED.node_ports(&lease.namespace, "web")
}

/// Three leases that are to come through a restore, and how they stood before it.
struct Scene {
    // The daemon comes first, so that it has stopped when the leases' namespaces are deleted.
    provider: Provider,
    healthy: Lease,
    /// Its last update failed.
    failed: Lease,
    /// Its last update failed, and it loses its namespace too, as every lease does with its cluster.
    lost: Lease,
    running: [Value; 2],
    node_ports: [Vec<u64>; 3],
}

impl Scene {
    fn set() -> Self {
        let [healthy, failed, lost] = [(); 3].map(|()| Lease::new());
        let provider = Provider::start();
        let daemon = &provider.daemon;
        let mut crashing = saying("broken");
        // With no probe, a container that exits at once can look ready for a moment.
        crashing["web"]["env"] = json!(["LEASEHOLD_POLICY={readiness: {http: /}}"]);
        crashing["web"]["script"] = "exit 3".into();
        std::thread::scope(|scope| {
            scope.spawn(|| daemon.deploy(&healthy, &saying("good")).ok());
            for lease in [&failed, &lost] {
                scope.spawn(|| {
                    daemon.deploy(lease, &saying("good")).ok();
                    assert!(!daemon.deploy(lease, &crashing).succeeded);
                    lease.await_page("web", "good");
                });
            }
        });
        let running = [&healthy, &failed].map(running);
        let node_ports = [&healthy, &failed, &lost].map(node_ports);
        assert!(node_ports.iter().all(|ports| ports.len() == 1), "{node_ports:?}");
        Self { provider, healthy, failed, lost, running, node_ports }
    }

    fn leases(&self) -> [&Lease; 3] {
        [&self.healthy, &self.failed, &self.lost]
    }

    /// Starts the daemon on the restored records, and checks that it goes on where it was.
    fn assert_recovers(&self) {
        let daemon = &self.provider.daemon;
        daemon.revive();
        for (lease, state) in self.leases().into_iter().zip(["Running", "Failed", "Failed"]) {
            self.provider.await_reconciled(lease, state);
        }
        assert_eq!([&self.healthy, &self.failed].map(running), self.running);
        for (lease, ports) in self.leases().into_iter().zip(&self.node_ports) {
            until("the old node port serves", || page("any.test", ports[0]).is_some_and(|page| page == "good"));
            assert_eq!(node_ports(lease), *ports);
        }
        for lease in [&self.failed, &self.lost] {
            assert_eq!(daemon.history(lease), ["deployed", "failed"]);
        }

        daemon.run(&format!("rollback {} --wait", self.failed.id), "").ok();
        assert_eq!(daemon.history(&self.failed), ["superseded", "failed", "deployed"]);
        assert_eq!([&self.healthy, &self.failed].map(running), self.running);
    }
}

fn our_restore_restarts_no_pod() {
    let scene = Scene::set();
    let provider = &scene.provider;
    let file = provider.directory.path().join("backup.json");
    assert_contains(&provider.back_up().stderr, "holds tenants' env values and registry passwords");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let saved = fs::read_to_string(&file).unwrap();
    provider.lose_records(&[&scene.lost]);

    assert_contains(&provider.back_up().stderr, "holds no records");
    assert_eq!(fs::read_to_string(&file).unwrap(), saved);
    assert_eq!(fs::read_dir(&provider.directory).unwrap().count(), 1);
    let cut = saved.trim_end().rsplit_once('\n').unwrap().0;
    assert_contains(&run(&mut provider.command("restore -"), cut).stderr, "it is cut short");
    let foreseen = provider.restore("--dry-run", scene.leases());
    assert!(!has_namespace(&provider.daemon.name));

    let outcomes = |reports: [Value; 3]| reports.map(|mut report| report["outcome"].take());
    assert_eq!(provider.restore("", scene.leases()), foreseen);
    assert_eq!(outcomes(foreseen), ["restored", "restored", "recreated"]);
    assert_eq!(outcomes(provider.restore("", scene.leases())), ["kept"; 3]);
    scene.assert_recovers();
}

fn a_restore_with_kubectl_restarts_no_pod() {
    let scene = Scene::set();
    let namespace = &scene.provider.daemon.name;
    let mut saved: Value =
        serde_json::from_str(&kubectl(&["get", KINDS, "-n", namespace, "-o", "json"], "").ok()).unwrap();
    scene.provider.lose_records(&[&scene.lost]);

    for item in saved["items"].as_array_mut().unwrap() {
        item["metadata"].as_object_mut().unwrap().retain(|field, _| field != "uid" && field != "resourceVersion");
    }
    kubectl(&["create", "namespace", namespace], "").ok();
    kubectl(&["create", "-f", "-"], &saved.to_string()).ok();
    scene.assert_recovers();
}

fn an_older_backup_holds_a_newer_lease_until_it_is_deployed() {
    let lease = Lease::new();
    let mut provider = Provider::start();
    provider.daemon.deploy(&lease, &saying("old")).ok();
    provider.back_up().ok();
    provider.daemon.deploy(&lease, &saying("new")).ok();
    let before = running(&lease);

    // Another manifests namespace has none of the records either, and this one is restored under a running daemon.
    provider.daemon.stop("TERM");
    provider.daemon = Daemon::start("");
    let daemon = &provider.daemon;
    let [report] = provider.restore(&format!("--k8s-manifest-ns {}", daemon.name), [&lease]);
    assert_eq!(report["outcome"], "held");
    assert_contains(report["difference"].as_str().unwrap(), "web");
    until("the status says why it is held", || daemon.status(&lease)["message"].to_string().contains("restored"));
    lease.await_page("web", "new");
    assert_eq!(running(&lease), before);

    daemon.deploy(&lease, &saying("new")).ok();
    provider.await_reconciled(&lease, "Running");
    assert_eq!(running(&lease), before);
}
