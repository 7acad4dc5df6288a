//! A command in one of a lease's pods, over a websocket. The first byte of each frame is its kind.

use std::collections::HashMap;

use futures::{SinkExt, StreamExt, sink, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, AttachedProcess, TerminalSize};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::io::ReaderStream;
use tonic::codegen::Bytes;

use super::{Gateway, Refusal, caller::LeaseAccess, streams::Messages, websocket::Opening};
use crate::{
    observed::{lease::Observed, pod::Pod},
    status::summary,
};

const STDOUT: u8 = 100;
const STDERR: u8 = 101;
const RESULT: u8 = 102;
const FAILURE: u8 = 103;
const STDIN: u8 = 104;
const RESIZE: u8 = 105;
const BUFFER: usize = 32 << 10;
const FAILED: &str = "remote command execute error: ";

pub(super) struct Command {
    pub service: String,
    pod_index: usize,
    tty: bool,
    stdin: bool,
    words: Vec<String>,
}

impl Command {
    pub fn read(query: &HashMap<String, String>) -> Result<Self, Refusal> {
        let read = || {
            // An argument may be empty. Only the program may not.
            let words: Vec<String> = (0..).map_while(|index| query.get(&format!("cmd{index}")).cloned()).collect();
            words.first().filter(|program| !program.is_empty())?;
            let [tty, stdin] = ["tty", "stdin"].map(|name| query.get(name).map(|value| value == "1"));
            let service = query.get("service").filter(|name| !name.is_empty())?.clone();
            Some(Self { service, pod_index: query.get("podIndex")?.parse().ok()?, tty: tty?, stdin: stdin?, words })
        };
        read().ok_or_else(|| Refusal::BadRequest("a shell needs service, podIndex, tty, stdin and cmd0".into()))
    }

    /// Pods that were evicted or are stopping have no index. The error is what Go's clients are told.
    fn pod<'a>(&'a self, observed: &'a Observed) -> Result<&'a Pod, String> {
        if !summary::services(observed).iter().any(|(service, _)| service.name == self.service) {
            return Err(Refusal::no_service().to_string());
        }
        let pods: Vec<&Pod> = observed.pods_of(&self.service).filter(|pod| pod.is_live()).collect();
        match pods.get(self.pod_index) {
            _ if pods.is_empty() => Err("no active replicase for service".into()),
            None => Err(format!("{FAILED}pod index out of range: the service has {} pods", pods.len())),
            Some(pod) if !pod.ready => {
                Err(format!("{FAILED}service with that name is not running: its pod is {}", pod.state))
            }
            Some(pod) => Ok(pod),
        }
    }
}

fn frame(kind: u8, content: &[u8]) -> Message {
    Message::binary([&[kind], content].concat())
}

fn not_run(message: &str) -> Message {
    frame(RESULT, json!({"exit_code": 0, "message": message}).to_string().as_bytes())
}

fn result(status: Option<Status>) -> Message {
    let Some(status) = status else { return frame(FAILURE, &[]) };
    let causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
    let code = causes
        .filter(|cause| cause.reason.as_deref() == Some("ExitCode"))
        .find_map(|cause| cause.message.as_ref()?.parse::<i32>().ok());
    let is_missing = status
        .message
        .is_some_and(|text| text.contains("executable file not found") || text.contains("no such file or directory"));
    match code.or((status.status.as_deref() == Some("Success")).then_some(0)) {
        Some(code) => frame(RESULT, json!({"exit_code": code}).to_string().as_bytes()),
        None if is_missing => not_run(&format!("{FAILED}command could not be executed because it does not exist")),
        None => not_run(&format!("{FAILED}command execution failed")),
    }
}

fn frames(kind: u8, output: Option<impl AsyncRead + Send + 'static>) -> Messages {
    let chunks = stream::iter(output).flat_map(|output| ReaderStream::with_capacity(output, BUFFER));
    chunks.filter_map(move |chunk| std::future::ready(chunk.ok().map(|bytes| frame(kind, &bytes)))).boxed()
}

impl Gateway {
    /// The error is the last frame to send.
    async fn start(&self, access: &LeaseAccess, command: &Command) -> Result<AttachedProcess, Message> {
        let observed = self.observe(access).await.map_err(|refusal| not_run(&refusal.to_string()))?;
        let pod = command.pod(&observed).map_err(|cause| not_run(&cause))?;
        let options = AttachParams::default()
            .container(&command.service)
            .stdin(command.stdin)
            .tty(command.tty)
            .stderr(!command.tty);
        let options = options.max_stdin_buf_size(BUFFER).max_stdout_buf_size(BUFFER).max_stderr_buf_size(BUFFER);
        let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
        self.kube.exec(&access.namespace, &pod.name, &words, &options).await.map_err(|error| {
            // Its message may quote the command.
            tracing::warn!(lease = access.namespace, code = error.code(), "cannot start a tenant's shell");
            frame(FAILURE, &[])
        })
    }

    pub(super) async fn shell(&self, opening: Opening, access: &LeaseAccess, command: &Command) {
        let dismissed = self.until_revoked(&access.caller);
        let mut process = match self.start(access, command).await {
            Ok(process) => process,
            Err(last) => return Box::pin(opening.converse(stream::iter([last]), sink::drain(), dismissed)).await,
        };
        let output = stream::select(frames(STDOUT, process.stdout()), frames(STDERR, process.stderr()));
        let end = stream::iter(process.take_status()).then(async |status| result(status.await));
        let input =
            sink::unfold((process.stdin(), process.terminal_size()), async |(mut stdin, mut sizes), frame: Bytes| {
                // The command may have ended, and then its result is on its way.
                match (frame.split_first(), &mut stdin, &mut sizes) {
                    (Some((&STDIN, bytes)), Some(stdin), _) => drop(stdin.write_all(bytes).await),
                    (Some((&RESIZE, &[w0, w1, h0, h1])), _, Some(sizes)) => {
                        drop(
                            sizes
                                .send(TerminalSize {
                                    width: u16::from_be_bytes([w0, w1]),
                                    height: u16::from_be_bytes([h0, h1]),
                                })
                                .await,
                        );
                    }
                    _ => {}
                }
                Ok::<_, ()>((stdin, sizes))
            });
        Box::pin(opening.converse(output.chain(end), input, dismissed)).await;
        process.abort();
    }
}
