//! How `fleet` shows things as text.

use super::status::{Application, Capacity, Presence, Status};
use crate::{
    cli::{capacity, output::table},
    client::proto::wire::{FleetRelease, FleetStep},
};

/// Of a manifest's hash.
fn short(version: &str) -> String {
    if version.contains(' ') { version.into() } else { version.chars().take(12).collect() }
}

fn step(step: &FleetStep) -> String {
    match (step.step.as_str(), step.share) {
        ("ramp", 0) => "move the leases".into(),
        ("ramp", share) => format!("ramp to {share}%"),
        (other, _) => other.into(),
    }
}

pub(in crate::cli) fn progress(release: &FleetRelease) -> String {
    let place = release
        .schedule
        .first()
        .filter(|_| release.state != "Planned")
        .map(|it| format!(", wave {} of {}, {}", it.wave, release.waves.len(), step(it)));
    let reason = if release.reason.is_empty() { String::new() } else { format!(" ({})", release.reason) };
    format!("{}: {}{}{reason}", release.name, release.state, place.unwrap_or_default())
}

fn plan(release: &FleetRelease) -> Vec<String> {
    let waves =
        release.waves.iter().map(|wave| [wave.number.to_string(), wave.state.clone(), wave.locations.join(", ")]);
    let steps = release
        .schedule
        .iter()
        .map(|it| [it.starts_at.clone(), it.wave.to_string(), step(it), format!("{}%", it.fleet_share)]);
    let Some(last) = release.schedule.last() else { return Vec::new() };
    let end = [last.ends_at.clone(), String::new(), "done".into(), "100%".into()];
    vec![
        table(["WAVE", "STATE", "LOCATIONS"], waves),
        table(["FROM", "WAVE", "STEP", "FLEET TRAFFIC"], steps.chain([end])),
    ]
}

pub(in crate::cli) fn release(release: &FleetRelease) -> String {
    let latest = release
        .versions
        .last()
        .map(|it| format!("\nsubmission {}: {}, at {}", it.submission, short(&it.version), it.submitted_at));
    [progress(release) + &latest.unwrap_or_default()].into_iter().chain(plan(release)).collect::<Vec<_>>().join("\n\n")
}

fn placed(location: &Presence) -> Vec<[String; 5]> {
    let name = || location.name.clone();
    let rows = location.versions.iter().map(|it| {
        [name(), short(&it.version), it.state.clone(), format!("{}/{}", it.healthy, it.total), format!("{}%", it.share)]
    });
    let none =
        location.versions.is_empty().then(|| [name(), "-".into(), location.state.clone(), "-".into(), "-".into()]);
    rows.chain(none).collect()
}

fn listeners(location: &Presence) -> impl Iterator<Item = [String; 3]> {
    let all = [("public", &location.public_listeners), ("private", &location.private_listeners)];
    all.into_iter().flat_map(move |(kind, addresses)| {
        addresses.iter().map(move |address| [location.name.clone(), kind.into(), address.clone()])
    })
}

fn application(it: &Application) -> String {
    let mut parts = vec![it.release.as_ref().map_or_else(|| it.name.clone(), progress)];
    if let Some(release) = it.release.as_ref().filter(|release| !release.versions.is_empty()) {
        let versions = release.versions.iter().enumerate().map(|(index, version)| {
            let is_resubmitted = release.versions.iter().skip(index + 1).any(|later| later.version == version.version);
            let share = it.traffic.get(&version.version).filter(|_| !is_resubmitted).unwrap_or(&0);
            [version.submission.to_string(), short(&version.version), version.submitted_at.clone(), format!("{share}%")]
        });
        parts.push(table(["SUBMISSION", "VERSION", "SUBMITTED", "TRAFFIC"], versions));
    }
    let messages =
        it.locations.iter().filter(|it| !it.message.is_empty()).map(|it| format!("\n{}: {}", it.name, it.message));
    parts.push(
        table(["LOCATION", "VERSION", "STATE", "HEALTHY", "TRAFFIC"], it.locations.iter().flat_map(placed))
            + &messages.collect::<String>(),
    );
    let listeners: Vec<_> = it.locations.iter().flat_map(listeners).collect();
    parts.extend((!listeners.is_empty()).then(|| table(["LOCATION", "LISTENER", "ADDRESS"], listeners)));
    parts.extend(it.release.iter().flat_map(plan));
    parts.join("\n\n")
}

pub(in crate::cli) fn status(status: &Status) -> String {
    let locations = status.locations.iter().map(|it| {
        let state = if it.reachable { "reachable" } else { "unreachable" };
        [it.name.clone(), state.into(), capacity::levels(it.levels).to_string(), it.change.clone()]
    });
    let unseen = status.locations.iter().filter(|it| !it.reachable).map(|it| format!("{}: {}", it.name, it.problem));
    let head = [table(["LOCATION", "STATE", "COMMIT LEVELS", "CHANGE"], locations)]
        .into_iter()
        .chain(unseen)
        .chain(status.problems.iter().cloned());
    let parts = [head.collect::<Vec<_>>().join("\n")].into_iter().chain(status.applications.iter().map(application));
    parts.chain(status.commit_levels.iter().map(release)).collect::<Vec<_>>().join("\n\n\n")
}

pub(in crate::cli) fn capacity(all: &Capacity) -> String {
    let parts = all
        .locations
        .iter()
        .map(|it| (it.name.as_str(), it.totals.as_slice()))
        .chain([("total", all.totals.as_slice())]);
    let unseen = all
        .locations
        .iter()
        .filter(|it| !it.reachable)
        .map(|it| format!("{} is unreachable, and does not count: {}", it.name, it.problem));
    [capacity::figures("LOCATION", parts)].into_iter().chain(unseen).collect::<Vec<_>>().join("\n")
}
