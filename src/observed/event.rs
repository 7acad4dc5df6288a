//! A Kubernetes Event, as far as Leasehold reads it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event as ApiEvent;
use serde_json::Value;

use crate::base::decode;

/// A Kubernetes Event.
#[derive(Debug, Clone)]
pub(crate) struct Event {
    /// When it last happened.
    pub time: Timestamp,
    /// Its resource version, which sorts the events of one second.
    sequence: u64,
    /// Its `type`: Normal or Warning.
    pub severity: String,
    pub reason: String,
    /// The component that reported it.
    pub reporter: String,
    /// The object that it is about, as `Kind/name`.
    pub object: String,
    /// That object's uid, which tells a StatefulSet's pod from earlier ones of its name. It may be empty.
    pub object_uid: String,
    pub message: String,
    pub count: u32,
}

impl Event {
    /// The key that sorts events oldest first.
    pub fn sort_key(&self) -> (Timestamp, u64) {
        (self.time, self.sequence)
    }

    pub fn read(event: &Value) -> Self {
        let event: ApiEvent = decode::whole(event).value;
        let time = last_seen(&event).unwrap_or_default();
        let reporter = event.reporting_component.filter(|name| !name.is_empty());
        let about = event.involved_object;
        Self {
            time,
            sequence: event.metadata.resource_version.and_then(|version| version.parse().ok()).unwrap_or(0),
            severity: event.type_.unwrap_or_default(),
            reason: event.reason.unwrap_or_default(),
            reporter: reporter.or(event.source.and_then(|source| source.component)).unwrap_or_default(),
            object: format!("{}/{}", about.kind.unwrap_or_default(), about.name.unwrap_or_default()),
            object_uid: about.uid.unwrap_or_default(),
            message: event.message.unwrap_or_default(),
            count: decode::count(event.count).max(1),
        }
    }
}

/// When an event last happened. Which field says so depends on the API that its reporter used.
fn last_seen(event: &ApiEvent) -> Option<Timestamp> {
    let in_series = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
    in_series
        .map(|time| time.0)
        .or(event.last_timestamp.as_ref().map(|time| time.0))
        .or(event.event_time.as_ref().map(|time| time.0))
        .or(event.metadata.creation_timestamp.as_ref().map(|time| time.0))
}
