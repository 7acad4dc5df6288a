//! Turns what the operator asks into a release's next record, or refuses it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::targets;
pub(crate) use super::targets::LocationInput;
use crate::{
    base::{diagnostic::quote, rejection::Rejection, time::floor_to_second},
    lease::dns,
    record::{
        fleet::{HealthHistory, LEVELS_RELEASE_NAME, Release, ReleaseGoal},
        format::FORMAT,
        handled_requests::HandledRequests,
        position::{Phase, Position},
    },
};

pub(crate) const MAX_LOCATIONS: usize = 200;
const MAX_RELEASE_SECONDS: u32 = 30 * 24 * 3600;

/// A `leasehold fleet` command about one release. It travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReleaseCommand {
    /// The id by which a retry is recognized, which makes it harmless.
    #[serde(default)]
    pub request_id: String,
    /// The release's name: an application's, or [`LEVELS_RELEASE_NAME`].
    pub name: String,
    /// The locations of the fleet file, in the order in which they get a release.
    pub locations: Vec<LocationInput>,
    pub verb: ReleaseAction,
}

/// What a [`ReleaseCommand`] does.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ReleaseAction {
    /// Starts a new version, whose waves together take `over_seconds`.
    Submit { goal: ReleaseGoal, over_seconds: u32 },
    /// Holds every location at its share.
    Pause,
    /// Goes on after a pause, or tries again after a halt.
    Resume,
    /// Takes each location back to what it had before, even if the waves are done.
    Abort,
    /// Closes the application in every location, for good.
    Kill,
}

impl ReleaseAction {
    /// Whether the action brings an SDL or a manifest to read.
    pub fn has_file(&self) -> bool {
        matches!(self, Self::Submit { goal: ReleaseGoal::Run { .. }, .. })
    }

    /// Whether the action makes a record for a release that has none.
    fn creates_release(&self) -> bool {
        matches!(self, Self::Submit { .. } | Self::Kill)
    }
}

/// Refuses a name of a release or a location that is no DNS label.
pub(crate) fn check_name(name: &str) -> Result<(), Rejection> {
    if !dns::is_label(name) {
        return Err(Rejection::Invalid(format!("{} is not a name; use up to 63 of a-z, 0-9 and `-`", quote(name))));
    }
    Ok(())
}

/// The record as `command` leaves it, and warnings for the operator. It equals `old` if there is nothing to store.
pub(crate) fn decide(
    command: &ReleaseCommand,
    old: Option<&Release>,
    now: Timestamp,
) -> Result<(Release, Vec<String>), Rejection> {
    if let Some(old) = old
        && old.handled_requests.contains(&command.request_id)
    {
        return Ok((old.clone(), Vec::new()));
    }
    validate(command)?;
    let mut release = release_to_change(command, old, now)?;
    let warnings = apply(command, &mut release, now)?;
    if old != Some(&release) {
        release.handled_requests.add(&command.request_id);
    }
    Ok((release, warnings))
}

/// Checks the names in `command`, and the number of its locations.
fn validate(command: &ReleaseCommand) -> Result<(), Rejection> {
    check_name(&command.name)?;
    if command.locations.len() > MAX_LOCATIONS {
        return Err(Rejection::Invalid(format!("a fleet has up to {MAX_LOCATIONS} locations")));
    }
    let mut names = BTreeSet::new();
    for location in &command.locations {
        check_name(&location.name)?;
        let is_new = names.insert(&location.name);
        if !is_new {
            return Err(Rejection::Invalid(format!("two locations are called {}; rename one", location.name)));
        }
    }
    let submits_levels = matches!(command.verb, ReleaseAction::Submit { goal: ReleaseGoal::Levels { .. }, .. });
    let is_named_for_levels = command.name == LEVELS_RELEASE_NAME;
    if command.verb.creates_release() && submits_levels != is_named_for_levels {
        return Err(Rejection::Invalid(format!(
            "{LEVELS_RELEASE_NAME} is no application; it is what `fleet tune` changes"
        )));
    }
    Ok(())
}

