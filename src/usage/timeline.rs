//! The use of all workloads together over time, in few enough points for a chart.

/// The most points that a timeline is thinned to, which is one an hour for two weeks.
const MAX_POINTS: i64 = 336;

/// What all workloads together leased and used of one resource at one time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Moment {
    /// In Unix seconds.
    pub time: i64,
    pub leased: f64,
    pub used: f64,
}

/// Divides the time of `moments` into equal stretches, and gives the moment with the most use in each, the oldest first.
pub(super) fn peaks(mut moments: Vec<Moment>) -> Vec<Moment> {
    moments.sort_by_key(|moment| moment.time);
    let Some((first, last)) = moments.first().zip(moments.last()) else { return Vec::new() };
    let stretch_seconds = last.time.saturating_sub(first.time) / MAX_POINTS + 1;
    let stretch_of = |moment: &Moment| moment.time.saturating_sub(first.time) / stretch_seconds;
    let stretches = moments.chunk_by(|a, b| stretch_of(a) == stretch_of(b));
    stretches.filter_map(|stretch| stretch.iter().copied().max_by(|a, b| a.used.total_cmp(&b.used))).collect()
}
