//! Worker nodes and add-ons, which the shared cluster has only while a test holds their guard. Such a test must list
//! `Need::Alone`, and declare the guards before its leases.

use super::process::{cluster_script, kubectl, run};

/// Runs `scripts/cluster` on the shared cluster. `arguments` is split at whitespace.
pub fn cluster(arguments: &str) {
    run(cluster_script().args(arguments.split_whitespace()), "").ok();
}

/// The real nodes `node2` and `node3`, beside `node1` with its routers.
pub struct Workers;

impl Workers {
    pub fn join() -> Self {
        let workers = Self;
        cluster("node add 2 3");
        workers
    }

    /// Joins only `node2`, whose pods share 400 MiB, and cordons `node1`.
    pub fn join_small_one() -> Self {
        let workers = Self;
        cluster("node add-small 2");
        kubectl(&["cordon", "node1"], "").ok();
        workers
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        kubectl(&["uncordon", "node1"], "");
        run(cluster_script().args(["node", "remove", "2", "3"]), "");
    }
}

/// Runs `deploy` while `node` is the only one of the three that takes pods.
pub fn only_on(node: &str, deploy: impl FnOnce()) {
    let others = format!("--selector=kubernetes.io/hostname!={node}");
    kubectl(&["cordon", &others], "").ok();
    deploy();
    kubectl(&["uncordon", &others], "").ok();
}

/// A running add-on: `metallb`, `local-path` or `metrics-server`.
pub struct AddOn(&'static str);

impl AddOn {
    pub fn start(name: &'static str) -> Self {
        let add_on = Self(name);
        cluster(&format!("addon {name} start"));
        add_on
    }
}

impl Drop for AddOn {
    fn drop(&mut self) {
        run(cluster_script().args(["addon", self.0, "stop"]), "");
    }
}
