//! Formats a fleet's releases, status and capacity as text for people.

use std::collections::BTreeMap;

use super::{
    capacity::FleetCapacity,
    status::{ApplicationAtLocation, ApplicationStatus, FleetStatus, LocationSummary},
};
use crate::{
    cli::common::{figures, table::table},
    client::proto::wire::{FleetRelease, FleetStep, FleetVersion},
};

/// How much of a manifest's hash is shown.
const SHORT_VERSION_CHARS: usize = 12;

/// Shortens a manifest's hash. A version with a space in it is no hash, and is left whole.
fn short_version(version: &str) -> String {
    if version.contains(' ') { version.into() } else { version.chars().take(SHORT_VERSION_CHARS).collect() }
}

fn step_name(step: &FleetStep) -> String {
    match (step.step.as_str(), step.share) {
        ("ramp", 0) => "move the leases".into(),
        ("ramp", share) => format!("ramp to {share}%"),
        (other, _) => other.into(),
    }
}

/// Says in one line how far a release is.
pub(super) fn progress(release: &FleetRelease) -> String {
    let position = match release.schedule.first() {
        Some(step) if release.state != "Planned" => {
            format!(", wave {} of {}, {}", step.wave, release.waves.len(), step_name(step))
        }
        _ => String::new(),
    };
    let reason = if release.reason.is_empty() { String::new() } else { format!(" ({})", release.reason) };
    format!("{}: {}{position}{reason}", release.name, release.state)
}

/// A release's progress, its latest submission and its schedule.
pub(super) fn release(release: &FleetRelease) -> String {
    let mut head = vec![progress(release)];
    if let Some(FleetVersion { submission, version, submitted_at }) = release.versions.last() {
        head.push(format!("submission {submission}: {}, at {submitted_at}", short_version(version)));
    }
    let mut sections = vec![head.join("\n")];
    sections.extend(schedule_tables(release));
    sections.join("\n\n")
}

/// A table of a release's waves and one of the steps to come, or nothing if no step is left.
fn schedule_tables(release: &FleetRelease) -> Vec<String> {
    let Some(last) = release.schedule.last() else { return Vec::new() };
    let waves =
        release.waves.iter().map(|wave| [wave.number.to_string(), wave.state.clone(), wave.locations.join(", ")]);
    let mut steps: Vec<_> = release.schedule.iter().map(step_row).collect();
    steps.push([last.ends_at.clone(), String::new(), "done".into(), "100%".into()]);
    vec![table(["WAVE", "STATE", "LOCATIONS"], waves), table(["FROM", "WAVE", "STEP", "FLEET TRAFFIC"], steps)]
}

fn step_row(step: &FleetStep) -> [String; 4] {
    [step.starts_at.clone(), step.wave.to_string(), step_name(step), format!("{}%", step.fleet_share)]
}

/// The locations, then each application, and then the release of commit levels.
pub(super) fn status(status: &FleetStatus) -> String {
    let rows = status.locations.iter().map(location_row);
    let mut head = vec![table(["LOCATION", "STATE", "COMMIT LEVELS", "CHANGE"], rows)];
    for location in status.locations.iter().filter(|location| !location.reachable) {
        head.push(format!("{}: {}", location.name, location.problem));
    }
    head.extend(status.problems.iter().cloned());

    let mut sections = vec![head.join("\n")];
    sections.extend(status.applications.iter().map(application));
    if let Some(commit_levels) = &status.commit_levels {
        sections.push(release(commit_levels));
    }
    sections.join("\n\n\n")
}

fn location_row(location: &LocationSummary) -> [String; 4] {
    let state = if location.reachable { "reachable" } else { "unreachable" };
    [location.name.clone(), state.into(), figures::commit_levels(location.levels).to_string(), location.change.clone()]
}

fn application(application: &ApplicationStatus) -> String {
    let mut sections = vec![application.release.as_ref().map_or_else(|| application.name.clone(), progress)];
    if let Some(release) = &application.release
        && !release.versions.is_empty()
    {
        sections.push(submissions_table(&release.versions, &application.traffic));
    }
    sections.push(placements(&application.locations));
    let listeners: Vec<_> = application.locations.iter().flat_map(listener_rows).collect();
    if !listeners.is_empty() {
        sections.push(table(["LOCATION", "LISTENER", "ADDRESS"], listeners));
    }
    if let Some(release) = &application.release {
        sections.extend(schedule_tables(release));
    }
    sections.join("\n\n")
}

/// A table of submissions. A version that was submitted several times has its traffic under the latest.
fn submissions_table(versions: &[FleetVersion], traffic: &BTreeMap<String, u32>) -> String {
    let rows = versions.iter().enumerate().map(|(index, FleetVersion { submission, version, submitted_at })| {
        let is_resubmitted = versions.iter().skip(index + 1).any(|later| later.version == *version);
        let share = if is_resubmitted { 0 } else { traffic.get(version).copied().unwrap_or(0) };
        [submission.to_string(), short_version(version), submitted_at.clone(), format!("{share}%")]
    });
    table(["SUBMISSION", "VERSION", "SUBMITTED", "TRAFFIC"], rows)
}

/// A table of the versions at each location, and then the locations' messages.
fn placements(locations: &[ApplicationAtLocation]) -> String {
    let rows = locations.iter().flat_map(placement_rows);
    let mut lines = vec![table(["LOCATION", "VERSION", "STATE", "HEALTHY", "TRAFFIC"], rows)];
    for location in locations.iter().filter(|location| !location.message.is_empty()) {
        lines.push(format!("{}: {}", location.name, location.message));
    }
    lines.join("\n")
}

fn placement_rows(location: &ApplicationAtLocation) -> Vec<[String; 5]> {
    if location.versions.is_empty() {
        return vec![[location.name.clone(), "-".into(), location.state.clone(), "-".into(), "-".into()]];
    }
    let rows = location.versions.iter().map(|placed| {
        [
            location.name.clone(),
            short_version(&placed.version),
            placed.state.clone(),
            format!("{}/{}", placed.healthy, placed.total),
            format!("{}%", placed.share),
        ]
    });
    rows.collect()
}

fn listener_rows(location: &ApplicationAtLocation) -> Vec<[String; 3]> {
    let row = |kind: &str, address: &str| [location.name.clone(), kind.into(), address.into()];
    let public = location.public_listeners.iter().map(|address| row("public", address));
    let private = location.private_listeners.iter().map(|address| row("private", address));
    public.chain(private).collect()
}

/// A table of each location's capacity and the sum, and a line for each location that does not count.
pub(super) fn capacity(capacity: &FleetCapacity) -> String {
    let locations = capacity.locations.iter().map(|location| (location.name.as_str(), location.totals.as_slice()));
    let mut lines = vec![figures::capacity_table("LOCATION", locations.chain([("total", capacity.totals.as_slice())]))];
    for location in capacity.locations.iter().filter(|location| !location.reachable) {
        lines.push(format!("{} is unreachable, and does not count: {}", location.name, location.problem));
    }
    lines.join("\n")
}
