//! A release's waves and steps, and when each would come.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    base::time::later,
    record::{
        fleet::{Release, ReleaseGoal},
        position::{Phase, Position},
    },
    rollout::fleet_ramp::RAMP,
    steps::StepKind,
};

/// The first location alone, then up to three waves that share the rest about 1:2:4.
pub(super) fn waves(mut locations: &[String]) -> Vec<Vec<String>> {
    let spare = locations.len().saturating_sub(4);
    let sizes = [1, 1 + spare / 7, 1 + (2 * spare + 3) / 7, usize::MAX];
    let waves =
        sizes.into_iter().map(|size| locations.split_off(..size.min(locations.len())).unwrap_or_default().to_vec());
    waves.filter(|wave| !wave.is_empty()).collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReleaseStage {
    /// From 0.
    pub wave: usize,
    /// What the wave's locations must have for its clock to run.
    pub share: u32,
    pub is_soak: bool,
    pub length: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Projected {
    pub stage: ReleaseStage,
    /// With all locations weighing the same.
    pub fleet_share: u32,
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Release {
    /// Each wave has an equal part of the time: four fifths to ramp, and the rest to soak.
    pub fn stages(&self) -> Vec<ReleaseStage> {
        // A location moves its own leases to new levels in waves, which is its ramp.
        let shares: &[u8] = if matches!(self.goal, ReleaseGoal::Levels { .. }) { &[0] } else { &RAMP };
        let part = u64::from(self.over_seconds) / self.waves.len().max(1) as u64;
        let held = part * 4 / 5 / shares.len() as u64;
        let stage = |wave, share: u8, is_soak, seconds| ReleaseStage {
            wave,
            share: share.into(),
            is_soak,
            length: Duration::from_secs(seconds),
        };
        let of_wave = |wave| {
            let ramp = shares.iter().map(move |share| stage(wave, *share, false, held));
            ramp.chain([stage(wave, 100, true, part - held * shares.len() as u64)])
        };
        (0..self.waves.len()).flat_map(of_wave).collect()
    }

    pub(super) fn steps(&self) -> Vec<StepKind> {
        self.stages().into_iter().map(|stage| StepKind::Soak(stage.length)).collect()
    }

    /// `None` after the last.
    pub fn stage(&self) -> Option<ReleaseStage> {
        self.stages().get(self.position.step as usize).copied()
    }

    /// What a location should have of the latest version. `None` before its wave.
    pub fn share_of(&self, location: &str) -> Option<u32> {
        let wave = self.waves.iter().position(|wave| wave.iter().any(|name| name == location))?;
        match self.stage() {
            Some(stage) if wave >= stage.wave => (wave == stage.wave).then_some(stage.share),
            _ => Some(100),
        }
    }

    /// The current step and those after it, if it ran from `now` and every location kept up.
    pub fn projection(&self, now: Timestamp) -> Vec<Projected> {
        if !matches!(self.position.phase, Phase::Running | Phase::Paused | Phase::Halted) {
            return Vec::new();
        }
        let size = |waves: usize| self.waves.iter().take(waves).map(Vec::len).sum::<usize>();
        let position = self.clocked();
        let (mut start, stages) =
            (position.resumed(now).since.0, self.stages().into_iter().skip(position.step as usize));
        let project = |(stage, end): (ReleaseStage, Timestamp)| {
            let (done, moving) = (size(stage.wave), size(stage.wave + 1) - size(stage.wave));
            let fleet_share = (100 * done + stage.share as usize * moving) / size(usize::MAX).max(1);
            Projected {
                stage,
                fleet_share: fleet_share.try_into().unwrap_or(100),
                start: std::mem::replace(&mut start, end),
                end,
            }
        };
        stages.zip(position.projection(&self.steps(), now)).map(project).collect()
    }

    /// When the current step would end.
    pub fn due(&self) -> Option<Timestamp> {
        let position = Some(self.clocked()).filter(|position| position.phase == Phase::Running)?;
        Some(later(position.since.0, self.stage()?.length))
    }
}

impl Release {
    /// Its position, paused if its clock stands still.
    pub fn clocked(&self) -> Position {
        match (self.position.phase, self.watch.stalled_at) {
            (Phase::Running, Some(since)) => self.position.stopped(Phase::Paused, String::new(), since),
            _ => self.position.clone(),
        }
    }

    /// Marks the locations of the waves that have begun.
    pub(crate) fn touch(&mut self) {
        let begun: Vec<String> = self.sites.keys().filter(|name| self.share_of(name).is_some()).cloned().collect();
        self.sites.iter_mut().for_each(|(name, location)| location.is_touched |= begun.contains(name));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn waves_start_with_one_location_and_never_shrink() {
        let sizes = |count: usize| {
            crate::fleet::schedule::waves(&vec![String::new(); count]).iter().map(Vec::len).collect::<Vec<_>>()
        };
        assert_eq!(
            [1, 3, 5, 8, 50].map(sizes),
            [vec![1], vec![1, 1, 1], vec![1, 1, 1, 2], vec![1, 1, 2, 4], vec![1, 7, 14, 28]]
        );
        assert!((1..=200).all(|count| sizes(count).is_sorted() && sizes(count).iter().sum::<usize>() == count));
    }
}
