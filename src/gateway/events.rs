//! A lease's events as websocket messages: Kubernetes's own, and the lease's standing warnings.
//!
//! Console shows a tenant nothing else of what went wrong. It starts each line with the object's name up to its first
//! dash and scrolls to the end, so a warning is about its service, and follows the past events.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use super::{
    access::LeaseAccess,
    error::GatewayError,
    grants::AllowedServices,
    state::Gateway,
    streams::{FallibleMessages, MessageStream, close_frame_for, json_line},
    websocket::closing,
};
use crate::{
    base::json::{compact, non_empty},
    capacity::undeliverable,
    cluster::{client::KubeError, events::REPORTER},
    lease::LeaseNamespace,
    manifest::service::ServiceName,
    observed::{event::Event, lease::Observed, redaction::Redactor},
    status::{
        summary,
        warnings::{self, StandingWarning},
    },
};

const CLOSE_NORMAL: u16 = 1000;
/// How long a lease's standing warnings are cached, and how often a stream that follows looks for new ones.
const WARNINGS_LIFETIME: Duration = Duration::from_secs(1);
/// How long the warnings about a manifest are cached. Only a change of the settings changes them.
const MANIFEST_WARNINGS_LIFETIME: Duration = Duration::from_mins(1);

type Warnings = Arc<Vec<StandingWarning>>;

impl Gateway {
    /// Opens the events of the allowed services for a websocket.
    ///
    /// If `sees_whole_lease` is true, the stream also has the events that are about the lease and not about a service.
    pub(super) async fn events(
        self: Arc<Self>,
        access: &LeaseAccess,
        follow: bool,
        sees_whole_lease: bool,
    ) -> Result<MessageStream, GatewayError> {
        let slots = access.take_stream_slots(&self, 1)?;
        if let Err(error) = self.observe(access).await {
            return Ok(MessageStream::closed(close_frame_for(&error), slots));
        }
        let namespace = access.namespace.clone();
        let batches = if follow {
            self.reader.follow_events(&namespace).boxed()
        } else {
            let reader = self.reader.clone();
            let namespace = namespace.clone();
            stream::once(async move { reader.events(&namespace).await }).boxed()
        };
        let viewer = Viewer { namespace, services: access.services.clone(), sees_whole_lease };
        let event_stream = EventStream { gateway: self, viewer, batches, standing: None };
        let end = stream::iter([Ok(closing(CLOSE_NORMAL, ""))]);
        Ok(MessageStream::until_error(event_stream.into_messages().chain(end).boxed(), slots))
    }

    /// All that is wrong with a lease, the gravest last.
    async fn standing_warnings(&self, namespace: &LeaseNamespace) -> Result<Warnings, GatewayError> {
        let fetch = async {
            let observed = self.reader.index().lease(namespace);
            let mut all = self.manifest_warnings(namespace, &observed).await?.to_vec();
            let namespace = namespace.clone();
            let found = self.reader.compute(move |reader, settings| {
                let ledger = reader.index().ledger();
                if let Some(allocation) = ledger.allocation(&namespace) {
                    let shortfalls = undeliverable::shortfalls(&ledger, settings, allocation);
                    all.extend(shortfalls.iter().map(StandingWarning::of_shortfall));
                }
                drop(ledger);
                all.extend(warnings::of_state(&observed, settings, Timestamp::now()));
                Ok(all)
            });
            Ok((Arc::new(found.await?), WARNINGS_LIFETIME))
        };
        self.warnings.get(namespace, fetch).await
    }

    /// The warnings about the lease's latest manifest.
    async fn manifest_warnings(
        &self,
        namespace: &LeaseNamespace,
        observed: &Arc<Observed>,
    ) -> Result<Warnings, GatewayError> {
        let wanted = observed.readable_record().and_then(|record| observed.revision(record.spec.revision));
        let Some(number) = wanted.map(|revision| revision.number) else { return Ok(Arc::default()) };
        let observed = observed.clone();
        let fetch = async {
            let found = self.reader.compute_on_input(move |_, settings| {
                Ok(observed.revision(number).map(|revision| warnings::of_manifest(revision, settings)))
            });
            Ok((Arc::new(found.await?.unwrap_or_default()), MANIFEST_WARNINGS_LIFETIME))
        };
        self.manifest_warnings.get(&(namespace.clone(), number), fetch).await
    }
}

/// One stream of a lease's events.
struct EventStream {
    gateway: Arc<Gateway>,
    viewer: Viewer,
    batches: BoxStream<'static, Result<Vec<Event>, KubeError>>,
    /// The warnings that stood after the latest batch. `None` until the past events have been sent.
    standing: Option<Warnings>,
}

