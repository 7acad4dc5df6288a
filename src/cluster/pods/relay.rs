//! Connects a client to a daemon that runs in the cluster, through a command in its pod.

use futures::{FutureExt, future::BoxFuture};
use kube::api::AttachParams;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::cluster::client::{KubeClient, KubeError, ResourceType};
use crate::{builder::object::Kind, observed::pod::Pod};

/// The label selector of the daemon's own Deployment and pods.
pub(crate) const DAEMON_LABEL: &str = "app.kubernetes.io/name=leasehold";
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
