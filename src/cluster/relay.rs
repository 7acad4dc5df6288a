//! Commands in pods, and by one of them the way to a daemon that runs in the cluster.

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::Pod as ApiPod;
use kube::api::{Api, AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::client::{KubeClient, KubeError, ResourceType};
use crate::{builder::object::Kind, observed::pod::Pod};

/// On the daemon's own Deployment and pods.
pub(crate) const DAEMON_LABEL: &str = "app.kubernetes.io/name=leasehold";
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
const BUFFER: usize = 64 << 10;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl KubeClient {
    pub async fn exec(
        &self,
        namespace: &str,
        pod: &str,
        command: &[&str],
        options: &AttachParams,
    ) -> Result<AttachedProcess, KubeError> {
        Ok(Api::<ApiPod>::namespaced(self.kube.clone(), namespace).exec(pod, command.iter().copied(), options).await?)
    }

    /// What a command prints.
    pub async fn output_of(&self, namespace: &str, pod: &str, command: &[&str]) -> Result<String, KubeError> {
        let (mut process, mut output) =
            (self.exec(namespace, pod, command, &AttachParams::default().stderr(false)).await?, Vec::new());
        if let Some(stdout) = process.stdout() {
            stdout
                .take(MAX_OUTPUT_BYTES)
                .read_to_end(&mut output)
                .await
                .map_err(|error| KubeError::Unreachable(error.to_string()))?;
        }
        Ok(String::from_utf8_lossy(&output).into())
    }

    /// A connection to the socket of a ready replica in `namespace`. The error says what stands in the way.
    pub fn relay(self, namespace: String) -> BoxFuture<'static, Result<Box<dyn Duplex>, String>> {
        let connect = async move {
            let pods = self
                .list_all(&ResourceType::from(Kind::Pod).of(Some(&namespace)), DAEMON_LABEL)
                .await
                .map_err(|error| error.to_string())?;
            // The newest is the least likely to be stopped next.
            let ready =
                pods.iter().map(Pod::read).filter(|pod| pod.ready && pod.is_live()).max_by_key(|pod| pod.created);
            let pod = ready.ok_or_else(|| format!("namespace {namespace} has no ready pod labelled {DAEMON_LABEL}; see `kubectl -n {namespace} get pods`"))?;
            let options = AttachParams::default().container("leasehold").stdin(true).stderr(false);
            let options = options.max_stdin_buf_size(BUFFER).max_stdout_buf_size(BUFFER);
            let mut process = self
                .exec(&namespace, &pod.name, &["leasehold", "relay"], &options)
                .await
                .map_err(|error| error.to_string())?;
            let (output, input) = process.stdout().zip(process.stdin()).ok_or("the pod gave no streams")?;
            tokio::spawn(process.join());
            Ok(Box::new(tokio::io::join(output, input)) as Box<dyn Duplex>)
        };
        connect.boxed()
    }
}
