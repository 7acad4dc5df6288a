//! One HTTP request to a pod, through its kubelet. No network policy has to be opened for it, and it can
//! reach nothing else.

use std::{pin::pin, time::Instant};

use http::{Request, header};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::Portforwarder};

use crate::{
    cluster::client::{KubeClient, KubeError},
    rollout::measurement::{HttpAnswer, HttpCheck},
};

impl KubeClient {
    /// Sends a GET to a pod, and gives its answer, or `None` if the pod gives no HTTP answer. A redirect is not
    /// followed, and the body is not read.
    pub async fn check_pod(
        &self,
        namespace: &str,
        pod: &str,
        check: &HttpCheck,
    ) -> Result<Option<HttpAnswer>, KubeError> {
        let port = check.port;
        let pods = Api::<Pod>::namespaced(self.kube.clone(), namespace);
        let mut forwarder = AbortOnDrop(pods.portforward(pod, &[port]).await?);
        let Some(stream) = forwarder.0.take_stream(port) else { return Ok(None) };
        let request = Request::get(&check.path).header(header::HOST, format!("localhost:{port}")).body(String::new());
        let Ok(request) = request else { return Ok(None) };
        let Ok((mut sender, connection)) = http1::handshake(TokioIo::new(stream)).await else { return Ok(None) };
        let sent_at = Instant::now();
        let mut answer = pin!(sender.send_request(request));
        let answer = tokio::select! {
            answer = &mut answer => answer,
            _ = connection => answer.await,
        };
        Ok(answer.ok().map(|answer| HttpAnswer { status: answer.status(), took: sent_at.elapsed() }))
    }
}

/// Stops a port forwarder's task, which would outlive a call that is given up.
struct AbortOnDrop(Portforwarder);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
