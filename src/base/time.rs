//! Arithmetic on times, and durations as people write them.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub(crate) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// Whether `period` has passed. A period of zero never does.
pub(crate) fn has_passed(since: Timestamp, period: Duration, now: Timestamp) -> bool {
    !period.is_zero() && since.checked_add(period).is_ok_and(|end| end <= now)
}

/// Records keep whole seconds.
pub(crate) fn floored(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Rounding up never makes a soak shorter than asked.
pub(crate) fn stored(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0)).unwrap_or(time))
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const MAX_DURATION: Duration = Duration::from_hours(24 * 365);
    let duration = humantime::parse_duration(text).ok().filter(|duration| *duration <= MAX_DURATION);
    duration.ok_or_else(|| "write a duration of up to a year, such as 30s, 10m or 1h30m".into())
}

/// A duration in the form that [`duration`] reads, such as `1h30m`.
pub(crate) fn show_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}
