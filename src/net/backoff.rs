//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// After this many doublings any pause has reached its cap.
const MAX_DOUBLINGS: u32 = 32;

/// A pause that doubles with each failure in a row, up to a cap. Each pause is shortened at random by up to half, so
/// that those who failed together do not all try again together.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    /// The longest pause after the first failure.
    pub first: Duration,
    /// The longest pause after any failure.
    pub max: Duration,
}

impl Backoff {
    /// The pause after a failure that `earlier_failures` others came directly before.
    pub fn pause(self, earlier_failures: u32) -> Duration {
        // backon's jitter adds up to as much again, so it is given half of each bound.
        let pauses = ExponentialBuilder::new().with_min_delay(self.first / 2).with_max_delay(self.max / 2);
        let mut pauses = pauses.with_jitter().without_max_times().build();
        pauses.nth(earlier_failures.min(MAX_DOUBLINGS) as usize).unwrap_or(self.max)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn pauses_double_up_to_the_cap_and_differ_from_each_other() {
        let backoff = Backoff { first: Duration::from_secs(2), max: Duration::from_mins(1) };
        for (earlier_failures, seconds) in [(0, 2), (1, 4), (4, 32), (5, 60), (u32::MAX, 60)] {
            let longest = Duration::from_secs(seconds);
            let pauses: BTreeSet<Duration> = (0..100).map(|_| backoff.pause(earlier_failures)).collect();
            assert!(pauses.iter().all(|pause| (longest / 2..=longest).contains(pause)), "{pauses:?}");
            assert!(pauses.len() > 1, "there is no jitter");
        }
    }
}
