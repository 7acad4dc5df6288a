//! A Kubernetes Event, as far as Leasehold reads it.

use jiff::Timestamp;
use serde_json::Value;

use crate::base::json::{number_at, text_at, time_at};

/// A Kubernetes Event.
#[derive(Debug, Clone)]
pub(crate) struct Event {
    pub time: Timestamp,
    /// Orders the events of one second.
    sequence: u64,
    /// Normal or Warning.
    pub severity: String,
    pub reason: String,
    pub reporter: String,
    /// `Kind/name`.
    pub object: String,
    pub message: String,
    pub count: u32,
}

impl Event {
    pub fn order(&self) -> (Timestamp, u64) {
        (self.time, self.sequence)
    }

    pub fn read(event: &Value) -> Self {
        let text = |path: &[&str]| text_at(event, path).unwrap_or_default().to_owned();
        let times: [&[&str]; 4] =
            [&["series", "lastObservedTime"], &["lastTimestamp"], &["eventTime"], &["metadata", "creationTimestamp"]];
        Self {
            time: times.into_iter().find_map(|path| time_at(event, path)).unwrap_or_default(),
            sequence: text(&["metadata", "resourceVersion"]).parse().unwrap_or(0),
            severity: text(&["type"]),
            reason: text(&["reason"]),
            reporter: [text(&["reportingComponent"]), text(&["source", "component"])]
                .into_iter()
                .find(|name| !name.is_empty())
                .unwrap_or_default(),
            object: format!("{}/{}", text(&["involvedObject", "kind"]), text(&["involvedObject", "name"])),
            message: text(&["message"]),
            count: number_at(event, &["count"]).max(1),
        }
    }
}
