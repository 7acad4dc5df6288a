//! The settings of the usage history, and of the guard that stops sales on busy nodes.

use std::time::Duration;

use super::value_error::ValueError;
use crate::base::time::parse_duration;

const MIN_INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_hours(1);

/// How real use is measured, and what follows from it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct UsageSettings {
    /// The time that one entry of the history covers, in whole seconds.
    pub interval: Duration,
    /// How much history the advice needs before it advises a rise.
    pub min_history: Duration,
    /// The URL of a Prometheus that has the history; empty if the leader records it.
    pub prometheus: String,
    /// How much of a node's CPU may be in use before the node counts as busy; 0 for any amount.
    pub busy_cpu_percent: usize,
    /// The same for memory.
    pub busy_memory_percent: usize,
}

impl Default for UsageSettings {
    fn default() -> Self {
        Self {
            interval: Duration::from_mins(5),
            min_history: Duration::from_hours(48),
            prometheus: String::new(),
            busy_cpu_percent: 90,
            busy_memory_percent: 90,
        }
    }
}

pub(super) fn interval(text: &str) -> Result<Duration, ValueError> {
    let interval = parse_duration(text)?;
    let is_valid = (MIN_INTERVAL..=MAX_INTERVAL).contains(&interval) && interval.subsec_nanos() == 0;
    if is_valid { Ok(interval) } else { Err(ValueError::UsageInterval) }
}
