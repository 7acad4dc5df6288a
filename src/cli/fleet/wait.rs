//! `--wait`: follows a release until its waves have ended.

use std::time::Duration;

use super::{driver, file::FleetFile, views};
use crate::{
    cli::common::{connection::is_transient, error::CliError, output},
    client::proto::wire::{FleetQuery, FleetRelease},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Why a release that was waited for did not end as asked.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReleaseWaitError {
    #[error("a newer version has superseded it")]
    Superseded,
    #[error("it is halted at {reason}; `fleet resume` tries again, and `fleet abort` goes back")]
    Halted { reason: String },
    /// An abort or a kill has ended, but not at every location.
    #[error("it could not be done at {reason}; mend that, and run it again")]
    Incomplete { reason: String },
    #[error("it was aborted or killed meanwhile")]
    Overtaken,
    #[error("its record is gone")]
    Gone,
    #[error("not done in time; the daemon goes on, and `leasehold fleet status` shows it")]
    TimedOut,
}

/// Keeps `release` up to date and notes its progress, until it has ended.
pub(super) async fn follow(fleet: &FleetFile, release: &mut FleetRelease) -> Result<(), CliError> {
    let first = release.clone();
    let mut last_shown = String::new();
    let mut client = None;
    loop {
        let progress = views::progress(release);
        if progress != last_shown {
            output::note(&progress);
            last_shown = progress;
        }
        if let Some(verdict) = judge(release, &first) {
            return verdict.map_err(CliError::command);
        }
        tokio::time::sleep(POLL_INTERVAL).await;

        // The daemon may be restarting, and the waves go on without us.
        if client.is_none() {
            client = driver::connect(fleet).await.ok();
        }
        let Some(client) = &mut client else { continue };
        let releases = match client.list(FleetQuery {}).await {
            Err(error) if is_transient(&error) => continue,
            reply => reply?.into_inner().releases,
        };
        let found = releases.into_iter().find(|listed| listed.name == first.name);
        *release = found.ok_or_else(|| CliError::command(ReleaseWaitError::Gone))?;
    }
}

/// Decides whether `release` has ended as was asked when it stood at `first`. It returns `None` while it is under way.
fn judge(release: &FleetRelease, first: &FleetRelease) -> Option<Result<(), ReleaseWaitError>> {
    if release.versions.last() != first.versions.last() {
        return Some(Err(ReleaseWaitError::Superseded));
    }
    let reason = release.reason.clone();
    match release.state.as_str() {
        "Halted" => Some(Err(ReleaseWaitError::Halted { reason })),
        "Done" => Some(Ok(())),
        "Aborted" | "Deleted" if !reason.is_empty() => Some(Err(ReleaseWaitError::Incomplete { reason })),
        "Aborted" if first.state.starts_with("Abort") => Some(Ok(())),
        "Deleted" if first.state.starts_with("Delet") => Some(Ok(())),
        "Aborted" | "Deleted" => Some(Err(ReleaseWaitError::Overtaken)),
        _ => None,
    }
}
