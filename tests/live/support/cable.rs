//! A TCP relay that a test can cut, to take a server from one client and leave it to all others.

use std::net::SocketAddr;

use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::AbortHandle,
};

use super::cluster::RUNTIME;

/// A TCP relay on loopback. It drops every connection while it is cut.
pub struct Cable {
    /// Where clients connect.
    pub address: SocketAddr,
    route: watch::Sender<Route>,
    server: AbortHandle,
}

/// Where the cable leads, and whether it carries anything.
struct Route {
    target: String,
    is_cut: bool,
}

impl Cable {
    /// Starts a cable to `target`, which is a host and a port.
    pub fn to(target: String) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let (route, routes) = watch::channel(Route { target, is_cut: false });
        let server = RUNTIME.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let mut routes = routes.clone();
                let target = routes.borrow().target.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = routes.wait_for(|route| route.is_cut) => {}
                        _ = carry(near, &target) => {}
                    }
                });
            }
        });
        Self { address, route, server: server.abort_handle() }
    }

    /// Starts a cable to the API server of `kubeconfig`, and changes `kubeconfig` to use it.
    pub fn to_api_server(kubeconfig: &mut Value) -> Self {
        let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
        let cable = Self::to(server.as_str().unwrap().trim_start_matches("https://").into());
        *server = format!("https://{}", cable.address).into();
        cable
    }

    /// Drops the open connections, and each new one until [`Self::mend`].
    pub fn cut(&self) {
        self.route.send_modify(|route| route.is_cut = true);
    }

    /// Lets new connections through again.
    pub fn mend(&self) {
        self.route.send_modify(|route| route.is_cut = false);
    }

    /// Leads new connections to another address, as when the server has restarted on a new port.
    pub fn move_to(&self, target: String) {
        self.route.send_modify(|route| route.target = target);
    }
}

/// Copies bytes both ways between a client and `target`, until the connection ends.
async fn carry(mut near: TcpStream, target: &str) -> std::io::Result<()> {
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut near, &mut far).await.map(drop)
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.server.abort();
    }
}
