//! A websocket's handshake, its pings and its end.
//!
//! axum's `WebSocketUpgrade` is not used. It accepts only GET, where Akash's shell route takes any method, and it does
//! not give back the connection, which [`hang_up`] needs.

use std::{
    io,
    pin::pin,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    extract::Request,
    response::Response,
};
use futures::{
    Sink, SinkExt, Stream, StreamExt,
    stream::{SplitSink, SplitStream},
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::{
    io::AsyncWriteExt,
    time::{Instant, interval_at, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::derive_accept_key,
        protocol::{CloseFrame, Role, WebSocketConfig},
    },
};

use super::error::GatewayError;

/// The time between pings. The Go client drops a stream after 15 s without one, however much data flows.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(10);
/// A client is gone if it has neither answered nor taken data for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(25);
/// How long a client is given to close its side after we have closed ours.
const HANG_UP_DEADLINE: Duration = Duration::from_secs(2);
const MAX_MESSAGE_BYTES: usize = 256 << 10;
const READ_BUFFER_BYTES: usize = 4 << 10;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// A close frame.
pub(super) fn closing(code: u16, reason: &str) -> Message {
    Message::Close(Some(CloseFrame { code: code.into(), reason: reason.into() }))
}

/// Checks a websocket handshake. Returns the reply that accepts it, and the websocket that follows that reply.
pub(super) fn accept(request: Request) -> Result<(Response, PendingWebsocket), GatewayError> {
    let key = accept_key(request.headers()).ok_or_else(|| GatewayError::bad_request("this route is a websocket"))?;
    // A browser would show the tenant's certificate on behalf of any web page.
    if is_cross_origin(request.headers()) {
        return Err(GatewayError::Unauthorized);
    }
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    response.headers_mut().extend([
        (header::CONNECTION, HeaderValue::from_static("Upgrade")),
        (header::UPGRADE, HeaderValue::from_static("websocket")),
        (header::SEC_WEBSOCKET_ACCEPT, key),
    ]);
    Ok((response, PendingWebsocket(hyper::upgrade::on(request))))
}

/// The value of `Sec-WebSocket-Accept` for a request, or `None` if the request is no websocket handshake.
fn accept_key(headers: &HeaderMap) -> Option<HeaderValue> {
    let is_upgrade = header_text(headers, &header::UPGRADE)?.eq_ignore_ascii_case("websocket");
    if !is_upgrade || header_text(headers, &header::SEC_WEBSOCKET_VERSION)? != "13" {
        return None;
    }
    let key = header_text(headers, &header::SEC_WEBSOCKET_KEY)?;
    HeaderValue::try_from(derive_accept_key(key.as_bytes())).ok()
}

/// Whether a request has an `Origin` other than its `Host`.
fn is_cross_origin(headers: &HeaderMap) -> bool {
    let Some(origin) = header_text(headers, &header::ORIGIN) else { return false };
    let origin_host = origin.split_once("://").map_or(origin, |(_, host)| host);
    !header_text(headers, &header::HOST).is_some_and(|host| host.eq_ignore_ascii_case(origin_host))
}

fn header_text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A websocket that opens once the reply to its handshake has been sent.
pub(super) struct PendingWebsocket(OnUpgrade);

impl PendingWebsocket {
    /// Sends `output` until it ends, the client goes or `stop` returns. The client's binary frames go to `input`.
    pub async fn run(
        self,
        output: impl Stream<Item = Message>,
        input: impl Sink<Bytes>,
        stop: impl Future<Output = ()>,
    ) {
        let Ok(upgraded) = self.0.await else { return };
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .write_buffer_size(0)
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_MESSAGE_BYTES));
        let socket = Socket::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config)).await;
        let (mut sender, mut receiver) = socket.split();
        let last_heard = LastHeard(Mutex::new(Instant::now()));
        tokio::select! {
            () = send_all(output, &mut sender, &last_heard) => {}
            () = receive_all(&mut receiver, input, &last_heard) => {}
            () = stop => {}
        }
        if let Ok(socket) = sender.reunite(receiver) {
            let _ = timeout(HANG_UP_DEADLINE, hang_up(socket)).await;
        }
    }
}

/// The time of the client's last sign of life.
struct LastHeard(Mutex<Instant>);

impl LastHeard {
    fn renew(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    fn elapsed(&self) -> Duration {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
    }
}

/// Sends `output` and the pings, until `output` ends or the client is gone.
///
/// The next message is not taken before the last is sent, so a client that does not read costs no memory.
async fn send_all(
    output: impl Stream<Item = Message>,
    sender: &mut SplitSink<Socket, Message>,
    last_heard: &LastHeard,
) {
    let mut output = pin!(output);
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    loop {
        let message = tokio::select! {
            biased;
            _ = pings.tick() => {
                if last_heard.elapsed() >= SILENCE_TIMEOUT {
                    return;
                }
                Message::Ping(Bytes::new())
            }
            next = output.next() => {
                let Some(message) = next else { return };
                message
            }
        };
        let is_data = !message.is_ping();
        let Ok(Ok(())) = timeout(SILENCE_TIMEOUT, sender.send(message)).await else { return };
        if is_data {
            last_heard.renew();
        }
    }
}

/// Passes the client's binary frames to `input`, until the client closes the websocket or it breaks.
async fn receive_all(receiver: &mut SplitStream<Socket>, input: impl Sink<Bytes>, last_heard: &LastHeard) {
    let mut input = pin!(input);
    while let Some(Ok(message)) = receiver.next().await {
        last_heard.renew();
        if let Message::Binary(bytes) = message {
            // While a command reads nothing, the client's pongs wait behind its input.
            let mut delivered = pin!(input.send(bytes));
            while timeout(PING_INTERVAL, &mut delivered).await.is_err() {
                last_heard.renew();
            }
        }
    }
}

/// Closes our side, and discards what the client still sends.
///
/// Closing with input unread would reset the connection, and the client could lose our last frame.
async fn hang_up(mut socket: Socket) -> io::Result<u64> {
    socket.get_mut().shutdown().await?;
    tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await
}
