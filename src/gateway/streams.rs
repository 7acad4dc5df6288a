//! The messages of a websocket, and a lease's logs as such messages.

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::{
    access::LeaseAccess, error::GatewayError, grants::AllowedServices, limits::StreamSlots, state::Gateway,
    websocket::closing,
};
use crate::{
    cluster::pods::logs::LogOptions,
    daemon::reader::logs::{LogLines, LogReader},
    manifest::service::ServiceName,
};

const CLOSE_INTERNAL: u16 = 4000;
const CLOSE_NO_LEASE: u16 = 4001;
const CLOSE_UNAVAILABLE: u16 = 4002;

/// The messages to send over a websocket.
pub(super) type Messages = BoxStream<'static, Message>;
pub(super) type FallibleMessages = BoxStream<'static, Result<Message, GatewayError>>;

/// The messages of one websocket, and the slots to hold while they are sent.
pub(super) struct MessageStream {
    pub messages: Messages,
    pub slots: StreamSlots,
}

impl MessageStream {
    /// A stream with nothing but a close frame.
    pub fn closed(close_frame: Message, slots: StreamSlots) -> Self {
        Self { messages: stream::iter([close_frame]).boxed(), slots }
    }

    /// A stream that ends at its first error, with the close frame for that error.
    pub fn until_error(items: FallibleMessages, slots: StreamSlots) -> Self {
        let next = async |items: Option<FallibleMessages>| {
            let mut items = items?;
            Some(match items.next().await? {
                Ok(message) => (message, Some(items)),
                Err(error) => (close_frame_for(&error), None),
            })
        };
        Self { messages: stream::unfold(Some(items), next).boxed(), slots }
    }
}

impl Gateway {
    /// Opens the logs of the allowed services, and takes their slots. There are no lines if no pod has any output.
    pub(super) async fn log_lines(
        &self,
        access: &LeaseAccess,
        options: LogOptions,
    ) -> Result<(StreamSlots, Option<LogLines>), GatewayError> {
        let observed = self.observe(access).await?;
        let services = match &access.services {
            AllowedServices::All => Vec::new(),
            AllowedServices::Only(names) => names.iter().map(ServiceName::new).collect(),
        };
        let logs = LogReader { reader: self.reader.clone(), namespace: access.namespace.clone(), services, options };
        let pods = logs.pods(&observed).count();
        // Each pod whose output is followed counts as a stream.
        let slots = access.take_stream_slots(self, if options.follow { pods } else { 1 })?;
        let lines = if pods > 0 { Some(logs.open()?) } else { None };
        Ok((slots, lines))
    }

    /// Opens the logs for a websocket. A missing lease or an unreachable cluster is told in a close frame.
    pub(super) async fn logs(&self, access: &LeaseAccess, options: LogOptions) -> Result<MessageStream, GatewayError> {
        match self.log_lines(access, options).await {
            Ok((slots, None)) => Ok(MessageStream::closed(closing(CLOSE_INTERNAL, "no running pods"), slots)),
            Ok((slots, Some(lines))) => {
                let messages = lines.map_ok(|line| json_line(&json!({"name": line.pod, "message": line.text})));
                Ok(MessageStream::until_error(messages.err_into().boxed(), slots))
            }
            Err(error @ (GatewayError::NotFound(_) | GatewayError::ClusterUnavailable)) => {
                let slots = access.take_stream_slots(self, 1)?;
                Ok(MessageStream::closed(close_frame_for(&error), slots))
            }
            Err(error) => Err(error),
        }
    }
}

pub(super) fn close_frame_for(error: &GatewayError) -> Message {
    if matches!(error, GatewayError::NotFound(_)) {
        closing(CLOSE_NO_LEASE, "lease not found")
    } else {
        closing(CLOSE_UNAVAILABLE, "cluster unavailable")
    }
}

pub(super) fn json_line(json: &Value) -> Message {
    Message::text(format!("{json}\n"))
}
