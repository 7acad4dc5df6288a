//! Conversions between types of number.

/// Converts a count to the `uint32` of the protos. One that does not fit becomes the largest that does.
pub(crate) fn saturating_u32(value: impl TryInto<u32>) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}
