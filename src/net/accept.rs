//! The accept loop that the daemon's servers share.

use std::{net::IpAddr, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Accepts connections until `shutdown`, and then waits for those that are open for up to `drain`.
///
/// `admit` is given each connection with its source address. It returns the future that serves it, or `None` to close
/// it.
pub(crate) async fn accept_all<Serving: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    shutdown: &CancellationToken,
    drain: Duration,
    admit: impl Fn(TcpStream, IpAddr) -> Option<Serving>,
) {
    let connections = TaskTracker::new();
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, address)) => {
                let _ = stream.set_nodelay(true);
                if let Some(serving) = admit(stream, address.ip().to_canonical()) {
                    connections.spawn(serving);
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
