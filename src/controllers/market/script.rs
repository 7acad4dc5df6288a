//! Runs the operator's price script, as the Go provider does.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, copy, sink},
    process::{Child, ChildStdin, Command},
    time::timeout,
};

use crate::{
    base::diagnostic::quote,
    lease::OrderId,
    manifest::money::Decimal,
    market::price::{self, Offer, PriceError},
    settings::{layers::variables, market::PriceSettings, value::ShowValue},
};

/// How much of each of the script's outputs is kept.
const MAX_OUTPUT_BYTES: u64 = 4096;

/// Why the price script gives no price.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ScriptError {
    #[error("cannot read the price script {path}: {source}")]
    Unreadable { path: String, source: io::Error },
    #[error("the price script {path} is not executable; run `chmod +x` on it")]
    NotExecutable { path: String },
    /// Its path cannot be made absolute.
    #[error(transparent)]
    NoAbsolutePath(io::Error),
    #[error("the price script does not start: {0}")]
    NotStarted(#[source] io::Error),
    /// It has ended with an error. `last_line` is the last that it wrote to stderr.
    #[error("the price script ended with {status}: {}", quote(.last_line))]
    Failed { status: ExitStatus, last_line: String },
    #[error("the price script was lost: {0}")]
    Lost(#[source] io::Error),
    #[error("the price script gave no answer within {}", .limit.show())]
    TimedOut { limit: Duration },
    #[error(transparent)]
    BadOutput(#[from] PriceError),
}

/// A script's process group. Dropping it kills what the script has left running, however it ends.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            // It fails if none is left.
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Checks that `path` is an executable file.
pub(super) fn check(path: &str) -> Result<(), ScriptError> {
    let file = fs::metadata(path).map_err(|source| ScriptError::Unreadable { path: path.into(), source })?;
    if !file.is_file() || file.permissions().mode() & 0o111 == 0 {
        return Err(ScriptError::NotExecutable { path: path.into() });
    }
    Ok(())
}

/// Runs the script for one order, and gives the amount that it prints.
pub(super) async fn run(settings: &PriceSettings, order: &OrderId, offer: &Offer) -> Result<Decimal, ScriptError> {
    let mut child = spawn(&settings.script, order, offer)?;
    let _group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let stdin = write_input(child.stdin.take(), offer);
    let stdout = read_output(child.stdout.take());
    let stderr = read_output(child.stderr.take());
    let finished = async { tokio::join!(stdin, stdout, stderr, child.wait()) };

    let limit = settings.script_timeout;
    let ((), stdout, stderr, status) = timeout(limit, finished).await.map_err(|_| ScriptError::TimedOut { limit })?;
    let status = status.map_err(ScriptError::Lost)?;
    if !status.success() {
        let last_line = stderr.trim().lines().last().unwrap_or_default().into();
        return Err(ScriptError::Failed { status, last_line });
    }
    Ok(price::script_output(&stdout)?)
}

/// Starts the script in a process group of its own, without the variables that lead to the provider's key.
fn spawn(script: &str, order: &OrderId, offer: &Offer) -> Result<Child, ScriptError> {
    // A bare name would be looked for in PATH.
    let mut command = Command::new(path::absolute(script).map_err(ScriptError::NoAbsolutePath)?);
    for name in ["wallet-key-file", "wallet-password-file"].into_iter().flat_map(variables) {
        command.env_remove(name);
    }
    command.env("AKASH_OWNER", order.owner().as_str()).env("AKASH_DENOM", &offer.ceiling.denom);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
    command.spawn().map_err(ScriptError::NotStarted)
}

/// Writes the offer to the script, and closes its input.
async fn write_input(stdin: Option<ChildStdin>, offer: &Offer) {
    if let Some(mut stdin) = stdin {
        // A script need not read it.
        let _ = stdin.write_all(offer.script_input().as_bytes()).await;
    }
}

/// Reads the start of an output. The rest is read and dropped, so that a chatty script does not block.
async fn read_output(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(mut stream) = stream {
        let _ = (&mut stream).take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
        let _ = copy(&mut stream, &mut sink()).await;
    }
    String::from_utf8_lossy(&bytes).into()
}
