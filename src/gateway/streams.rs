//! A lease's logs and events as websocket messages.

use std::sync::Arc;

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use super::{
    Gateway, Refusal,
    caller::{LeaseAccess, Streams},
    grants::Services,
    websocket::closing,
};
use crate::{
    base::json::{compact, non_empty},
    cluster::logs::LogOptions,
    daemon::reader::logs::{LogLines, LogReader},
    observed::{event::Event, lease::Observed, redaction::Redactor},
    status::summary,
};

const NORMAL: u16 = 1000;
const INTERNAL: u16 = 4000;
const NO_LEASE: u16 = 4001;
const UNAVAILABLE: u16 = 4002;

pub(super) type Messages = BoxStream<'static, Message>;

fn only(message: Message) -> Messages {
    stream::iter([message]).boxed()
}

fn ending(refusal: &Refusal) -> Message {
    if matches!(refusal, Refusal::NotFound(_)) {
        closing(NO_LEASE, "lease not found")
    } else {
        closing(UNAVAILABLE, "cluster unavailable")
    }
}

fn line(json: &serde_json::Value) -> Message {
    Message::text(format!("{json}\n"))
}

/// The first error ends it, with a close code.
fn until_error(items: BoxStream<'static, Result<Message, Refusal>>) -> Messages {
    let step = async |items: Option<BoxStream<'static, Result<Message, Refusal>>>| {
        let mut items = items?;
        Some(match items.next().await? {
            Ok(message) => (message, Some(items)),
            Err(refusal) => (ending(&refusal), None),
        })
    };
    stream::unfold(Some(items), step).boxed()
}

impl Gateway {
    /// With the places that it takes among the caller's streams. `None` if no pod has any output.
    pub(super) async fn log_lines(
        &self,
        access: &LeaseAccess,
        options: LogOptions,
    ) -> Result<(Streams, Option<LogLines>), Refusal> {
        let observed = self.observe(access).await?;
        let services = match &access.services {
            Services::All => Vec::new(),
            Services::Only(names) => names.clone(),
        };
        let logs = LogReader { reader: self.reader.clone(), namespace: access.namespace.clone(), services, options };
        let pods = logs.pods(&observed).count();
        let places = access.open_streams(self, if options.follow { pods } else { 1 })?;
        Ok((places, (pods > 0).then(|| logs.open()).transpose()?))
    }

    pub(super) async fn logs(&self, access: &LeaseAccess, options: LogOptions) -> Result<(Streams, Messages), Refusal> {
        match self.log_lines(access, options).await {
            Ok((places, None)) => Ok((places, only(closing(INTERNAL, "no running pods")))),
            Ok((places, Some(lines))) => {
                let messages =
                    lines.map_ok(|logged| line(&json!({"name": logged.pod, "message": logged.text}))).err_into();
                Ok((places, until_error(messages.boxed())))
            }
            Err(refusal @ (Refusal::NotFound(_) | Refusal::Unavailable(_))) => {
                Ok((access.open_streams(self, 1)?, only(ending(&refusal))))
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// With `sees_all`, events about the lease as a whole are shown whatever the services.
    pub(super) async fn events(
        self: &Arc<Self>,
        access: &LeaseAccess,
        follow: bool,
        sees_all: bool,
    ) -> Result<(Streams, Messages), Refusal> {
        let places = access.open_streams(self, 1)?;
        if let Err(refusal) = self.observe(access).await {
            return Ok((places, only(ending(&refusal))));
        }
        let (reader, namespace, services) = (self.reader.clone(), access.namespace.clone(), access.services.clone());
        let events = if follow {
            reader.follow_events(&namespace).boxed()
        } else {
            let (reader, namespace) = (reader.clone(), namespace.clone());
            stream::once(async move { reader.events(&namespace).await.map(|events| stream::iter(events).map(Ok)) })
                .try_flatten()
                .boxed()
        };
        let show = move |event: Event| {
            let observed = reader.index().lease(&namespace);
            let is_shown = service_of(&event, &observed).map_or(sees_all, |service| services.has(&service));
            let (kind, name) = event.object.split_once('/').unwrap_or_default();
            let message = is_shown.then(|| {
                line(&compact(json!({
                    "type": event.severity,
                    "reportingController": non_empty(&event.reporter),
                    "reason": event.reason,
                    "note": Redactor::of(&observed).clean(&event.message),
                    "object": {"kind": kind, "namespace": namespace, "name": name},
                })))
            });
            std::future::ready(Ok(message))
        };
        let messages = events.try_filter_map(show).err_into().chain(stream::iter([Ok(closing(NORMAL, ""))]));
        Ok((places, until_error(messages.boxed())))
    }
}

/// Events have no labels, and their pod may be gone. Each object's name starts with its service's, though.
fn service_of(event: &Event, observed: &Observed) -> Option<String> {
    let (kind, name) = event.object.split_once('/').filter(|(kind, _)| *kind != "Namespace")?;
    let object = observed.objects.iter().find(|((known, called), _)| known.as_str() == kind && called == name);
    let pod = observed.pods.get(name).map(|pod| &**pod).or_else(|| observed.pods_of_job(name).next());
    let of_pod = pod.and_then(|pod| pod.service.as_deref().or(pod.job_service.as_deref()));
    let of_object = object.and_then(|(_, live)| live.service.as_deref().or(live.canary_of.as_deref()));
    let labelled = of_object.or(of_pod).map(String::from);
    labelled.or_else(|| {
        let names = summary::services(observed).into_iter().map(|(service, _)| service.name.clone());
        names
            .filter(|service| name.strip_prefix(service.as_str()).is_some_and(|rest| rest.starts_with('-')))
            .max_by_key(String::len)
    })
}
