//! Runs commands in pods. One such command connects a client to a daemon that runs in the cluster.

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::Pod as ApiPod;
use kube::api::{Api, AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::client::{KubeClient, KubeError, ResourceType};
use crate::{builder::object::Kind, observed::pod::Pod};

/// The label selector of the daemon's own Deployment and pods.
pub(crate) const DAEMON_LABEL: &str = "app.kubernetes.io/name=leasehold";
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
const RELAY_BUFFER_BYTES: usize = 64 << 10;

/// A stream of bytes in both directions.
pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Why a daemon in the cluster cannot be reached through its pod.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RelayError {
    #[error(transparent)]
    Api(#[from] KubeError),
    #[error("namespace {namespace} has no ready pod labelled {DAEMON_LABEL}; see `kubectl -n {namespace} get pods`")]
    NoReadyPod { namespace: String },
    #[error("the pod gave no streams")]
    NoStreams,
}

impl KubeClient {
    /// Starts a command in a pod.
    pub async fn exec(
        &self,
        namespace: &str,
        pod: &str,
        command: &[&str],
        options: &AttachParams,
    ) -> Result<AttachedProcess, KubeError> {
        let pods = Api::<ApiPod>::namespaced(self.kube.clone(), namespace);
        Ok(pods.exec(pod, command.iter().copied(), options).await?)
    }

    /// Runs a command in a pod, and gives what it prints.
    pub async fn output_of(&self, namespace: &str, pod: &str, command: &[&str]) -> Result<String, KubeError> {
        let mut process = self.exec(namespace, pod, command, &AttachParams::default().stderr(false)).await?;
        let mut output = Vec::new();
        if let Some(stdout) = process.stdout() {
            let read = stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await;
            read.map_err(|error| KubeError::Unreachable(error.to_string()))?;
        }
        Ok(String::from_utf8_lossy(&output).into())
    }

    /// Connects to the socket of a ready replica in `namespace`, by running `leasehold relay` in its pod.
    pub fn relay(self, namespace: String) -> BoxFuture<'static, Result<Box<dyn Duplex>, RelayError>> {
        let connect = async move {
            let pod = self.ready_replica(&namespace).await?;
            let options = AttachParams::default()
                .container("leasehold")
                .stdin(true)
                .stderr(false)
                .max_stdin_buf_size(RELAY_BUFFER_BYTES)
                .max_stdout_buf_size(RELAY_BUFFER_BYTES);
            let mut process = self.exec(&namespace, &pod.name, &["leasehold", "relay"], &options).await?;
            let output = process.stdout().ok_or(RelayError::NoStreams)?;
            let input = process.stdin().ok_or(RelayError::NoStreams)?;
            tokio::spawn(process.join());
            Ok(Box::new(tokio::io::join(output, input)) as Box<dyn Duplex>)
        };
        connect.boxed()
    }

    /// Finds the daemon's newest ready pod, which is the least likely to be stopped next.
    async fn ready_replica(&self, namespace: &str) -> Result<Pod, RelayError> {
        let pods = self.list_all(&ResourceType::from(Kind::Pod).collection(Some(namespace)), DAEMON_LABEL).await?;
        let ready = pods.iter().map(Pod::read).filter(|pod| pod.ready && pod.is_live());
        ready.max_by_key(|pod| pod.created).ok_or_else(|| RelayError::NoReadyPod { namespace: namespace.into() })
    }
}
