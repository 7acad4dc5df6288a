//! A lease's logs and events as websocket messages.

use std::future::ready;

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
    base::json::{compact, non_empty},
    cluster::{client::KubeError, logs::LogOptions},
    daemon::reader::{
        Reader,
        logs::{LogLines, LogReader},
    },
    lease::LeaseNamespace,
    manifest::service::ServiceName,
    observed::{event::Event, lease::Observed, redaction::Redactor},
    status::summary,
};

const CLOSE_NORMAL: u16 = 1000;
const CLOSE_INTERNAL: u16 = 4000;
const CLOSE_NO_LEASE: u16 = 4001;
const CLOSE_UNAVAILABLE: u16 = 4002;

/// The messages to send over a websocket.
pub(super) type Messages = BoxStream<'static, Message>;
type FallibleMessages = BoxStream<'static, Result<Message, GatewayError>>;

/// The messages of one websocket, and the slots to hold while they are sent.
pub(super) struct MessageStream {
    pub messages: Messages,
    pub slots: StreamSlots,
}

impl MessageStream {
    /// A stream with nothing but a close frame.
    fn closed(close_frame: Message, slots: StreamSlots) -> Self {
        Self { messages: stream::iter([close_frame]).boxed(), slots }
    }

    /// A stream that ends at its first error, with the close frame for that error.
    fn until_error(items: FallibleMessages, slots: StreamSlots) -> Self {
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

    /// Opens the events of the allowed services for a websocket.
    ///
    /// With `sees_whole_lease`, events that are about no one service are shown too.
    pub(super) async fn events(
        &self,
        access: &LeaseAccess,
        follow: bool,
        sees_whole_lease: bool,
    ) -> Result<MessageStream, GatewayError> {
        let slots = access.take_stream_slots(self, 1)?;
        if let Err(error) = self.observe(access).await {
            return Ok(MessageStream::closed(close_frame_for(&error), slots));
        }
        let events = if follow {
            self.reader.follow_events(&access.namespace).boxed()
        } else {
            past_events(self.reader.clone(), access.namespace.clone())
        };
        let filter = EventFilter {
            reader: self.reader.clone(),
            namespace: access.namespace.clone(),
            services: access.services.clone(),
            sees_whole_lease,
        };
        let messages = events.try_filter_map(move |event| ready(Ok(filter.message_for(&event)))).err_into();
        let end = stream::iter([Ok(closing(CLOSE_NORMAL, ""))]);
        Ok(MessageStream::until_error(messages.chain(end).boxed(), slots))
    }
}

fn close_frame_for(error: &GatewayError) -> Message {
    if matches!(error, GatewayError::NotFound(_)) {
        closing(CLOSE_NO_LEASE, "lease not found")
    } else {
        closing(CLOSE_UNAVAILABLE, "cluster unavailable")
    }
}

fn json_line(json: &Value) -> Message {
    Message::text(format!("{json}\n"))
}

/// The events that a namespace has when the stream is first polled.
fn past_events(reader: Reader, namespace: LeaseNamespace) -> BoxStream<'static, Result<Event, KubeError>> {
    let listed = async move { reader.events(&namespace).await.map(|events| stream::iter(events).map(Ok)) };
    stream::once(listed).try_flatten().boxed()
}

/// Decides which of a lease's events one caller sees.
struct EventFilter {
    reader: Reader,
    namespace: LeaseNamespace,
    services: AllowedServices,
    sees_whole_lease: bool,
}

impl EventFilter {
    /// The message that shows `event` with its secrets redacted, or `None` if the caller may not see it.
    fn message_for(&self, event: &Event) -> Option<Message> {
        let observed = self.reader.index().lease(&self.namespace);
        let is_visible = match service_of(event, &observed) {
            Some(service) => self.services.has(&service),
            None => self.sees_whole_lease,
        };
        if !is_visible {
            return None;
        }
        let (kind, name) = event.object.split_once('/').unwrap_or_default();
        Some(json_line(&compact(json!({
            "type": event.severity,
            "reportingController": non_empty(&event.reporter),
            "reason": event.reason,
            "note": Redactor::of(&observed).clean(&event.message),
            "object": {"kind": kind, "namespace": self.namespace, "name": name},
        }))))
    }
}

/// The service that an event is about, if it is about one.
///
/// Events have no labels, and their pod may be gone. Each object's name starts with its service's, though.
fn service_of(event: &Event, observed: &Observed) -> Option<ServiceName> {
    let (kind, name) = event.object.split_once('/')?;
    if kind == "Namespace" {
        return None;
    }
    service_by_label(kind, name, observed).or_else(|| service_by_prefix(name, observed))
}

/// The service that an object or a pod in the index is labelled with.
fn service_by_label(kind: &str, name: &str, observed: &Observed) -> Option<ServiceName> {
    let object =
        observed.objects.iter().find(|((its_kind, its_name), _)| its_kind.as_str() == kind && its_name == name);
    let of_object = object.and_then(|(_, live)| live.service.as_ref().or(live.canary_of.as_ref()));
    let pod = observed.pods.get(name).map(|pod| &**pod).or_else(|| observed.pods_of_job(name).next());
    let of_pod = pod.and_then(|pod| pod.service.as_ref().or(pod.job_service.as_ref()));
    of_object.or(of_pod).cloned()
}

/// The service with the longest name that, with a dash, is the start of `name`.
fn service_by_prefix(name: &str, observed: &Observed) -> Option<ServiceName> {
    summary::services(observed)
        .into_iter()
        .map(|(service, _)| &service.name)
        .filter(|service| name.strip_prefix(service.as_str()).is_some_and(|rest| rest.starts_with('-')))
        .max_by_key(|service| service.len())
        .cloned()
}
