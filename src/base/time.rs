//! Arithmetic on times, and durations as people write them.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

const MAX_DURATION: Duration = Duration::from_hours(24 * 365);

/// Why a text is not a duration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DurationError {
    #[error("write a duration of up to a year, such as 30s, 10m or 1h30m")]
    MalformedOrTooLong,
    #[error("`M` is no unit; write minutes with `m`, as in 5m")]
    CapitalM,
}

/// Adds a duration to a time, saturating at the latest time that there is.
pub(crate) fn add_duration(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// Whether `period` has passed between `since` and `now`. A period of zero never does.
pub(crate) fn has_passed(since: Timestamp, period: Duration, now: Timestamp) -> bool {
    !period.is_zero() && since.checked_add(period).is_ok_and(|end| end <= now)
}

/// Rounds a time down to the whole second, which is all that records keep.
pub(crate) fn floor_to_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Converts a time for storing, rounded up to the whole second so that a soak is never shorter than asked.
pub(crate) fn ceil_to_stored_time(time: Timestamp) -> Time {
    let second = time.as_second() + i64::from(time.subsec_nanosecond() > 0);
    Time(Timestamp::from_second(second).unwrap_or(time))
}

/// Parses a duration of up to a year, such as `30s` or `1h30m`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    if text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
        return Err(DurationError::CapitalM);
    }
    parse_tenants_duration(text)
}

/// Parses as [`parse_duration`] does, and reads `M` as months. Running leases and their pods may have written that.
pub(crate) fn parse_tenants_duration(text: &str) -> Result<Duration, DurationError> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| *duration <= MAX_DURATION);
    duration.ok_or(DurationError::MalformedOrTooLong)
}

/// A duration in whole seconds, rounded up, as the operator API takes it.
pub(crate) fn whole_seconds(duration: Duration) -> u32 {
    duration.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

/// Writes a duration in the form that [`parse_duration`] reads, such as `1h30m`.
pub(crate) fn show_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}
