//! `leasehold exec`: runs a command in one of a lease's pods.

use std::io::{self, IsTerminal, Write};

use clap::Args;
use futures::{Stream, StreamExt, stream};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::io::ReaderStream;

use crate::{
    cli::common::{
        args::{LeaseArg, ReasonArg},
        connection::ConnectionArgs,
        error::CliError,
    },
    client::proto::wire::{ExecInput, ExecStart, TerminalSize},
};

/// The stream of a command's output ended before its exit code.
#[derive(Debug, thiserror::Error)]
#[error("the daemon did not say how the command ended")]
struct NoExitCode;

// The arguments of `exec`.
#[derive(Args)]
pub(crate) struct ExecArgs {
    #[command(flatten)]
    target: LeaseArg,
    /// The service, if there are several
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Which of its pods, counted from 0 by name
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    index: u32,
    /// Pass stdin on
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal, if stdin is one
    #[arg(short, long)]
    tty: bool,
    #[command(flatten)]
    why: ReasonArg,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(super) async fn run(args: ExecArgs) -> Result<(), CliError> {
    let ExecArgs { target, service, index, stdin, tty, why, command, connection } = args;
    let tty = tty && io::stdin().is_terminal();
    let service = service.unwrap_or_default();
    let start = ExecStart { lease: target.lease, service, pod_index: index, command, stdin, tty, reason: why.reason };
    let first = ExecInput { start: Some(start), ..ExecInput::default() };
    let typed = if stdin { typed_input().boxed() } else { stream::empty().boxed() };
    let sizes = if tty { terminal_sizes()?.boxed() } else { stream::empty().boxed() };
    let input = stream::iter([first]).chain(stream::select(typed, sizes));

    let mut output = connection.connect().await?.operator().exec(input).await?.into_inner();
    let _raw_mode = if tty && stdin { Some(RawMode::enter()?) } else { None };
    while let Some(message) = output.message().await? {
        io::stdout().write_all(&message.stdout).and_then(|()| io::stdout().flush())?;
        io::stderr().write_all(&message.stderr)?;
        match message.exit_code {
            None => {}
            Some(0) => return Ok(()),
            Some(code) => return Err(CliError::Exit(code.try_into().unwrap_or(u8::MAX))),
        }
    }
    Err(CliError::command(NoExitCode))
}

/// What comes on stdin, until its end.
fn typed_input() -> impl Stream<Item = ExecInput> {
    let chunks = ReaderStream::new(tokio::io::stdin());
    chunks.filter_map(async |chunk| Some(ExecInput { stdin: chunk.ok()?.into(), ..ExecInput::default() }))
}

/// The terminal's size: as it is now, and whenever it changes.
fn terminal_sizes() -> io::Result<impl Stream<Item = ExecInput>> {
    let resizes = stream::unfold(signal(SignalKind::window_change())?, async |mut resizes| {
        Some((resizes.recv().await?, resizes))
    });
    Ok(stream::iter([()]).chain(resizes).map(|()| {
        let size = terminal_size::terminal_size();
        let resize = size.map(|(width, height)| TerminalSize { width: width.0.into(), height: height.0.into() });
        ExecInput { resize, ..ExecInput::default() }
    }))
}

/// Passes each key on as it is typed, until this is dropped. It holds the terminal's earlier mode.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let earlier = termios::tcgetattr(io::stdin())?;
        let mut raw = earlier.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(earlier))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
