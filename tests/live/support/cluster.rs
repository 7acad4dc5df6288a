//! A blocking JSON client of an API server.

use std::{
    env,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    api::AttachParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, runtime::Runtime};

use super::{
    MAX_WAIT, eventually,
    process::{Outcome, leasehold, run},
    until,
};

/// The runtime on which the blocking helpers do their I/O, and on which the stand-in servers run.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// The cluster that `scripts/test` started.
pub static SHARED: LazyLock<Api> = LazyLock::new(|| {
    let api = Api::connect(&directory());
    api.install_crds();
    api
});

/// The shared cluster's directory, which has its kubeconfig, keys and audit log.
pub fn directory() -> PathBuf {
    env::var_os("LEASEHOLD_CLUSTER").unwrap().into()
}

/// Runs `work` to its end, and fails the test if that takes too long.
#[track_caller]
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(*MAX_WAIT, work).await }).expect("gave up waiting for a reply")
}

/// Takes the lock that a test holds while it uses the node's GPUs, since one of the tests needs them all.
pub fn lock_gpus() -> MutexGuard<'static, ()> {
    static GPUS: Mutex<()> = Mutex::new(());
    GPUS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A client of one API server. Paths are URL paths, such as `/api/v1/nodes`.
pub struct Api(pub kube::Client);

impl Api {
    /// Connects with the kubeconfig in a cluster's directory.
    pub fn connect(directory: &Path) -> Self {
        let kubeconfig = Kubeconfig::read_from(directory.join("kubeconfig")).unwrap();
        RUNTIME.block_on(async {
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
            Self(config.try_into().unwrap())
        })
    }

