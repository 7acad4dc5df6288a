//! A measurement that a canary's analysis wants taken.

use crate::manifest::policy::Metric;

/// A measurement for the daemon to take. Its id is the same in every plan that wants it.
#[derive(Debug, Clone)]
pub(crate) struct Measurement {
    pub id: String,
    pub target: MeasurementTarget,
}

/// What a measurement asks.
#[derive(Debug, Clone)]
pub(crate) enum MeasurementTarget {
    /// A GET of `path` on each of these pods.
    Http { pods: Vec<String>, port: u16, path: String },
    /// A Prometheus query, and the metric that has the range for its values.
    Query(String, Box<Metric>),
}
