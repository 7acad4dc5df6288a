//! Runs commands in pods.

use k8s_openapi::{api::core::v1::Pod as ApiPod, apimachinery::pkg::apis::meta::v1::Status};
use kube::api::{Api, AttachParams, AttachedProcess};
use tokio::io::AsyncReadExt;

use crate::cluster::client::{KubeClient, KubeError};

/// The size of the buffer of each of a command's streams.
pub(crate) const BUFFER_BYTES: usize = 32 << 10;
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// The options of a command in `container` whose streams are passed on to a client.
pub(crate) fn options(container: &str, has_stdin: bool, has_tty: bool) -> AttachParams {
    AttachParams::default()
        .container(container)
        .stdin(has_stdin)
        .tty(has_tty)
        .stderr(!has_tty)
        .max_stdin_buf_size(BUFFER_BYTES)
        .max_stdout_buf_size(BUFFER_BYTES)
        .max_stderr_buf_size(BUFFER_BYTES)
}

/// How a command has ended.
#[derive(Clone, Copy)]
pub(crate) enum ExecEnd {
    Exited(i32),
    NoSuchProgram,
    /// It did not run, for another cause.
    Failed,
}

impl ExecEnd {
    /// Reads the `status` that the API server sends last.
    pub fn of(status: Status) -> Self {
        let causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
        let reported = causes
            .filter(|cause| cause.reason.as_deref() == Some("ExitCode"))
            .find_map(|cause| cause.message.as_ref()?.parse().ok());
        // The container runtime says that a program is missing only in its message.
        let message = status.message.unwrap_or_default();
        match reported {
            Some(code) => Self::Exited(code),
            None if status.status.as_deref() == Some("Success") => Self::Exited(0),
            None if message.contains("executable file not found") || message.contains("no such file or directory") => {
                Self::NoSuchProgram
            }
            None => Self::Failed,
        }
    }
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
}
