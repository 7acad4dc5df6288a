//! Commit levels: how many times over an operator sells a resource.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_LEVEL: u16 = 100;
/// [`MAX_LEVEL`] as a percentage of over-commit.
const MAX_PERCENT: u16 = (MAX_LEVEL - 1) * 100;

/// A commit level that is not a number, or is out of range.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CommitLevelError {
    #[error("write a number from 1 to {max}; 50% over-commit is 1.5")]
    Level { max: u16 },
    #[error("write a percentage from 0 to {max}")]
    Percent { max: u16 },
}

/// A factor from 1 to 100. A pod requests what its tenant leased divided by it.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(extend("minimum" = 1, "maximum" = 100))]
pub(crate) struct CommitLevel(f64);

impl TryFrom<f64> for CommitLevel {
    type Error = CommitLevelError;

    fn try_from(level: f64) -> Result<Self, CommitLevelError> {
        let is_in_range = (1.0..=f64::from(MAX_LEVEL)).contains(&level);
        if is_in_range { Ok(Self(level)) } else { Err(CommitLevelError::Level { max: MAX_LEVEL }) }
    }
}

impl From<CommitLevel> for f64 {
    fn from(level: CommitLevel) -> Self {
        level.0
    }
}

impl CommitLevel {
    /// No over-commit: a pod requests all that is leased.
    pub const NONE: Self = Self(1.0);

    /// The highest level that is a multiple of 0.05 and at most `level`, or 1.
    pub fn rounded_down(level: f64) -> Self {
        // The small term keeps a multiple that a float holds a hair too low.
        let twentieths = (level * 20.0 + 1e-9).floor();
        Self::try_from((twentieths / 20.0).min(MAX_LEVEL.into())).unwrap_or(Self::NONE)
    }

    #[must_use]
    pub fn min(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }

    pub fn parse(text: &str) -> Result<Self, CommitLevelError> {
        let level: f64 = text.parse().map_err(|_| CommitLevelError::Level { max: MAX_LEVEL })?;
        Self::try_from(level)
    }

    /// Parses a percentage of over-commit, as the Go provider takes it: 50 is level 1.5.
    pub fn parse_percent(text: &str) -> Result<Self, CommitLevelError> {
        match text.trim_end_matches('%').parse::<f64>() {
            // In this order 10% is exactly the level that `1.1` parses to.
            Ok(percent) if (0.0..=f64::from(MAX_PERCENT)).contains(&percent) => Ok(Self((100.0 + percent) / 100.0)),
            _ => Err(CommitLevelError::Percent { max: MAX_PERCENT }),
        }
    }

    /// Returns the level as a percentage of over-commit, to four decimal places.
    pub fn percent(self) -> f64 {
        ((self.0 - 1.0) * 1e6).round() / 1e4
    }

    /// Returns the share of `leased` to request.
    ///
    /// It rounds as the Go provider does, so that equal levels give equal pods.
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

/// A risk that is not a percentage, or is out of range.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("write a percentage from 0.0001% to 50%, with its sign, such as 0.5%")]
pub(crate) struct RiskError;

/// A share of the time, from 0.000001 to 0.5.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub(crate) struct Risk(f64);

impl TryFrom<f64> for Risk {
    type Error = RiskError;

    fn try_from(share: f64) -> Result<Self, RiskError> {
        if (1e-6..=0.5).contains(&share) { Ok(Self(share)) } else { Err(RiskError) }
    }
}

impl From<Risk> for f64 {
    fn from(risk: Risk) -> Self {
        risk.0
    }
}

impl Risk {
    /// CPU that runs short slows pods down.
    pub const DEFAULT_FOR_CPU: Self = Self(0.01);
    /// Memory that runs short kills them.
    pub const DEFAULT_FOR_MEMORY: Self = Self(0.0001);

    /// Parses a percentage. The sign is needed, since `0.01` could mean 1% or 0.01%.
    pub fn parse(text: &str) -> Result<Self, RiskError> {
        let percent = text.strip_suffix('%').ok_or(RiskError)?.trim();
        // Moving the decimal point in the text gives exactly the share that was written.
        Self::try_from(format!("{percent}e-2").parse::<f64>().map_err(|_| RiskError)?)
    }
}

/// The commit level of each resource.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct CommitLevels {
    pub cpu: CommitLevel,
    pub gpu: CommitLevel,
    pub memory: CommitLevel,
    pub storage: CommitLevel,
    /// Whether to keep pods out of the Guaranteed QoS class, which they could never leave.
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
    fn a_risk_needs_its_percent_sign() {
        assert_eq!(["1%", "0.01%"].map(Risk::parse), [Ok(Risk::DEFAULT_FOR_CPU), Ok(Risk::DEFAULT_FOR_MEMORY)]);
        assert!(Risk::parse("0.0001%").is_ok());
        assert_eq!(["0.01", "1", "0%", "51%", "NaN%", "%"].map(Risk::parse), [Err(RiskError); 6]);
    }

    #[test]
    fn a_percentage_keeps_its_fraction() {
        for (percent, level) in [("0", "1"), ("10", "1.1"), ("50", "1.5"), ("99", "1.99"), ("150", "2.5")] {
            assert_eq!(CommitLevel::parse_percent(percent), CommitLevel::parse(level));
            assert_eq!(CommitLevel::parse(level).unwrap().percent().to_string(), percent);
        }
    }
}
