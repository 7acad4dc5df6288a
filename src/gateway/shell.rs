//! Runs a command in one of a lease's pods, over a websocket. The first byte of each frame is its kind.

use std::{collections::HashMap, convert::Infallible, future::ready};

use axum::body::Bytes;
use futures::{SinkExt, StreamExt, channel::mpsc::Sender, sink, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachedProcess, TerminalSize};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::io::ReaderStream;

use super::{
    access::LeaseAccess,
    error::{GatewayError, NotFound},
    state::Gateway,
    streams::Messages,
    websocket::PendingWebsocket,
};
use crate::{
    cluster::pods::exec::{self, BUFFER_BYTES, ExecEnd},
    manifest::service::ServiceName,
    status::replicas::{self, NoReplica},
};

const STDOUT: u8 = 100;
const STDERR: u8 = 101;
/// The last frame, with the exit code or with the reason why the command did not run.
const RESULT: u8 = 102;
/// The last frame after a fault of the provider's. It has no content.
const FAILURE: u8 = 103;
const STDIN: u8 = 104;
/// The terminal's width and then its height, each in two bytes, big-endian.
const RESIZE: u8 = 105;

/// Why a command did not run. The texts are those that Go's clients are told, misspelling included.
#[derive(Debug, thiserror::Error)]
enum ShellError {
    #[error(transparent)]
    Lease(#[from] GatewayError),
    #[error("no active replicase for service")]
    NoPods,
    #[error("remote command execute error: pod index out of range: the service has {pods} pods")]
    PodIndexOutOfRange { pods: usize },
    #[error("remote command execute error: service with that name is not running: its pod is {state}")]
    PodNotReady { state: String },
    #[error("remote command execute error: command could not be executed because it does not exist")]
    NoSuchProgram,
    #[error("remote command execute error: command execution failed")]
    Failed,
}

impl From<NoReplica> for ShellError {
    fn from(cause: NoReplica) -> Self {
        match cause {
            NoReplica::NoSuchService => GatewayError::from(NotFound::Service).into(),
            NoReplica::NoPods => Self::NoPods,
            NoReplica::IndexOutOfRange { pods } => Self::PodIndexOutOfRange { pods },
            NoReplica::NotReady { state } => Self::PodNotReady { state },
        }
    }
}

impl ShellError {
    /// The frame that tells the client. A result with a message means that the command did not run, whatever its code.
    fn into_frame(self) -> Message {
        frame(RESULT, json!({"exit_code": 0, "message": self.to_string()}).to_string().as_bytes())
    }
}

/// The command that a tenant wants to run, and where.
pub(super) struct ShellCommand {
    pub service: ServiceName,
    pod_index: usize,
    tty: bool,
    stdin: bool,
    /// The program and its arguments.
    words: Vec<String>,
}

impl ShellCommand {
    /// Reads a command from a request's query. Returns `None` if a parameter is missing or malformed.
    pub fn read(query: &HashMap<String, String>) -> Option<Self> {
        let words: Vec<String> = (0..).map_while(|index| query.get(&format!("cmd{index}")).cloned()).collect();
        let service = query.get("service")?;
        // An argument may be empty. Only the program may not.
        if words.first()?.is_empty() || service.is_empty() {
            return None;
        }
        Some(Self {
            service: ServiceName::new(service),
            pod_index: query.get("podIndex")?.parse().ok()?,
            tty: query.get("tty")? == "1",
            stdin: query.get("stdin")? == "1",
            words,
        })
    }
}

impl Gateway {
    /// Runs `command`, and connects it to `websocket` until either ends.
    pub(super) async fn run_shell(&self, websocket: PendingWebsocket, access: &LeaseAccess, command: &ShellCommand) {
        let revoked = self.until_revoked(&access.caller);
        let mut process = match self.start_process(access, command).await {
            Ok(process) => process,
            Err(last_frame) => {
                Box::pin(websocket.run(stream::iter([last_frame]), sink::drain(), revoked)).await;
                return;
            }
        };
        let output = stream::select(output_frames(STDOUT, process.stdout()), output_frames(STDERR, process.stderr()));
        let result = stream::iter(process.take_status()).then(async |status| result_frame(status.await));
        let input = ProcessInput { stdin: process.stdin(), terminal_size: process.terminal_size() };
        let input = sink::unfold(input, ProcessInput::deliver);
        Box::pin(websocket.run(output.chain(result), input, revoked)).await;
        process.abort();
    }

    /// Starts `command` in its pod. The error is the last frame to send.
    async fn start_process(&self, access: &LeaseAccess, command: &ShellCommand) -> Result<AttachedProcess, Message> {
        let observed = self.observe(access).await.map_err(|error| ShellError::from(error).into_frame())?;
        let pod = replicas::at_index(&observed, &command.service, command.pod_index)
            .map_err(|cause| ShellError::from(cause).into_frame())?;
        let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
        let options = exec::options(&command.service, command.stdin, command.tty);
        self.kube.exec(&access.namespace, &pod.name, &words, &options).await.map_err(|error| {
            // Only the code is logged, as the message may quote the command.
            tracing::warn!(lease = access.namespace.as_str(), code = error.code(), "cannot start a tenant's shell");
            frame(FAILURE, &[])
        })
    }
}

/// Where a client's frames go. Each part is there only if the command has asked for it.
struct ProcessInput<W> {
    stdin: Option<W>,
    terminal_size: Option<Sender<TerminalSize>>,
}

impl<W: AsyncWrite + Unpin> ProcessInput<W> {
    /// Passes on one frame. A failure is ignored: the command may have ended, and then its result is on its way.
    async fn deliver(mut self, frame: Bytes) -> Result<Self, Infallible> {
        match frame.split_first() {
            Some((&STDIN, bytes)) => {
                if let Some(stdin) = &mut self.stdin {
                    let _ = stdin.write_all(bytes).await;
                }
            }
            Some((&RESIZE, &[width_high, width_low, height_high, height_low])) => {
                if let Some(terminal_size) = &mut self.terminal_size {
                    let width = u16::from_be_bytes([width_high, width_low]);
                    let height = u16::from_be_bytes([height_high, height_low]);
                    let _ = terminal_size.send(TerminalSize { width, height }).await;
                }
            }
            _ => {}
        }
        Ok(self)
    }
}

fn frame(kind: u8, content: &[u8]) -> Message {
    Message::binary([&[kind], content].concat())
}

/// Turns a process's output into frames of one kind.
fn output_frames(kind: u8, output: Option<impl AsyncRead + Send + 'static>) -> Messages {
    let Some(output) = output else { return stream::empty().boxed() };
    let chunks = ReaderStream::with_capacity(output, BUFFER_BYTES);
    chunks.filter_map(move |chunk| ready(chunk.ok().map(|bytes| frame(kind, &bytes)))).boxed()
}

/// The last frame, for a process that the API server says has ended with `status`.
fn result_frame(status: Option<Status>) -> Message {
    match status.map(ExecEnd::of) {
        None => frame(FAILURE, &[]),
        Some(ExecEnd::Exited(code)) => frame(RESULT, json!({"exit_code": code}).to_string().as_bytes()),
        Some(ExecEnd::NoSuchProgram) => ShellError::NoSuchProgram.into_frame(),
        Some(ExecEnd::Failed) => ShellError::Failed.into_frame(),
    }
}
