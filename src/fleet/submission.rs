//! Writes a newly submitted version into a release's record.

use jiff::Timestamp;

use super::{schedule, targets::Targets};
use crate::record::{
    fleet::{HealthHistory, Location, Release, ReleaseGoal, Submission},
    position::{Phase, Position},
};

/// How many submissions the record lists.
const MAX_KEPT_VERSIONS: usize = 10;

impl Release {
    /// Whether this is the latest submission again, for the same locations. One that was aborted does not count.
    pub(super) fn is_repeated_by(&self, goal: &ReleaseGoal, targets: &Targets) -> bool {
        if matches!(self.position.phase, Phase::Aborting | Phase::Aborted) {
            return false;
        }
        // Two SDLs that give the same manifest are the same version, but levels come with options that must match too.
        let is_same_goal = matches!(goal, ReleaseGoal::Run { .. }) || *goal == self.goal;
        self.version() == targets.version
            && is_same_goal
            && self.waves.iter().map(Vec::len).sum::<usize>() == targets.locations.len()
            && targets.locations.iter().all(|(name, location)| self.has_in_a_wave(name, location))
    }

    /// Whether a wave has the location called `name`, with the lease and the group of `new`.
    fn has_in_a_wave(&self, name: &String, new: &Location) -> bool {
        self.locations.get(name).is_some_and(|old| old.lease == new.lease && old.group == new.group)
            && self.waves.iter().any(|wave| wave.contains(name))
    }

    /// Makes the version of `targets` the latest, and starts it from the first wave. Gives warnings.
    pub(super) fn start_version(
        &mut self,
        goal: &ReleaseGoal,
        targets: Targets,
        over_seconds: u32,
        epoch: u64,
        now: Timestamp,
    ) -> Vec<String> {
        // A version that supersedes an unfinished one keeps its way back, so that an abort goes back to before both.
        if self.position.phase.is_over() {
            self.since = epoch;
            for location in self.locations.values_mut() {
                location.is_touched = false;
                location.before = None;
            }
        }
        let warnings = self.set_locations(targets.locations);
        self.list_version(targets.version, now);
        self.goal = goal.clone();
        self.over_seconds = over_seconds;
        self.position = Position::start(now);
        self.watch = HealthHistory::start(now);
        self.start_attempt(epoch);
        self.mark_reached_locations();
        warnings
    }

    /// Begins a new epoch, in which a location where the version has failed tries it again.
    pub(super) fn start_attempt(&mut self, epoch: u64) {
        self.epoch = epoch;
        for location in self.locations.values_mut() {
            location.restarts = None;
        }
    }

    /// Divides `locations` into the waves, and lets go of all others. Gives warnings about what is left behind.
    fn set_locations(&mut self, locations: Vec<(String, Location)>) -> Vec<String> {
        let names: Vec<String> = locations.iter().map(|(name, _)| name.clone()).collect();
        let mut warnings = Vec::new();
        for name in self.waves.iter().flatten().filter(|name| !names.contains(name)) {
            warnings.push(format!("{name} is no longer named, and keeps what it has"));
        }
        for (name, location) in &mut self.locations {
            if !names.contains(name) {
                location.is_touched = false;
            }
        }
        for (name, new) in locations {
            let location = self.locations.entry(name.clone()).or_insert_with(|| new.clone());
            if location.lease != new.lease {
                warnings.push(format!("{name}: the lease {} is left running; close it there", location.lease));
            }
            location.lease = new.lease;
            location.group = new.group;
        }
        self.waves = schedule::waves(&names);
        warnings
    }

    /// Adds `version` to the submissions, and forgets the oldest if there are too many.
    fn list_version(&mut self, version: String, now: Timestamp) {
        let number = self.versions.last().map_or(1, |latest| latest.number.saturating_add(1));
        self.versions.push(Submission { number, version, submitted_at: now });
        let excess = self.versions.len().saturating_sub(MAX_KEPT_VERSIONS);
        self.versions.drain(..excess);
    }
}
