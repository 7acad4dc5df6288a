//! A release's waves and stages, and when each would come.
//!
//! A wave is a set of locations. It goes through stages, each of which lasts a fixed time: a few that ramp up the
//! version's share of the traffic, and then a soak. The stages of all waves, in order, are the step machine's steps.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    base::time::add_duration,
    record::{
        fleet::{Release, ReleaseGoal},
        position::{Phase, Position},
    },
    rollout::fleet_ramp::RAMP,
    steps::StepKind,
};

/// Divides locations into waves: the first location alone, then up to three waves that share the rest about 1:2:4.
pub(super) fn waves(locations: &[String]) -> Vec<Vec<String>> {
    // Each of the four waves gets one location, and the spare ones are shared out in sevenths.
    let spare = locations.len().saturating_sub(4);
    let sizes = [1, 1 + spare / 7, 1 + (2 * spare + 3) / 7, usize::MAX];
    let mut waves = Vec::new();
    let mut remaining = locations;
    for size in sizes {
        let (wave, rest) = remaining.split_at(size.min(remaining.len()));
        if !wave.is_empty() {
            waves.push(wave.to_vec());
        }
        remaining = rest;
    }
    waves
}

/// One timed step of a wave.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReleaseStage {
    /// The wave's number, from 0.
    pub wave: usize,
    /// The percentage of the traffic that the version must have in the wave's locations for the stage's clock to run.
    pub share: u32,
    /// Whether it is the wave's last stage, which follows the ramp.
    pub is_soak: bool,
    pub length: Duration,
}

/// A stage, with when it would start and end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProjectedStage {
    pub stage: ReleaseStage,
    /// The version's percentage of the whole fleet's traffic, with all locations weighing the same.
    pub fleet_share: u32,
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Release {
    /// The stages of all waves. Each wave has an equal part of the time: four fifths to ramp, and the rest to soak.
    pub fn stages(&self) -> Vec<ReleaseStage> {
        // A location moves its own leases to new levels in waves, which is its ramp.
        let shares: &[u8] = if matches!(self.goal, ReleaseGoal::Levels { .. }) { &[0] } else { &RAMP };
        let wave_seconds = u64::from(self.over_seconds) / self.waves.len().max(1) as u64;
        let seconds_per_share = wave_seconds * 4 / 5 / shares.len() as u64;
        let soak_seconds = wave_seconds - seconds_per_share * shares.len() as u64;

        let mut stages = Vec::new();
        for wave in 0..self.waves.len() {
            for &share in shares {
                let length = Duration::from_secs(seconds_per_share);
                stages.push(ReleaseStage { wave, share: share.into(), is_soak: false, length });
            }
            stages.push(ReleaseStage { wave, share: 100, is_soak: true, length: Duration::from_secs(soak_seconds) });
        }
        stages
    }

    /// The stages as steps of the step machine.
    pub(super) fn steps(&self) -> Vec<StepKind> {
        self.stages().into_iter().map(|stage| StepKind::Soak(stage.length)).collect()
    }

    /// The current stage, or `None` after the last.
    pub fn stage(&self) -> Option<ReleaseStage> {
        self.stages().get(self.position.step as usize).copied()
    }

    /// The percentage of its traffic that a location should give the latest version, or `None` before its wave.
    pub fn share_of(&self, location: &str) -> Option<u32> {
        let wave = self.waves.iter().position(|wave| wave.iter().any(|name| name == location))?;
        match self.stage() {
            Some(stage) if wave > stage.wave => None,
            Some(stage) if wave == stage.wave => Some(stage.share),
            _ => Some(100),
        }
    }

    /// The current stage and those after it, if the release ran from `now` and every location kept up.
    pub fn projection(&self, now: Timestamp) -> Vec<ProjectedStage> {
        if !matches!(self.position.phase, Phase::Running | Phase::Paused | Phase::Halted) {
            return Vec::new();
        }
        let position = self.effective_position();
        let stages = self.stages().into_iter().skip(position.step as usize);
        let ends = position.projection(&self.steps(), now);

        let mut projection = Vec::new();
        let mut start = position.resumed(now).since.0;
        for (stage, end) in stages.zip(ends) {
            projection.push(ProjectedStage { stage, fleet_share: self.fleet_share(stage), start, end });
            start = end;
        }
        projection
    }

    /// The version's percentage of the whole fleet's traffic during `stage`.
    fn fleet_share(&self, stage: ReleaseStage) -> u32 {
        let total: usize = self.waves.iter().map(Vec::len).sum();
        let done: usize = self.waves.iter().take(stage.wave).map(Vec::len).sum();
        let ramping = self.waves.get(stage.wave).map_or(0, Vec::len);
        let share = (100 * done + stage.share as usize * ramping) / total.max(1);
        share.try_into().unwrap_or(100)
    }

    /// When the current stage will end, if its clock is running.
    pub fn stage_ends_at(&self) -> Option<Timestamp> {
        let position = self.effective_position();
        if position.phase != Phase::Running {
            return None;
        }
        Some(add_duration(position.since.0, self.stage()?.length))
    }

    /// The position to tell time by: a running release counts as paused while it waits for a location.
    pub(super) fn effective_position(&self) -> Position {
        match (self.position.phase, self.watch.stalled_at) {
            (Phase::Running, Some(stalled_at)) => self.position.stopped(Phase::Paused, String::new(), stalled_at),
            _ => self.position.clone(),
        }
    }

    /// Marks the locations whose waves have begun as touched.
    ///
    /// The mark is stored before a location is told anything, so an abort knows where to go.
    pub(super) fn mark_reached_locations(&mut self) {
        let reached: Vec<String> =
            self.locations.keys().filter(|name| self.share_of(name).is_some()).cloned().collect();
        for (name, location) in &mut self.locations {
            if reached.contains(name) {
                location.is_touched = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::waves;

    #[test]
    fn waves_start_with_one_location_and_never_shrink() {
        let sizes = |count: usize| waves(&vec![String::new(); count]).iter().map(Vec::len).collect::<Vec<_>>();
        assert_eq!(
            [1, 3, 5, 8, 50].map(sizes),
            [vec![1], vec![1, 1, 1], vec![1, 1, 1, 2], vec![1, 1, 2, 4], vec![1, 7, 14, 28]]
        );
        assert!((1..=200).all(|count| sizes(count).is_sorted() && sizes(count).iter().sum::<usize>() == count));
    }
}
