//! Turns what the operator asks into a release's next record, or refuses it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::schedule;
use crate::{
    base::{diagnostic::quote, rejection::Rejection, time::floored},
    lease::{LeaseId, dns},
    record::{
        fleet::{HealthHistory, LEVELS_RELEASE_NAME, Location, LocationAccess, Release, ReleaseGoal, Submission},
        format::FORMAT,
        handled_requests::HandledRequests,
        position::{Phase, Position},
        tuning::Levels,
    },
    sdl::Document,
};

pub(crate) const MAX_LOCATIONS: usize = 200;
const MAX_DOCUMENT_BYTES: usize = 512 << 10;
const MAX_SECONDS: u32 = 30 * 24 * 3600;
const KEPT_VERSIONS: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LocationInput {
    pub name: String,
    pub access: LocationAccess,
    pub lease: Option<LeaseId>,
    pub group: Option<String>,
}

/// Travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReleaseCommand {
    /// Makes a retry harmless.
    #[serde(default)]
    pub request_id: String,
    pub name: String,
    pub locations: Vec<LocationInput>,
    pub verb: ReleaseAction,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ReleaseAction {
    Submit { goal: ReleaseGoal, over_seconds: u32 },
    Pause,
    Resume,
    Abort,
    Kill,
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), Rejection> {
    if holds { Ok(()) } else { Err(Rejection::Invalid(fault())) }
}

pub(crate) fn check_name(name: &str) -> Result<(), Rejection> {
    require(dns::is_label(name), || format!("{} is not a name; use up to 63 of a-z, 0-9 and `-`", quote(name)))
}

/// The result equals `old` if there is nothing to store. It comes with warnings.
pub(crate) fn decide(
    command: &ReleaseCommand,
    old: Option<&Release>,
    now: Timestamp,
) -> Result<(Release, Vec<String>), Rejection> {
    if let Some(old) = old.filter(|old| old.handled_requests.contains(&command.request_id)) {
        return Ok((old.clone(), Vec::new()));
    }
    let (mut release, warnings) = next(command, old, now)?;
    if old != Some(&release) {
        release.handled_requests.add(&command.request_id);
    }
    Ok((release, warnings))
}

