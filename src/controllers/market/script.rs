//! Runs the operator's price script, as the Go provider does.

use std::{os::unix::fs::PermissionsExt, process::Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use super::world::Answer;
use crate::{
    base::diagnostic::quote,
    lease::OrderId,
    manifest::money::Decimal,
    market::price::{self, Offer},
    settings::{layers::variables, market::PriceSettings, value::Show},
};

const MAX_OUTPUT: u64 = 4096;

/// Kills what a script has left running, however it ends.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // It fails if none is left.
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

pub(super) fn check(path: &str) -> Answer<()> {
    let file = std::fs::metadata(path).map_err(|error| format!("cannot read the price script {path}: {error}"))?;
    let runs = file.is_file() && file.permissions().mode() & 0o111 != 0;
    runs.then_some(()).ok_or_else(|| format!("the price script {path} is not executable; run `chmod +x` on it"))
}

/// The rest is read and dropped, so that a chatty script does not block.
async fn start_of(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(mut stream) = stream {
        let _ = (&mut stream).take(MAX_OUTPUT).read_to_end(&mut bytes).await;
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
    String::from_utf8_lossy(&bytes).into()
}

pub(super) async fn quote_for(settings: &PriceSettings, order: &OrderId, offer: &Offer) -> Answer<Decimal> {
    // Absolute, as a bare name would be looked for in PATH.
    let mut command = Command::new(std::path::absolute(&settings.script).map_err(|error| error.to_string())?);
    for name in ["wallet-key-file", "wallet-password-file"].into_iter().flat_map(variables) {
        command.env_remove(name);
    }
    command.env("AKASH_OWNER", order.owner().as_str()).env("AKASH_DENOM", &offer.ceiling.denom);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| format!("the price script does not start: {error}"))?;
    let _group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A script need not read it.
            let _ = stdin.write_all(offer.script_input().as_bytes()).await;
        }
    };
    let run = async { tokio::join!(feed, start_of(stdout), start_of(stderr), child.wait()) };
    match tokio::time::timeout(settings.script_timeout, run).await {
        Ok(((), printed, _, Ok(status))) if status.success() => price::script_output(&printed),
        Ok(((), _, said, Ok(status))) => Err(format!(
            "the price script ended with {status}: {}",
            quote(said.trim().lines().last().unwrap_or_default())
        )),
        Ok((.., Err(error))) => Err(format!("the price script was lost: {error}")),
        Err(_) => Err(format!("the price script gave no answer within {}", settings.script_timeout.show())),
    }
}
