//! A websocket's handshake, its pings and its end.

use std::{pin::pin, sync::Mutex, time::Duration};

use futures::{Sink, SinkExt, Stream, StreamExt};
use http::{HeaderValue, Request, Response, StatusCode, header};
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
use tonic::codegen::Bytes;

use super::Refusal;

/// The Go client drops a stream after 15 s without a ping, however much data flows.
pub(super) const PING: Duration = Duration::from_secs(10);
/// A client is gone if it has neither answered nor taken data for this long.
const SILENCE: Duration = Duration::from_secs(25);
const LINGER: Duration = Duration::from_secs(2);
const MAX_MESSAGE_BYTES: usize = 256 << 10;
const READ_BUFFER: usize = 4 << 10;

pub(super) fn closing(code: u16, reason: &str) -> Message {
    Message::Close(Some(CloseFrame { code: code.into(), reason: reason.into() }))
}

/// The reply that accepts `request`, and the connection that follows it.
pub(super) fn accept<B>(request: &mut Request<B>) -> Result<(Response<Bytes>, Opening), Refusal> {
    let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let is_upgrade = text(header::UPGRADE).is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"));
    let key =
        text(header::SEC_WEBSOCKET_KEY).filter(|_| is_upgrade && text(header::SEC_WEBSOCKET_VERSION) == Some("13"));
    let key = key.and_then(|key| HeaderValue::try_from(derive_accept_key(key.as_bytes())).ok());
    let key = key.ok_or_else(|| Refusal::BadRequest("this route is a websocket".into()))?;
    // A browser would show the tenant's certificate on behalf of any site.
    let origin = text(header::ORIGIN).map(|origin| origin.split_once("://").map_or(origin, |(_, host)| host));
    if origin.is_some_and(|origin| !text(header::HOST).is_some_and(|host| host.eq_ignore_ascii_case(origin))) {
        return Err(Refusal::Unauthorized);
    }
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    let [upgrade, websocket] = ["Upgrade", "websocket"].map(HeaderValue::from_static);
    response.headers_mut().extend([
        (header::CONNECTION, upgrade),
        (header::UPGRADE, websocket),
        (header::SEC_WEBSOCKET_ACCEPT, key),
    ]);
    Ok((response, Opening(hyper::upgrade::on(request))))
}

pub(super) struct Opening(OnUpgrade);

type Socket = WebSocketStream<TokioIo<Upgraded>>;

impl Opening {
    /// Sends `output` until it ends, the client goes or `stop` returns. The client's binary frames go to `input`.
    /// The next message is not taken before the last is sent, so a client that does not read costs no memory.
    pub async fn converse(
        self,
        output: impl Stream<Item = Message>,
        input: impl Sink<Bytes>,
        stop: impl Future<Output = ()>,
    ) {
        let Ok(upgraded) = self.0.await else { return };
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER).write_buffer_size(0);
        let config = config.max_message_size(Some(MAX_MESSAGE_BYTES)).max_frame_size(Some(MAX_MESSAGE_BYTES));
        let (mut sender, mut receiver) =
            Socket::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config)).await.split();
        let alive = Mutex::new(Instant::now());
        let note_life = || alive.lock().map(|mut alive| *alive = Instant::now()).is_ok();
        let send = async {
            let (mut output, mut pings) = (pin!(output), interval_at(Instant::now() + PING, PING));
            loop {
                let message = tokio::select! {
                    biased;
                    _ = pings.tick() => alive.lock().is_ok_and(|alive| alive.elapsed() < SILENCE).then(|| Message::Ping(Bytes::new()))?,
                    message = output.next() => message?,
                };
                let is_data = !message.is_ping();
                timeout(SILENCE, sender.send(message)).await.ok()?.ok()?;
                if is_data && !note_life() {
                    return Some(());
                }
            }
        };
        let receive = async {
            let mut input = pin!(input);
            while let Some(message) = receiver.next().await.and_then(Result::ok).filter(|_| note_life()) {
                if let Message::Binary(bytes) = message {
                    // While a command reads nothing, the client's pongs wait behind its input.
                    let mut sent = pin!(input.send(bytes));
                    while timeout(PING, &mut sent).await.is_err() && note_life() {}
                }
            }
        };
        tokio::select! { _ = send => {}, () = receive => {}, () = stop => {} }
        if let Ok(socket) = sender.reunite(receiver) {
            let _ = timeout(LINGER, hang_up(socket)).await;
        }
    }
}

/// Closing with input unread would reset the connection, and the client could lose our last frame.
async fn hang_up(mut socket: Socket) -> std::io::Result<u64> {
    socket.get_mut().shutdown().await?;
    tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await
}
