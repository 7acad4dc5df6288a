//! The benchmarks' own requests to the API server.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use super::RUNTIME;

/// A JSON client of the API server.
#[derive(Clone)]
pub struct Api(pub kube::Client);

impl Api {
    pub fn connect(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        RUNTIME.block_on(async {
            let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            Self(config.try_into().unwrap())
        })
    }

    /// Makes a request that must succeed. A `PATCH` is a merge patch.
    pub async fn send(&self, method: &str, path: &str, body: Value) -> Value {
        self.try_send(method, path, body).await.unwrap()
    }

    /// Creates an object, unless an earlier run on the same cluster has.
    pub async fn create_if_missing(&self, collection: &str, object: Value) {
        match self.try_send("POST", collection, object).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            reply => drop(reply.unwrap()),
        }
    }

    async fn try_send(&self, method: &str, path: &str, body: Value) -> Result<Value, kube::Error> {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
        self.0.request(request.body(body.to_string().into_bytes()).unwrap()).await
    }
}
