//! A real NGINX as a TCP proxy before the gateway, as Akash's standard install has it.

use std::{
    env, fs,
    os::unix::net::UnixStream,
    path::Path,
    process::Command,
    sync::atomic::{AtomicU16, Ordering},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use super::{NODE, gateway::Gateway, own_loopback_address, process::Running, until};

/// A running proxy, which is killed when dropped.
pub struct Nginx {
    /// The gateway as a client with a public address reaches it through the proxy.
    pub public: Gateway,
    /// The same for a client on loopback.
    pub local: Gateway,
    _process: Running,
    _directory: TempDir,
}

impl Nginx {
    /// Proxies both of the gateway's ports. With `sends_header`, it names each client with the PROXY protocol.
    ///
    /// It has the node's public address, so the test must list `Need::Pods`.
    pub fn before(gateway: &Gateway, sends_header: bool) -> Self {
        // NGINX inherits this limit, and the tests hold a thousand connections.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let local = own_loopback_address();
        let prefix = Path::new(&env::var_os("LEASEHOLD_TOOLS").unwrap()).join("conda/nginx");
        let module = prefix.join("lib/nginx/modules/ngx_stream_module.so").display().to_string();
        let ready = directory.path().join("ready.sock").display().to_string();
        let header = if sends_header { "on" } else { "off" };
        let [rest, grpc] = own_ports();
        let servers = [(rest, &gateway.address), (grpc, &gateway.grpc_address)].map(|(port, upstream)| {
            format!("server {{ listen {NODE}:{port}; listen {local}:{port}; proxy_pass {upstream}; proxy_protocol {header}; }}")
        });
        let configuration = format!(
            "load_module {module}; user root; daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }} \
             stream {{ {} server {{ listen unix:{ready}; return ready; }} }}",
            servers.concat()
        );
        let file = directory.path().join("nginx.conf");
        fs::write(&file, configuration).unwrap();
        let mut command = Command::new(prefix.join("sbin/nginx"));
        command.arg("-p").arg(directory.path()).args(["-e", "error.log", "-c"]).arg(file);
        let process = Running(command.spawn().unwrap());
        // It listens in the order of its configuration.
        until("NGINX listens", || UnixStream::connect(&ready).is_ok());
        let at = |host: &str| Gateway {
            address: format!("{host}:{rest}"),
            grpc_address: format!("{host}:{grpc}"),
            preamble: "",
        };
        Self { public: at(NODE), local: at(&local), _process: process, _directory: directory }
    }
}

/// Two ports that no other test has. They are below those that the kernel hands out, and below the node ports.
fn own_ports() -> [u16; 2] {
    static NEXT: AtomicU16 = AtomicU16::new(18_400);
    [(); 2].map(|()| NEXT.fetch_add(1, Ordering::Relaxed))
}
