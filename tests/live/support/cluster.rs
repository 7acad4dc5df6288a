//! A blocking JSON client of an API server.

use std::{
    env,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{
    eventually,
    process::{cluster_script, run},
};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// The cluster that `scripts/test` started.
pub static SHARED: LazyLock<Api> = LazyLock::new(|| Api::connect(&directory()));

pub fn directory() -> PathBuf {
    env::var_os("LEASEHOLD_CLUSTER").unwrap().into()
}

pub struct Api(pub kube::Client);

impl Api {
    fn connect(directory: &Path) -> Self {
        let kubeconfig = Kubeconfig::read_from(directory.join("kubeconfig")).unwrap();
        RUNTIME.block_on(async {
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
            Self(config.try_into().unwrap())
        })
    }

    pub fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value, kube::Error> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type).body(body);
        RUNTIME.block_on(self.0.request(request.unwrap()))
    }

    /// `None` if it does not exist.
    pub fn get(&self, path: &str) -> Option<Value> {
        match self.send("GET", path, "application/json", &Value::Null) {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            reply => Some(reply.unwrap()),
        }
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).and_then(|list| list["items"].as_array().cloned()).unwrap_or_default()
    }

    pub fn delete(&self, path: &str) {
        match self.send("DELETE", path, "application/json", &Value::Null) {
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => {}
            reply => drop(reply.unwrap()),
        }
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        let content_type =
            if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.send("PATCH", &format!("{path}?fieldManager=test"), content_type, patch).unwrap()
    }

    /// Server-side apply, with strict field validation.
    pub fn apply(&self, object: &Value) -> Result<Value, kube::Error> {
        let path = format!("{}?fieldManager=test&force=true&fieldValidation=Strict", path_of(object));
        self.send("PATCH", &path, "application/apply-patch+yaml", object)
    }

    /// A ready Node object with no kubelet. `allocatable` adds to 8 CPUs and 32 GiB.
    pub fn add_node(&self, name: &str, allocatable: &Value, labels: &Value) {
        let mut size = json!({"cpu": "8", "memory": "32Gi", "ephemeral-storage": "1Ti", "pods": "110"});
        size.as_object_mut().unwrap().extend(allocatable.as_object().unwrap().clone());
        let status =
            json!({"allocatable": size, "capacity": size, "conditions": [{"type": "Ready", "status": "True"}]});
        self.send(
            "POST",
            "/api/v1/nodes",
            "application/json",
            &json!({"metadata": {"name": name, "labels": labels}, "status": status}),
        )
        .unwrap();
        // The API server taints each new node as not ready.
        self.patch(
            &format!("/api/v1/nodes/{name}"),
            &json!({"spec": {"taints": null}, "metadata": {"labels": {"kubernetes.io/hostname": name}}}),
        );
    }

    /// A service's pods that are not being deleted.
    pub fn pods(&self, namespace: &str, service: &str) -> Vec<Value> {
        let pods = self.list(&format!(
            "/api/v1/namespaces/{namespace}/pods?labelSelector=akash.network/manifest-service%3D{service}"
        ));
        pods.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    pub fn ready_pod(&self, namespace: &str, service: &str) -> Value {
        eventually(&format!("{service} runs in {namespace}"), || {
            self.pods(namespace, service).into_iter().find(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
        })
    }

    pub fn node_ports(&self, namespace: &str, service: &str) -> Vec<u64> {
        let service = self.get(&format!("/api/v1/namespaces/{namespace}/services/{service}-np")).unwrap_or_default();
        service["spec"]["ports"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|port| port["nodePort"].as_u64().unwrap())
            .collect()
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn uid_of(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap().into()
}

pub fn path_of(object: &Value) -> String {
    let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
    let plural = match kind.strip_suffix("cy") {
        Some(stem) => format!("{stem}cies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    let scope = object["metadata"]["namespace"]
        .as_str()
        .map(|namespace| format!("/namespaces/{namespace}"))
        .unwrap_or_default();
    format!("/{}/{version}{scope}/{plural}/{}", if version == "v1" { "api" } else { "apis" }, name_of(object))
}

/// A control plane of one test's own, which ends with it.
pub struct Private {
    pub api: Api,
    pub directory: tempfile::TempDir,
}

impl Private {
    /// `mode` is `--api-only` or `--no-node`.
    pub fn start(mode: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        run(cluster_script().args(["up", mode]).env("LEASEHOLD_CLUSTER", directory.path()), "").ok();
        Self { api: Api::connect(directory.path()), directory }
    }

    /// A second call gives another replica.
    pub fn daemon(&self, flags: &str) -> super::daemon::Daemon {
        let kubeconfig = std::fs::read_to_string(self.directory.path().join("kubeconfig")).unwrap();
        super::daemon::Daemon::start_on(&serde_saphyr::from_str(&kubeconfig).unwrap(), "lease".into(), flags)
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        run(cluster_script().arg("down").env("LEASEHOLD_CLUSTER", self.directory.path()), "");
    }
}
