//! One HTTP request to a pod, through its kubelet. No network policy has to be opened for it, and it can reach nothing else.

use http::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;

use super::client::{KubeClient, KubeError};

impl KubeClient {
    /// `None` if the pod gives no HTTP answer. A redirect is not followed, and the body is not read.
    pub async fn status_of(
        &self,
        namespace: &str,
        pod: &str,
        port: u16,
        path: &str,
    ) -> Result<Option<StatusCode>, KubeError> {
        let mut forward =
            Forward(Api::<Pod>::namespaced(self.kube.clone(), namespace).portforward(pod, &[port]).await?);
        let Some(stream) = forward.0.take_stream(port) else { return Ok(None) };
        let request = Request::get(path).header(header::HOST, format!("localhost:{port}")).body(String::new());
        let (Ok(request), Ok((mut sender, connection))) =
            (request, hyper::client::conn::http1::handshake(TokioIo::new(stream)).await)
        else {
            return Ok(None);
        };
        let mut answer = std::pin::pin!(sender.send_request(request));
        let answer = tokio::select! {
            answer = &mut answer => answer,
            _ = connection => answer.await,
        };
        Ok(answer.ok().map(|answer| answer.status()))
    }
}

/// The forwarder's task would outlive a call that is given up.
struct Forward(kube::api::Portforwarder);

impl Drop for Forward {
    fn drop(&mut self) {
        self.0.abort();
    }
}
