//! A measurement that a canary's analysis wants taken.

use crate::manifest::policy::Metric;

/// A measurement for the daemon to take. Its id is the same in every plan that wants it.
#[derive(Debug, Clone)]
pub(crate) struct Measurement {
    pub id: String,
    pub subject: MeasurementTarget,
}

#[derive(Debug, Clone)]
pub(crate) enum MeasurementTarget {
    Http { pods: Vec<String>, port: u16, path: String },
    Query(String, Box<Metric>),
}