impl EventStream {
    fn into_messages(self) -> FallibleMessages {
        let batches = stream::try_unfold(self, |mut event_stream| async move {
            let messages = event_stream.next_messages().await?;
            Ok::<_, GatewayError>(messages.map(|messages| (stream::iter(messages).map(Ok), event_stream)))
        });
        batches.try_flatten().boxed()
    }

    /// The messages of the next batch of events and of the warnings that are new, or `None` at the end.
    async fn next_messages(&mut self) -> Result<Option<Vec<Message>>, GatewayError> {
        let batch = match self.standing {
            None => self.batches.try_next().await?,
            Some(_) => timeout(WARNINGS_LIFETIME, self.batches.try_next()).await.unwrap_or(Ok(Some(Vec::new())))?,
        };
        let Some(events) = batch else { return Ok(None) };
        let namespace = &self.viewer.namespace;
        // Our own Event comes just after the status that it tells of, which the cached warnings may not have yet.
        if events.iter().any(|event| event.reporter == REPORTER) {
            self.gateway.warnings.forget(namespace).await;
        }
        let standing = self.gateway.standing_warnings(namespace).await?;
        let earlier = self.standing.replace(standing.clone()).unwrap_or_default();
        let sent: HashSet<&StandingWarning> = earlier.iter().collect();

        let observed = self.gateway.reader.index().lease(namespace);
        let is_standing = |event: &Event| {
            event.reporter == REPORTER
                && standing.iter().any(|warning| warning.reason == event.reason && warning.message == event.message)
        };
        let of_events = events.iter().filter(|event| !is_standing(event));
        let of_warnings = standing.iter().filter(|warning| !sent.contains(warning));
        let messages = of_events
            .filter_map(|event| self.viewer.event_message(event, &observed))
            .chain(of_warnings.filter_map(|warning| self.viewer.warning_message(warning, &observed)));
        Ok(Some(messages.collect()))
    }
}

/// What one caller may see of a lease's events.
struct Viewer {
    namespace: LeaseNamespace,
    services: AllowedServices,
    sees_whole_lease: bool,
}

/// An event as a message has it.
struct ShownEvent<'a> {
    severity: &'a str,
    reporter: &'a str,
    reason: &'a str,
    note: &'a str,
    /// The kind and the name of the object that it is about.
    object: (&'a str, &'a str),
}

impl Viewer {
    /// The message that shows `event`, or `None` if the caller may not see it.
    fn event_message(&self, event: &Event, observed: &Observed) -> Option<Message> {
        let is_visible = match service_of(event, observed) {
            Some(service) => self.services.has(&service),
            None => self.sees_whole_lease,
        };
        let shown = ShownEvent {
            severity: &event.severity,
            reporter: &event.reporter,
            reason: &event.reason,
            note: &event.message,
            object: event.object.split_once('/').unwrap_or_default(),
        };
        is_visible.then(|| self.message(&shown, observed))
    }

    /// The message that shows `warning`, or `None` if the caller may not see it.
    fn warning_message(&self, warning: &StandingWarning, observed: &Observed) -> Option<Message> {
        let (is_visible, object) = match &warning.service {
            None => (self.sees_whole_lease, ("Lease", "lease")),
            Some(name) => {
                let services = summary::services(observed);
                let running = services.iter().find(|(service, _)| service.name == *name);
                let kind = if running.is_some_and(|(service, _)| service.is_stateful()) {
                    "StatefulSet"
                } else {
                    "Deployment"
                };
                // Console's filter offers only the services that run, and so not one that a failed update was to add.
                (self.services.has(name) || (self.sees_whole_lease && running.is_none()), (kind, name.as_str()))
            }
        };
        let shown = ShownEvent {
            severity: "Warning",
            reporter: REPORTER,
            reason: &warning.reason,
            note: &warning.message,
            object,
        };
        is_visible.then(|| self.message(&shown, observed))
    }

    /// Writes an event out, with the lease's secrets redacted.
    fn message(&self, event: &ShownEvent<'_>, observed: &Observed) -> Message {
        let (kind, name) = event.object;
        json_line(&compact(json!({
            "type": event.severity,
            "reportingController": non_empty(event.reporter),
            "reason": event.reason,
            "note": Redactor::of(observed).clean(event.note),
            "object": {"kind": kind, "namespace": self.namespace, "name": name},
        })))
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
    let of_object = object.and_then(|(_, live)| live.owning_service());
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