fn next(command: &ReleaseCommand, old: Option<&Release>, now: Timestamp) -> Result<(Release, Vec<String>), Rejection> {
    let ReleaseCommand { name, locations, verb, .. } = command;
    check_name(name)?;
    require(locations.len() <= MAX_LOCATIONS, || format!("a fleet has up to {MAX_LOCATIONS} locations"))?;
    let mut names = BTreeSet::new();
    for location in locations {
        check_name(&location.name)?;
        require(names.insert(&location.name), || format!("two locations are called {}; rename one", location.name))?;
    }
    let is_levels = matches!(verb, ReleaseAction::Submit { goal: ReleaseGoal::Levels { .. }, .. });
    let is_ending_or_starting = matches!(verb, ReleaseAction::Submit { .. } | ReleaseAction::Kill);
    require(!is_ending_or_starting || is_levels == (name == LEVELS_RELEASE_NAME), || {
        format!("{LEVELS_RELEASE_NAME} is no application; it is what `fleet tune` changes")
    })?;

    let mut release = match old {
        Some(old) if old.goal == ReleaseGoal::Killed && !matches!(verb, ReleaseAction::Kill) => {
            return Err(Rejection::Conflict(format!("{name} was killed, and stays so; deploy under another name")));
        }
        Some(old) => old.clone(),
        None if is_ending_or_starting => Release::blank(name, now),
        None => {
            return Err(Rejection::NotFound(format!(
                "there is no release {name}; `leasehold fleet status` lists them"
            )));
        }
    };
    for LocationInput { name, access, .. } in locations {
        release.sites.get_mut(name).into_iter().for_each(|location| location.access = access.clone());
    }
    let (mut warnings, epoch) = (Vec::new(), now.as_millisecond().unsigned_abs().max(release.epoch.saturating_add(1)));
    let now = floored(now);
    match (verb, release.position.phase) {
        (ReleaseAction::Submit { goal, over_seconds }, _) => {
            require(*over_seconds <= MAX_SECONDS, || "a release lasts up to 30 days".into())?;
            let (version, targets) = targets(name, goal, locations, &mut warnings)?;
            if !release.is_at(&version, goal, &targets) {
                warnings.extend(release.submit(version, targets, epoch, now));
                (release.goal, release.over_seconds) = (goal.clone(), *over_seconds);
                release.touch();
            }
        }
        (ReleaseAction::Pause, Phase::Running) => {
            release.position =
                release.position.stopped(Phase::Paused, String::new(), release.watch.stalled_at.unwrap_or(now));
        }
        (ReleaseAction::Pause, Phase::Paused | Phase::Halted)
        | (ReleaseAction::Resume, Phase::Running)
        | (ReleaseAction::Abort, Phase::Aborting) => {}
        (ReleaseAction::Abort, Phase::Aborted) if release.position.reason.is_empty() => {}
        (ReleaseAction::Resume, phase @ (Phase::Paused | Phase::Halted)) => {
            (release.position, release.watch) = (release.position.resumed(now), HealthHistory::start(now));
            release.sites.values_mut().for_each(|location| location.is_resumed = location.before.is_some());
            if phase == Phase::Halted {
                release.renew(epoch);
            }
        }
        (ReleaseAction::Pause | ReleaseAction::Resume, _) => {
            return Err(Rejection::Conflict(format!(
                "{name} is {}, so it has no wave to pause or resume",
                release.state()
            )));
        }
        (ReleaseAction::Abort, _) => release.go_back(epoch, now),
        (ReleaseAction::Kill, _) => {
            for location in locations {
                release.sites.entry(location.name.clone()).or_insert_with(|| stored_location(name, location, None));
            }
            for (name, location) in &mut release.sites {
                location.is_touched = names.is_empty() || names.contains(name);
                warnings.extend(
                    (!location.is_touched).then(|| {
                        format!("{name} is no longer named, so its lease {} is left as it is", location.lease)
                    }),
                );
            }
            release.goal = ReleaseGoal::Killed;
            release.go_back(epoch, now);
        }
    }
    Ok((release, warnings))
}

fn stored_location(application: &str, location: &LocationInput, group: Option<String>) -> Location {
    let lease = location.lease.clone().unwrap_or_else(|| LeaseId::of_application(application));
    Location {
        access: location.access.clone(),
        lease,
        group,
        is_touched: false,
        is_resumed: false,
        before: None,
        restarts: None,
    }
}

type Targets = Vec<(String, Location)>;

/// The version, and the locations that get it, in order.
fn targets(
    name: &str,
    goal: &ReleaseGoal,
    locations: &[LocationInput],
    warnings: &mut Vec<String>,
) -> Result<(String, Targets), Rejection> {
    require(!locations.is_empty(), || "the fleet has no location; list one".into())?;
    let everywhere =
        || locations.iter().map(|location| (location.name.clone(), stored_location(name, location, None))).collect();
    let text = match goal {
        ReleaseGoal::Run { document } => document,
        ReleaseGoal::Levels { levels, .. } if *levels != Levels::default() => {
            return Ok((levels.to_string(), everywhere()));
        }
        _ => return Err(Rejection::Invalid("no level is given; name one, such as --cpu 3".into())),
    };
    require(text.len() <= MAX_DOCUMENT_BYTES, || {
        "a fleet takes a file of up to 512 KiB; move large values into the image".into()
    })?;
    let document = Document::parse(text.as_bytes())?;
    let (version, groups) = (document.manifest().version().to_string(), document.manifest().groups());
    if groups.len() == 1 {
        return Ok((version, everywhere()));
    }
    let mut targets = Targets::new();
    for location in locations {
        let group = location.group.as_ref().unwrap_or(&location.name);
        if groups.iter().any(|it| it.name == *group) {
            targets.push((location.name.clone(), stored_location(name, location, Some(group.clone()))));
        } else {
            warnings.push(format!("{} is left out, as the file has no group {}", location.name, quote(group)));
        }
    }
    for group in groups {
        require(targets.iter().any(|(_, location)| location.group.as_ref() == Some(&group.name)), || {
            format!("no location runs the group {}; give one that name, or that `group`", quote(&group.name))
        })?;
    }
    Ok((version, targets))
}

