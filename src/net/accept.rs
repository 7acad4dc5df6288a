//! The accept loop that the daemon's servers share.

use std::{net::IpAddr, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::daemon::Daemon;

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

impl Daemon {
    /// Until shutdown, runs the conversation that `admit` gives for each connection, and closes one that gets none.
    /// Then it waits for them for up to `drain`.
    pub async fn accept_all<Talk: Future<Output = ()> + Send + 'static>(
        &self,
        listener: TcpListener,
        drain: Duration,
        admit: impl Fn(TcpStream, IpAddr) -> Option<Talk>,
    ) {
        let connections = TaskTracker::new();
        while let Some(accepted) = self.shutdown.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, address)) => {
                    let _ = stream.set_nodelay(true);
                    if let Some(talk) = admit(stream, address.ip().to_canonical()) {
                        connections.spawn(talk);
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, address = ?listener.local_addr().ok(), "cannot accept a connection");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
        drop(listener);
        connections.close();
        let _ = timeout(drain, connections.wait()).await;
    }
}
