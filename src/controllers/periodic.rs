//! The loop of a controller that looks at the index twice a second, and writes only if it finds something to do.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use crate::{
    base::{errors::LastError, rejection::Rejection},
    daemon::reader::Reader,
};

const PERIOD: Duration = Duration::from_millis(500);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

/// Runs `round` again and again, except while an essential watch is not synced. `job` says what it does, for the log.
///
/// Each round is given the earliest time from which its timeouts may count.
pub(super) async fn repeat<Round>(reader: &Reader, job: &str, round: impl Fn(Timestamp) -> Round)
where
    Round: Future<Output = Result<(), Rejection>>,
{
    let started_at = Timestamp::now();
    let mut reported = LastError::default();
    loop {
        let outcome = match reader.timeouts_start_at() {
            Some(timeouts_start_at) => round(timeouts_start_at.max(started_at)).await,
            None => Ok(()),
        };
        if let Err(error) = outcome {
            if reported.is_new(&error) {
                tracing::warn!(%error, "could not {job}; trying again");
            }
            sleep(PAUSE_AFTER_ERROR).await;
        } else {
            reported.clear();
            sleep(PERIOD).await;
        }
    }
}