impl Release {
    fn blank(name: &str, now: Timestamp) -> Self {
        Self {
            format: FORMAT,
            name: name.into(),
            epoch: 0,
            since: 0,
            versions: Vec::new(),
            goal: ReleaseGoal::Run { document: String::new() },
            sites: [].into(),
            waves: Vec::new(),
            over_seconds: 0,
            position: Position::start(now).stopped(Phase::Aborted, String::new(), now),
            watch: HealthHistory::start(now),
            handled_requests: HandledRequests::default(),
        }
    }

    /// Whether this is the latest submission again.
    fn is_at(&self, version: &str, goal: &ReleaseGoal, targets: &Targets) -> bool {
        let is_known = |(name, new): &(String, Location)| {
            self.sites.get(name).is_some_and(|old| (&old.lease, &old.group) == (&new.lease, &new.group))
        };
        let is_wanted = !matches!(self.position.phase, Phase::Aborting | Phase::Aborted);
        let is_same = self.version() == version && (matches!(goal, ReleaseGoal::Run { .. }) || *goal == self.goal);
        is_wanted
            && is_same
            && self.waves.iter().map(Vec::len).sum::<usize>() == targets.len()
            && targets.iter().all(|target| is_known(target) && self.waves.iter().any(|wave| wave.contains(&target.0)))
    }

    fn submit(&mut self, version: String, targets: Targets, epoch: u64, now: Timestamp) -> Vec<String> {
        if self.position.phase.is_over() {
            self.since = epoch;
            self.sites.values_mut().for_each(|location| (location.is_touched, location.before) = (false, None));
        }
        let names: Vec<String> = targets.iter().map(|(name, _)| name.clone()).collect();
        let dropped = self.waves.iter().flatten().filter(|name| !names.contains(name));
        let mut warnings: Vec<String> =
            dropped.map(|name| format!("{name} is no longer named, and keeps what it has")).collect();
        self.sites.iter_mut().for_each(|(name, location)| location.is_touched &= names.contains(name));
        for (name, new) in targets {
            let location = self.sites.entry(name.clone()).or_insert_with(|| new.clone());
            if location.lease != new.lease {
                warnings.push(format!("{name}: the lease {} is left running; close it there", location.lease));
            }
            (location.lease, location.group) = (new.lease, new.group);
        }
        let number = self.versions.last().map_or(1, |latest| latest.number.saturating_add(1));
        self.versions.push(Submission { number, version, submitted_at: now });
        self.versions.drain(..self.versions.len().saturating_sub(KEPT_VERSIONS));
        (self.waves, self.position, self.watch) =
            (schedule::waves(&names), Position::start(now), HealthHistory::start(now));
        self.renew(epoch);
        warnings
    }

    /// A location where the version has failed then tries it again.
    fn renew(&mut self, epoch: u64) {
        self.epoch = epoch;
        self.sites.values_mut().for_each(|location| location.restarts = None);
    }

    fn go_back(&mut self, epoch: u64, now: Timestamp) {
        self.position = Position { phase: Phase::Aborting, step: self.position.step, ..Position::start(now) };
        (self.epoch, self.watch) = (epoch, HealthHistory::start(now));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::sdl::sample::sdl;

    /// Each location's group, and the warnings. The file has the groups `dc` and `west`.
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
        let placed = |name: &String| format!("{name}={}", release.sites[name].group.as_ref().unwrap());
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
        let resumed = resume("first", &halt(Release::blank("shop", now)));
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