/// The record that `command` starts from: a copy of `old`, or a blank one.
fn release_to_change(command: &ReleaseCommand, old: Option<&Release>, now: Timestamp) -> Result<Release, Rejection> {
    let name = &command.name;
    match old {
        Some(old) if old.goal == ReleaseGoal::Killed && !matches!(command.verb, ReleaseAction::Kill) => {
            Err(Rejection::Conflict(format!("{name} was killed, and stays so; deploy under another name")))
        }
        Some(old) => Ok(old.clone()),
        None if command.verb.creates_release() => Ok(blank_release(name, now)),
        None => Err(Rejection::NotFound(format!("there is no release {name}; `leasehold fleet status` lists them"))),
    }
}

/// A release with no version and no location. It counts as aborted, so no submission is a repeat of it.
fn blank_release(name: &str, now: Timestamp) -> Release {
    Release {
        format: FORMAT,
        name: name.into(),
        epoch: 0,
        since: 0,
        versions: Vec::new(),
        goal: ReleaseGoal::Run { document: String::new() },
        locations: BTreeMap::new(),
        waves: Vec::new(),
        over_seconds: 0,
        position: Position::start(now).stopped(Phase::Aborted, String::new(), now),
        watch: HealthHistory::start(now),
        handled_requests: HandledRequests::default(),
    }
}

/// Changes `release` as `command` asks, and gives warnings.
fn apply(command: &ReleaseCommand, release: &mut Release, now: Timestamp) -> Result<Vec<String>, Rejection> {
    // Every command renews the credentials of the locations that it lists.
    for input in &command.locations {
        if let Some(location) = release.locations.get_mut(&input.name) {
            location.access = input.access.clone();
        }
    }

    // A new epoch is the time in milliseconds, or one more than the last if the clock has not passed that.
    let new_epoch = now.as_millisecond().unsigned_abs().max(release.epoch.saturating_add(1));
    let now = floor_to_second(now);
    let mut warnings = Vec::new();
    match &command.verb {
        ReleaseAction::Submit { goal, over_seconds } => {
            if *over_seconds > MAX_RELEASE_SECONDS {
                return Err(Rejection::Invalid("a release lasts up to 30 days".into()));
            }
            let targets = targets::choose(&command.name, goal, &command.locations, &mut warnings)?;
            if !release.is_repeated_by(goal, &targets) {
                warnings.extend(release.start_version(goal, targets, *over_seconds, new_epoch, now));
            }
        }
        ReleaseAction::Pause => pause(command, release, now)?,
        ReleaseAction::Resume => resume(command, release, new_epoch, now)?,
        ReleaseAction::Abort => abort(release, new_epoch, now),
        ReleaseAction::Kill => warnings.extend(kill(command, release, new_epoch, now)),
    }
    Ok(warnings)
}

fn pause(command: &ReleaseCommand, release: &mut Release, now: Timestamp) -> Result<(), Rejection> {
    match release.position.phase {
        Phase::Running => {
            // The time for which the clock has already stood still is part of the pause.
            let paused_at = release.watch.stalled_at.unwrap_or(now);
            release.position = release.position.stopped(Phase::Paused, String::new(), paused_at);
            Ok(())
        }
        Phase::Paused | Phase::Halted => Ok(()),
        Phase::Done | Phase::Aborting | Phase::Aborted => Err(has_no_wave(command, release)),
    }
}

fn resume(command: &ReleaseCommand, release: &mut Release, new_epoch: u64, now: Timestamp) -> Result<(), Rejection> {
    match release.position.phase {
        Phase::Running => return Ok(()),
        Phase::Done | Phase::Aborting | Phase::Aborted => return Err(has_no_wave(command, release)),
        Phase::Paused => {}
        Phase::Halted => release.start_attempt(new_epoch),
    }
    release.position = release.position.resumed(now);
    release.watch = HealthHistory::start(now);
    // Only a location whose old levels are noted can have a change of levels to resume.
    for location in release.locations.values_mut() {
        location.is_resumed = location.before.is_some();
    }
    Ok(())
}

fn has_no_wave(command: &ReleaseCommand, release: &Release) -> Rejection {
    Rejection::Conflict(format!("{} is {}, so it has no wave to pause or resume", command.name, release.state()))
}

