//! Control planes beside the shared cluster, for tests that bring their own Node objects or need no real pods.

use std::{collections::HashSet, path::PathBuf, sync::OnceLock};

use kube::{
    Discovery,
    api::{ApiResource, DynamicObject},
    discovery::verbs,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    cluster::{Api, block_on, name_of, uid_of},
    daemon::Daemon,
    process::{cluster_script, run},
    stand_in_kubelet::StandInKubelet,
    until,
};

/// The plane of [`Plane::bare`], with the uids of the objects that it started with.
static BARE: OnceLock<(Plane, HashSet<String>)> = OnceLock::new();
static WITH_STAND_IN_PODS: OnceLock<(Plane, StandInKubelet)> = OnceLock::new();

/// A control plane with no node.
pub struct Plane {
    pub api: Api,
    pub directory: TempDir,
}

impl Plane {
    /// An API server with no controllers, emptied of what earlier tests left. The test must list `Need::BarePlane`.
    pub fn bare() -> &'static Self {
        let (plane, original) = BARE.get_or_init(|| {
            let plane = Self::private("--api-only");
            let original = plane.objects().iter().map(|(_, object)| uid_of(object)).collect();
            (plane, original)
        });
        plane.delete_all_but(original);
        plane
    }

    /// A control plane on which every pod runs at once. Tests share it, so each needs its own names.
    pub fn with_stand_in_pods() -> (&'static Self, &'static StandInKubelet) {
        let (plane, kubelet) = WITH_STAND_IN_PODS.get_or_init(|| {
            let plane = Self::private("--no-node");
            plane.api.install_crds();
            let kubelet = StandInKubelet::start(&plane.api);
            (plane, kubelet)
        });
        (plane, kubelet)
    }

    /// Starts a plane for one test, which costs seconds of CPU. `mode` is `--api-only` or `--no-node`.
    pub fn private(mode: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        run(cluster_script().args(["up", mode]).env("LEASEHOLD_CLUSTER", directory.path()), "").ok();
        Self { api: Api::connect(directory.path()), directory }
    }

    /// Takes on the traits of a real installer's clusters, from `tests/profiles`.
    pub fn apply_profile(&self, name: &str) {
        run(cluster_script().args(["profile", name, "apply"]).env("LEASEHOLD_CLUSTER", self.directory.path()), "").ok();
    }

    pub fn kubeconfig_path(&self) -> PathBuf {
        self.directory.path().join("kubeconfig")
    }

    pub fn kubeconfig(&self) -> Value {
        serde_saphyr::from_str(&std::fs::read_to_string(self.kubeconfig_path()).unwrap()).unwrap()
    }

    /// Starts a daemon whose manifests namespace is `lease`. A second call gives another replica.
    pub fn daemon(&self, flags: &str) -> Daemon {
        self.api.install_crds();
        Daemon::start_on(&self.kubeconfig(), "lease".into(), flags)
    }

    /// Every object that can be deleted, with its path.
    fn objects(&self) -> Vec<(String, Value)> {
        let discovery = block_on(Discovery::new(self.api.0.clone()).run_aggregated()).unwrap();
        let collection = |resource: &ApiResource, namespace: Option<&str>| {
            <DynamicObject as kube::Resource>::url_path(resource, namespace)
        };
        let mut objects = Vec::new();
        for (resource, abilities) in discovery.groups().flat_map(kube::discovery::ApiGroup::recommended_resources) {
            if !abilities.supports_operation(verbs::LIST) || !abilities.supports_operation(verbs::DELETE) {
                continue;
            }
            for object in self.api.list(&collection(&resource, None)) {
                let parent = collection(&resource, object["metadata"]["namespace"].as_str());
                objects.push((format!("{parent}/{}", name_of(&object)), object));
            }
        }
        objects
    }

    /// Deletes every object whose uid is not in `kept`, CRDs last, and waits until those have gone.
    fn delete_all_but(&self, kept: &HashSet<String>) {
        let mut doomed = self.objects();
        doomed.retain(|(_, object)| !kept.contains(&uid_of(object)));
        let is_crd = |path: &str| path.contains("/customresourcedefinitions/");
        doomed.sort_by_key(|(path, _)| is_crd(path));
        for (path, object) in &doomed {
            self.api.delete(path);
            // No controller is there to finish a namespace's deletion.
            if *path == format!("/api/v1/namespaces/{}", name_of(object)) {
                let finalized = json!({"metadata": {"name": name_of(object)}, "spec": {"finalizers": []}});
                self.api.send("PUT", &format!("{path}/finalize"), "application/json", &finalized).unwrap();
            }
        }
        for (path, crd) in doomed.iter().filter(|(path, _)| is_crd(path)) {
            let group = format!("/apis/{}", crd["spec"]["group"].as_str().unwrap());
            until("an earlier test's CRD is gone", || self.api.get(path).is_none() && self.api.get(&group).is_none());
        }
    }

    fn stop(&self) {
        run(cluster_script().arg("down").env("LEASEHOLD_CLUSTER", self.directory.path()), "");
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Stops the planes that tests share. They are statics, which are never dropped.
pub fn stop_shared() {
    if let Some((plane, _)) = BARE.get() {
        plane.stop();
    }
    if let Some((plane, _)) = WITH_STAND_IN_PODS.get() {
        plane.stop();
    }
}
