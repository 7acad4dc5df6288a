//! Calls the daemon that drives the fleet, and builds its requests from the fleet file.

use jiff::Timestamp;

use super::file::FleetFile;
use crate::{
    api::fleet::describe_release,
    cli::common::error::CliError,
    client::{
        dial::{DaemonChannel, DialError},
        fleet::locations::{self, LocationConnections},
        proto::wire::{self, FleetReply, fleet_client::FleetClient},
    },
    fleet::command::{self, ReleaseAction, ReleaseCommand},
    record::fleet::{LocationAccess, ReleaseGoal},
};

/// Why the driving daemon cannot be called.
#[derive(Debug, thiserror::Error)]
enum DrivingDaemonError {
    #[error("the fleet has no location")]
    NoLocation,
    #[error("{location} drives the fleet: {source}")]
    Unreachable { location: String, source: DialError },
}

/// Connects to the driving daemon.
pub(super) async fn connect(fleet: &FleetFile) -> Result<FleetClient<DaemonChannel>, CliError> {
    let driver = fleet.driver().ok_or_else(|| CliError::command(DrivingDaemonError::NoLocation))?;
    match locations::dial(&driver.access).await {
        Ok(daemon) => Ok(daemon.fleet()),
        Err(source) => {
            Err(CliError::command(DrivingDaemonError::Unreachable { location: driver.name.clone(), source }))
        }
    }
}

/// The request that names a release to pause, resume, abort or kill. With no name, the daemon picks the release.
pub(super) fn control_request(fleet: &FleetFile, name: Option<String>) -> wire::FleetOrder {
    let name = name.unwrap_or_default();
    wire::FleetOrder { locations: locations_to_send(fleet, &name), name }
}

/// The fleet's locations as the driving daemon is told them, for one application.
fn locations_to_send(fleet: &FleetFile, application: &str) -> Vec<wire::FleetLocation> {
    let mut locations = fleet.locations_for(application);
    for location in &mut locations {
        // The driving daemon needs no address or credentials to reach itself.
        if location.name == fleet.driver_name {
            location.access = LocationAccess::default();
        }
    }
    locations.into_iter().map(Into::into).collect()
}

/// Has the driving daemon take the release `name` to `goal`, over `over_seconds`.
pub(super) async fn submit(
    fleet: &FleetFile,
    name: String,
    goal: ReleaseGoal,
    over_seconds: u32,
) -> Result<FleetReply, CliError> {
    let locations = locations_to_send(fleet, &name);
    let mut submission = wire::FleetSubmission { name, locations, over_seconds, ..wire::FleetSubmission::default() };
    match goal {
        ReleaseGoal::Run { document } => submission.document = document,
        ReleaseGoal::Levels { levels, allow_restarts } => {
            submission.levels = Some(levels.into());
            submission.allow_restarts = allow_restarts;
        }
        ReleaseGoal::Killed => {}
    }
    Ok(connect(fleet).await?.submit(submission).await?.into_inner())
}

/// Works out here what [`submit`] would start, and asks each location whether it would take it. It changes nothing.
pub(super) async fn dry_run(
    fleet: &FleetFile,
    name: String,
    goal: ReleaseGoal,
    over_seconds: u32,
) -> Result<FleetReply, CliError> {
    let command = ReleaseCommand {
        request_id: String::new(),
        locations: fleet.locations_for(&name),
        name,
        verb: ReleaseAction::Submit { goal, over_seconds },
    };
    let (mut release, mut warnings) = command::decide(&command, None, Timestamp::now()).map_err(CliError::command)?;
    warnings.extend(LocationConnections::default().dry_run(&release).await.map_err(CliError::command)?);
    // Only the driving daemon knows the submission's number.
    release.versions.clear();

    let mut planned = describe_release(&release, Timestamp::now());
    planned.state = "Planned".into();
    for wave in &mut planned.waves {
        wave.state = "waiting".into();
    }
    Ok(FleetReply { release: Some(planned), changed: false, warnings })
}