fn abort(release: &mut Release, new_epoch: u64, now: Timestamp) {
    match release.position.phase {
        Phase::Aborting => {}
        // An abort that some location failed at has a reason, and can be repeated.
        Phase::Aborted if release.position.reason.is_empty() => {}
        _ => start_aborting(release, new_epoch, now),
    }
}

/// Closes the application in the locations that `command` lists, or in all if it lists none. Gives warnings.
fn kill(command: &ReleaseCommand, release: &mut Release, new_epoch: u64, now: Timestamp) -> Vec<String> {
    for input in &command.locations {
        release.locations.entry(input.name.clone()).or_insert_with(|| input.to_stored(&command.name, None));
    }
    let mut warnings = Vec::new();
    for (name, location) in &mut release.locations {
        location.is_touched = command.locations.is_empty() || command.locations.iter().any(|input| input.name == *name);
        if !location.is_touched {
            warnings.push(format!("{name} is no longer named, so its lease {} is left as it is", location.lease));
        }
    }
    release.goal = ReleaseGoal::Killed;
    start_aborting(release, new_epoch, now);
    warnings
}

fn start_aborting(release: &mut Release, new_epoch: u64, now: Timestamp) {
    release.position = Position { phase: Phase::Aborting, step: release.position.step, ..Position::start(now) };
    release.epoch = new_epoch;
    release.watch = HealthHistory::start(now);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{record::fleet::LocationAccess, sdl::sample::sdl};

    /// Submits an SDL that has the groups `dc` and `west`. Gives each location's group, and the warnings.
    fn submit(locations: &[(&str, Option<&str>)]) -> Result<(Vec<String>, Vec<String>), String> {
        let mut file: Value = serde_json::from_str(&sdl(&json!({"web": {}}))).unwrap();
        file["profiles"]["placement"]["west"] = file["profiles"]["placement"]["dc"].clone();
        file["deployment"]["web"]["west"] = json!({"profile": "web", "count": 2});
        let location = |(name, group): &(&str, Option<&str>)| LocationInput {
            name: (*name).into(),
            access: LocationAccess::default(),
            lease: None,
            group: group.map(Into::into),
        };
        let verb = ReleaseAction::Submit { goal: ReleaseGoal::Run { document: file.to_string() }, over_seconds: 0 };
        let command = ReleaseCommand {
            request_id: "submit".into(),
            name: "shop".into(),
            locations: locations.iter().map(location).collect(),
            verb,
        };
        let (release, warnings) =
            decide(&command, None, Timestamp::UNIX_EPOCH).map_err(|refusal| refusal.to_string())?;
        let placed = |name: &String| format!("{name}={}", release.locations[name].group.as_ref().unwrap());
        Ok((release.waves.iter().flatten().map(placed).collect(), warnings))
    }

    #[test]
    fn a_resume_that_is_sent_again_does_not_end_a_later_halt() {
        let now = Timestamp::UNIX_EPOCH;
        let halt = |release: Release| Release {
            position: Position::start(now).stopped(Phase::Halted, "a pod died".into(), now),
            ..release
        };
        let resume = |id: &str, release: &Release| {
            let command = ReleaseCommand {
                request_id: id.into(),
                name: "shop".into(),
                locations: Vec::new(),
                verb: ReleaseAction::Resume,
            };
            decide(&command, Some(release), now).unwrap().0
        };
        let resumed = resume("first", &halt(blank_release("shop", now)));
        assert_eq!(resumed.position.phase, Phase::Running);
        let halted_again = halt(resumed);
        assert_eq!(resume("first", &halted_again).position.phase, Phase::Halted);
        assert_eq!(resume("second", &halted_again).position.phase, Phase::Running);
    }

    #[test]
    fn a_location_runs_the_group_that_it_names_or_is_named_after() {
        let (placed, warnings) = submit(&[("west", None), ("north", None), ("east", Some("dc"))]).unwrap();
        assert_eq!(placed, ["west=west", "east=dc"]);
        assert!(matches!(&warnings[..], [only] if only.starts_with("north is left out")), "{warnings:?}");
        assert!(submit(&[("west", None)]).unwrap_err().starts_with("no location runs the group"));
    }
}
