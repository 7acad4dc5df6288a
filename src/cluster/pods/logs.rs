//! A container's output, line by line.

use futures::{AsyncBufReadExt, AsyncReadExt, Stream, stream};
use kube::{api::LogParams, core::Request};

use crate::cluster::{client::KubeError, handle::Cluster};
use crate::lease::LeaseNamespace;

/// The longest line that is read at once. A longer one comes in pieces, so that no container can make us hold more.
const MAX_LINE_BYTES: u64 = 16 << 10;

/// Which of a container's output to read.
#[derive(Clone, Copy, Default)]
pub(crate) struct LogOptions {
    pub follow: bool,
    /// Whether to read the container's run before this one.
    pub previous: bool,
    /// How many lines from the end to start at.
    pub tail: Option<u32>,
}

impl Cluster {
    /// Streams the output of a pod's container, without the line endings.
    pub async fn logs(
        &self,
        namespace: &LeaseNamespace,
        pod: &str,
        container: &str,
        options: LogOptions,
    ) -> Result<impl Stream<Item = Result<String, KubeError>> + use<>, KubeError> {
        let parameters = LogParams {
            container: Some(container.into()),
            follow: options.follow,
            previous: options.previous,
            tail_lines: options.tail.map(Into::into),
            ..LogParams::default()
        };
        let request = Request::new(format!("/api/v1/namespaces/{namespace}/pods")).logs(pod, &parameters);
        let reader = self.client.kube.request_stream(request.map_err(kube::Error::BuildRequest)?).await?;
        Ok(stream::try_unfold(Box::pin(reader), async |mut reader| {
            let mut line = Vec::new();
            let read = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await;
            let length = read.map_err(|error| KubeError::Unreachable(error.to_string()))?;
            if length == 0 {
                return Ok(None);
            }
            let text = String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']).to_owned();
            Ok(Some((text, reader)))
        }))
    }
}
