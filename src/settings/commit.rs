//! Commit levels: how many times over an operator sells a resource.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A factor from 1 to 100. A pod requests what its tenant leased divided by it.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(extend("minimum" = 1, "maximum" = 100))]
pub(crate) struct CommitLevel(f64);

impl TryFrom<f64> for CommitLevel {
    type Error = String;

    fn try_from(level: f64) -> Result<Self, String> {
        (1.0..=100.0)
            .contains(&level)
            .then_some(Self(level))
            .ok_or_else(|| "write a number from 1 to 100; 50% over-commit is 1.5".into())
    }
}

impl From<CommitLevel> for f64 {
    fn from(level: CommitLevel) -> Self {
        level.0
    }
}

impl CommitLevel {
    pub const NONE: Self = Self(1.0);

    pub fn parse(text: &str) -> Result<Self, String> {
        text.parse().unwrap_or(f64::NAN).try_into()
    }

    pub fn parse_percent(text: &str) -> Result<Self, String> {
        let percent = text.trim_end_matches('%').parse::<f64>().ok().filter(|percent| (0.0..=9900.0).contains(percent));
        // In this order 10% is exactly the level that `1.1` parses to.
        percent.map(|percent| Self((100.0 + percent) / 100.0)).ok_or_else(|| "write a percentage from 0 to 9900".into())
    }

    pub fn percent(self) -> f64 {
        ((self.0 - 1.0) * 1e6).round() / 1e4
    }

    /// The share of `leased` to request. Rounds as the Go provider does, so that equal levels give equal pods.
    #[expect(
        clippy::cast_precision_loss,
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "clamped below"
    )]
    pub fn request(self, leased: u64) -> u64 {
        if self == Self::NONE {
            return leased;
        }
        ((leased as f64 * (1.0 / self.0)).round() as u64).max(1).min(leased)
    }
}

impl fmt::Display for CommitLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct CommitLevels {
    pub cpu: CommitLevel,
    pub gpu: CommitLevel,
    pub memory: CommitLevel,
    pub storage: CommitLevel,
    /// No pod gets the Guaranteed QoS class, which it could never leave.
    pub burstable: bool,
}

impl Default for CommitLevels {
    fn default() -> Self {
        Self {
            cpu: CommitLevel::NONE,
            gpu: CommitLevel::NONE,
            memory: CommitLevel::NONE,
            storage: CommitLevel::NONE,
            burstable: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_round_as_the_go_providers_do() {
        let cases = [
            (1000, "2", 500),
            (100, "3", 33),
            (5, "2", 3),
            (250, "4", 63),
            (1, "3", 1),
            (536_870_912, "1.5", 357_913_941),
        ];
        for (leased, level, request) in cases {
            assert_eq!(CommitLevel::parse(level).unwrap().request(leased), request);
        }
    }

    #[test]
    fn a_percentage_keeps_its_fraction() {
        for (percent, level) in [("0", "1"), ("10", "1.1"), ("50", "1.5"), ("99", "1.99"), ("150", "2.5")] {
            assert_eq!(CommitLevel::parse_percent(percent), CommitLevel::parse(level));
            assert_eq!(CommitLevel::parse(level).unwrap().percent().to_string(), percent);
        }
    }
}
