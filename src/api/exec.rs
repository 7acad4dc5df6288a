//! Runs a command in one of a lease's pods, and passes its streams on.

use futures::{SinkExt, Stream, StreamExt, channel::mpsc::Sender, stream};
use kube::api::TerminalSize;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::{io::ReaderStream, task::AbortOnDropHandle};
use tonic::{Code, Status, Streaming};

use super::{refusal::refusal, reply::ReplyStream};
use crate::{
    base::{diagnostic::quote, json::non_empty, rejection::Rejection},
    client::proto::wire,
    cluster::{
        client::KubeClient,
        pods::exec::{self, BUFFER_BYTES, ExecEnd},
    },
    lease::LeaseNamespace,
    manifest::service::ServiceName,
    observed::lease::Observed,
    status::{
        replicas::{self, NoReplica},
        summary,
    },
};

/// A command whose pod has been found.
pub(super) struct Execution {
    start: wire::ExecStart,
    service: ServiceName,
    pub pod: String,
}

impl Execution {
    pub fn new(start: wire::ExecStart, observed: &Observed) -> Result<Self, Status> {
        if start.command.first().is_none_or(String::is_empty) {
            return Err(
                Rejection::Invalid("there is no command to run; give a program and its arguments".into()).into()
            );
        }
        let services = summary::services(observed);
        let known = services.iter().map(|(service, _)| service.name.as_str()).collect::<Vec<_>>().join(", ");
        let service = match (non_empty(&start.service), services.as_slice()) {
            (Some(name), _) => ServiceName::new(name),
            (None, [(only, _)]) => only.name.clone(),
            (None, []) => return Err(not_ready("the lease runs no service")),
            (None, _) => return Err(Rejection::Invalid(format!("choose a service with --service: {known}")).into()),
        };
        let pod = replicas::at_index(observed, &service, start.pod_index as usize).map_err(|cause| match cause {
            NoReplica::NoSuchService => {
                let message = format!("the lease has no service {}; it has {known}", quote(&service));
                refusal(Code::NotFound, "NO_SUCH_SERVICE", &message)
            }
            NoReplica::IndexOutOfRange { pods } => {
                let message = format!("the pods of {service} have the indexes 0 to {}", pods - 1);
                refusal(Code::InvalidArgument, "POD_INDEX_OUT_OF_RANGE", &message)
            }
            NoReplica::NoPods => not_ready(&format!("service {service} has no pod")),
            NoReplica::NotReady { state } => not_ready(&format!("that pod of {service} is not ready ({state})")),
        })?;
        Ok(Self { pod: pod.name.clone(), service, start })
    }

    /// Starts the command, feeds it `input`, and gives its output. Dropping that ends the connection to the pod.
    pub async fn run(
        self,
        kube: &KubeClient,
        namespace: &LeaseNamespace,
        input: Streaming<wire::ExecInput>,
    ) -> Result<ReplyStream<wire::ExecOutput>, Status> {
        let words: Vec<&str> = self.start.command.iter().map(String::as_str).collect();
        let options = exec::options(&self.service, self.start.stdin, self.start.tty);
        let mut process = kube.exec(namespace, &self.pod, &words, &options).await.map_err(|error| {
            // Only the code is given, as the message may quote the command.
            let code = error.code().map(|code| format!(" ({code})")).unwrap_or_default();
            Rejection::Unavailable(format!("the API server did not start the command{code}; try again"))
        })?;

        let stdout = chunks(process.stdout()).map(|stdout| wire::ExecOutput { stdout, ..wire::ExecOutput::default() });
        let stderr = chunks(process.stderr()).map(|stderr| wire::ExecOutput { stderr, ..wire::ExecOutput::default() });
        let feeder = AbortOnDropHandle::new(tokio::spawn(feed(input, process.stdin(), process.terminal_size())));
        let status = process.take_status();
        let end = stream::iter(status).then(|status| status).map(move |status| {
            // Each aborts its task when it is dropped, so both must live as long as the stream.
            let _ = (&process, &feeder);
            last_reply(status.map(ExecEnd::of))
        });
        Ok(stream::select(stdout, stderr).map(Ok).chain(end).boxed())
    }
}

fn not_ready(cause: &str) -> Status {
    refusal(Code::FailedPrecondition, "POD_NOT_READY", &format!("{cause}; `leasehold status` says why"))
}

fn chunks<R: AsyncRead + Send>(output: Option<R>) -> impl Stream<Item = Vec<u8>> + Send {
    let all = stream::iter(output).flat_map(|output| ReaderStream::with_capacity(output, BUFFER_BYTES));
    all.filter_map(async |chunk| chunk.ok().map(Vec::from))
}

/// Passes `input` on until it ends, which closes the command's stdin. A failure is ignored: the command may have ended,
/// and then its result is on its way.
async fn feed(
    mut input: Streaming<wire::ExecInput>,
    mut stdin: Option<impl AsyncWrite + Unpin>,
    mut terminal: Option<Sender<TerminalSize>>,
) {
    while let Ok(Some(message)) = input.message().await {
        if let Some((terminal, size)) = terminal.as_mut().zip(message.resize) {
            let cells = |count: u32| count.try_into().unwrap_or(u16::MAX);
            let _ = terminal.send(TerminalSize { width: cells(size.width), height: cells(size.height) }).await;
        }
        if let Some(stdin) = &mut stdin {
            let _ = stdin.write_all(&message.stdin).await;
        }
    }
    // Dropping the writer would leave it open.
    if let Some(mut stdin) = stdin {
        let _ = stdin.shutdown().await;
    }
}

fn last_reply(end: Option<ExecEnd>) -> Result<wire::ExecOutput, Status> {
    match end {
        Some(ExecEnd::Exited(code)) => Ok(wire::ExecOutput { exit_code: Some(code), ..wire::ExecOutput::default() }),
        Some(ExecEnd::NoSuchProgram) => {
            Err(refusal(Code::NotFound, "NO_SUCH_PROGRAM", "the pod's image has no such program; give its whole path"))
        }
        Some(ExecEnd::Failed) => {
            let message = "the container runtime could not run the command; check that the program is executable";
            Err(refusal(Code::FailedPrecondition, "EXEC_FAILED", message))
        }
        None => Err(Rejection::Unavailable("the connection to the pod broke before the command's end".into()).into()),
    }
}