    /// Makes one request. A null `body` sends none.
    pub fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value, kube::Error> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type).body(body);
        block_on(self.0.request(request.unwrap()))
    }

    /// Reads an object, or gives `None` if it does not exist.
    pub fn get(&self, path: &str) -> Option<Value> {
        match self.send("GET", path, "application/json", &Value::Null) {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            reply => Some(reply.unwrap()),
        }
    }

    /// Reads a collection's items. A kind that is not served has none.
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).and_then(|list| list["items"].as_array().cloned()).unwrap_or_default()
    }

    /// Deletes an object. One that has gone or is already going is no error.
    pub fn delete(&self, path: &str) {
        match self.send("DELETE", path, "application/json", &Value::Null) {
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => {}
            reply => {
                reply.unwrap();
            }
        }
    }

    /// Sends an array as a JSON patch, or an object as a merge patch, and gives the result.
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        let content_type =
            if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.send("PATCH", &format!("{path}?fieldManager=test"), content_type, patch).unwrap()
    }

    /// Applies an object server-side, with strict field validation.
    pub fn apply(&self, object: &Value) -> Result<Value, kube::Error> {
        let path = format!("{}?fieldManager=test&force=true&fieldValidation=Strict", path_of(object));
        self.send("PATCH", &path, "application/apply-patch+yaml", object)
    }

    /// Installs Leasehold's CRDs, and waits until every CRD can be watched.
    ///
    /// A daemon would install them itself. But the API server answers the first watches of a new kind with 429, which
    /// the daemon takes for an outage, and it then holds canaries and timeouts for two minutes.
    pub fn install_crds(&self) {
        let crds: Value = serde_json::from_str(&run(leasehold().args(["crds", "-o", "json"]), "").ok()).unwrap();
        for crd in crds["items"].as_array().unwrap() {
            self.apply(crd).unwrap();
        }
        let watch_path = |crd: &Value| {
            let spec = &crd["spec"];
            let stored = spec["versions"].as_array().unwrap().iter().find(|version| version["storage"] == true);
            let parts = [&spec["group"], &stored.unwrap()["name"], &spec["names"]["plural"]];
            format!("/apis/{}?watch=true", parts.map(|part| part.as_str().unwrap()).join("/"))
        };
        let can_watch = async |path: String| {
            let reply = self.0.send(http::Request::get(path).body(Vec::new().into()).unwrap()).await;
            reply.unwrap().status().is_success()
        };
        let crds = self.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
        until("every CRD can be watched", || {
            !block_on(join_all(crds.iter().map(watch_path).map(can_watch))).contains(&false)
        });
    }

    /// Deletes a namespace, and stops its pods now. Left to Kubernetes, they would keep their room for up to 40 s.
    pub fn remove_namespace(&self, name: &str) {
        // This is clean-up, which must not hide why a test failed.
        let delete = |path: String| self.send("DELETE", &path, "application/json", &Value::Null);
        if delete(format!("/api/v1/namespaces/{name}")).is_ok() {
            let _ = delete(format!("/api/v1/namespaces/{name}/pods?gracePeriodSeconds=1"));
        }
    }

    /// Runs a shell line in a pod.
    pub fn exec(&self, namespace: &str, pod: &str, line: &str) -> Outcome {
        let pods = kube::Api::<Pod>::namespaced(self.0.clone(), namespace);
        block_on(async {
            let mut outcome = Outcome { succeeded: false, stdout: String::new(), stderr: String::new() };
            let mut process = match pods.exec(pod, ["sh", "-c", line], &AttachParams::default()).await {
                Ok(process) => process,
                Err(error) => return Outcome { stderr: error.to_string(), ..outcome },
            };
            let mut stdout = process.stdout().unwrap();
            let mut stderr = process.stderr().unwrap();
            let (status, read_stdout, read_stderr) = tokio::join!(
                process.take_status().unwrap(),
                stdout.read_to_string(&mut outcome.stdout),
                stderr.read_to_string(&mut outcome.stderr),
            );
            read_stdout.and(read_stderr).unwrap();
            outcome.succeeded = status.is_some_and(|status| status.status.as_deref() == Some("Success"));
            outcome
        })
    }

    /// Adds a ready Node object with no kubelet. `allocatable` adds to, or overrides, 8 CPUs and 32 GiB.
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

    /// Adds the RuntimeClass without which no NVIDIA GPU is sold.
    pub fn add_nvidia_runtime_class(&self) {
        self.apply(&json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"})).unwrap();
    }

    /// Has the API server itself serve another project's kind, and stores `object` of it, in the namespace `default`.
    pub fn serve_kind(&self, api_version: &str, plural: &str, kind: &str, scope: &str, object: &Value) {
        self.apply(&stand_in_crd(api_version, plural, kind, scope)).unwrap();
        let mut object = object.clone();
        let namespace = if scope == "Cluster" { "" } else { "/namespaces/default" };
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        until("the kind is served", || {
            self.send("POST", &format!("/apis/{api_version}{namespace}/{plural}"), "application/json", &object).is_ok()
        });
    }

    /// A service's pods that are not being deleted.
    pub fn pods(&self, namespace: &str, service: &str) -> Vec<Value> {
        let pods = self.list(&format!(
            "/api/v1/namespaces/{namespace}/pods?labelSelector=akash.network/manifest-service%3D{service}"
        ));
        pods.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    /// Waits until a service has a ready pod, and gives that pod.
    pub fn ready_pod(&self, namespace: &str, service: &str) -> Value {
        eventually(&format!("{service} runs in {namespace}"), || {
            self.pods(namespace, service).into_iter().find(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
        })
    }

    /// The node ports of a service's forwarded ports, in the order of its Service.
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

/// A CRD for another project's kind, whose objects may have any content.
pub fn stand_in_crd(api_version: &str, plural: &str, kind: &str, scope: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let annotations = json!({"api-approved.kubernetes.io": "unapproved, a stand-in"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": annotations},
        "spec": {"group": group, "scope": scope, "names": {"plural": plural, "kind": kind},
                 "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]},
    })
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn uid_of(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap().into()
}

/// An object's URL path, from its API version, kind, namespace and name.
pub fn path_of(object: &Value) -> String {
    let version = object["apiVersion"].as_str().unwrap();
    let kind = object["kind"].as_str().unwrap().to_lowercase();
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
