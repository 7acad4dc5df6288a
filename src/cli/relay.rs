//! The hidden `leasehold relay`: the far end of `--server kube:NAMESPACE`, which a client runs in the daemon's pod.

use std::path::PathBuf;

use tokio::{io, net::UnixStream};

use super::common::error::CliError;
use crate::client::dial::default_socket_path;

/// Nothing answers on the daemon's socket.
#[derive(Debug, thiserror::Error)]
#[error("no daemon answers on {} in this pod: {source}; see the pod's log", .path.display())]
struct NoDaemonInPod {
    path: PathBuf,
    source: io::Error,
}

/// Joins stdin and stdout to the default socket, until either direction ends.
pub(super) async fn run() -> Result<(), CliError> {
    let path = default_socket_path();
    let connected = UnixStream::connect(&path).await;
    let stream = connected.map_err(|source| CliError::command(NoDaemonInPod { path, source }))?;
    let (mut from_daemon, mut to_daemon) = stream.into_split();
    let mut stdin = io::stdin();
    let mut stdout = io::stdout();
    tokio::select! {
        sent = io::copy(&mut stdin, &mut to_daemon) => sent?,
        received = io::copy(&mut from_daemon, &mut stdout) => received?,
    };
    Ok(())
}
