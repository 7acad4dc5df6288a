//! HTTP requests from the host that plays the internet.
//!
//! That host is another network namespace. Starting a program there for each request would cost more CPU than the
//! cluster spends on it, so one copy of the test binary stays there and relays requests from a Unix socket.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    process::{Child, Stdio},
    sync::LazyLock,
    thread,
    time::Duration,
};

use super::{MAX_WAIT, NODE, cluster, process::cluster_script, unique, until};

/// The variable that makes the test binary a relay, and says where it listens.
pub const RELAY_SOCKET: &str = "LEASEHOLD_RELAY_SOCKET";
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const REPLY_DEADLINE: Duration = Duration::from_secs(10);

/// The relay's socket and process. It starts at the first request.
static RELAY: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let socket = cluster::directory().join(format!("relay-{}.sock", unique()));
    let mut command = cluster_script();
    command.arg("outside").arg(std::env::current_exe().unwrap()).env(RELAY_SOCKET, &socket);
    let process = command.stdin(Stdio::piped()).spawn().unwrap();
    until("the relay listens", || UnixStream::connect(&socket).is_ok());
    (socket, process)
});

/// A reply with the status 200.
pub struct Page {
    pub head: String,
    pub body: String,
}

/// Gets `/` from `address`. Each of `headers` is such as `Host: a.test`. The error says what came instead of a page.
pub fn fetch(address: &str, headers: &[&str]) -> Result<Page, String> {
    let mut relay = UnixStream::connect(&RELAY.0).unwrap();
    relay.set_read_timeout(Some(*MAX_WAIT)).unwrap();
    write!(relay, "{address}\nGET / HTTP/1.0\r\n{}\r\n\r\n", headers.join("\r\n")).unwrap();
    relay.shutdown(Shutdown::Write).unwrap();
    let reply = io::read_to_string(relay).unwrap();
    match reply.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => {
            Ok(Page { head: head.into(), body: body.trim().into() })
        }
        _ => Err(reply.lines().next().unwrap_or("the connection closed with no reply").into()),
    }
}

/// Gets `host`'s page from a port of the node's public address.
pub fn fetch_from_node(host: &str, port: u64, headers: &[&str]) -> Result<Page, String> {
    let host = format!("Host: {host}");
    fetch(&format!("{NODE}:{port}"), &[&[host.as_str()], headers].concat())
}

/// The text of `host`'s page on a port of the node, or `None` if the request fails.
pub fn page(host: &str, port: u64) -> Option<String> {
    fetch_from_node(host, port, &[]).ok().map(|page| page.body)
}

/// Runs the relay, on the outside host. It ends when the tests do, as that closes its input.
pub fn relay(socket: &Path) {
    let listener = UnixListener::bind(socket).unwrap();
    thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            thread::spawn(move || {
                let reply = forward(&mut caller).unwrap_or_else(|error| error.to_string().into_bytes());
                // A caller that has gone wants no reply.
                let _ = caller.write_all(&reply);
            });
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
}

/// Reads a line with an address and then a request, and gives the reply from that address.
fn forward(caller: &mut UnixStream) -> io::Result<Vec<u8>> {
    let message = io::read_to_string(caller)?;
    let (address, request) = message.split_once('\n').ok_or(io::ErrorKind::InvalidInput)?;
    let address: SocketAddr = address.parse().map_err(io::Error::other)?;
    let mut server = TcpStream::connect_timeout(&address, CONNECT_DEADLINE)?;
    server.set_read_timeout(Some(REPLY_DEADLINE))?;
    server.write_all(request.as_bytes())?;
    let mut reply = Vec::new();
    server.read_to_end(&mut reply)?;
    Ok(reply)
}
