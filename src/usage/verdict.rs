//! Judges a level that an operator has in mind against the advice.

use super::{advice::ResourceAdvice, resource::Measured};
use crate::settings::commit::CommitLevel;

/// How many times the advised level a level must be to be far past it.
const FAR_PAST: f64 = 1.25;
/// The CPU level that is safe to start with before anything is measured. That of memory is 1.
const STARTING_CPU_LEVEL: f64 = 2.0;

/// How a level stands to the advice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Within,
    Past,
    FarPast,
    /// The history is too thin to tell, and the level is a usual one.
    Unknown,
}

impl Standing {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Within => "within",
            Self::Past => "past",
            Self::FarPast => "far-past",
            Self::Unknown => "unknown",
        }
    }
}

/// What is to be said of one level.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Verdict {
    pub standing: Standing,
    /// The level's risk, if the history is enough to tell.
    pub risk: Option<f64>,
    /// The verdict as a sentence, with no capital or full stop.
    pub message: String,
}

/// Judges `level` for the resource that `advice` is about.
pub(crate) fn judge(level: CommitLevel, advice: &ResourceAdvice) -> Verdict {
    let subject = format!("{} level {level}", advice.resource.as_str());
    if level == CommitLevel::NONE {
        return Verdict { standing: Standing::Within, risk: None, message: format!("{subject} over-commits nothing") };
    }
    if let Some(shortage) = advice.shortage {
        let usual = if advice.resource == Measured::Cpu { STARTING_CPU_LEVEL } else { 1.0 };
        let is_far_past = f64::from(level) > FAR_PAST * usual.max(advice.in_effect.into());
        let (standing, words) = if is_far_past {
            (Standing::FarPast, "is a large rise with no evidence for it")
        } else {
            (Standing::Unknown, "cannot be judged")
        };
        return Verdict { standing, risk: None, message: format!("{subject} {words}: {shortage}") };
    }
    let (standing, words) = if level <= advice.level {
        (Standing::Within, "within")
    } else if f64::from(level) <= FAR_PAST * f64::from(advice.level) {
        (Standing::Past, "past")
    } else {
        (Standing::FarPast, "far past")
    };
    let risk = advice.risk_at(level);
    let message = format!(
        "{subject} is {words} the advised {}: a sold-out node would run short {} of the time, and {} is accepted",
        advice.level,
        show_risk(risk),
        show_risk(advice.accepted_risk.into())
    );
    Verdict { standing, risk: Some(risk), message }
}

/// Writes a share of the time as a percentage with two significant digits.
pub(crate) fn show_risk(share: f64) -> String {
    const SMALLEST_SHOWN_PERCENT: f64 = 0.0001;
    let percent: f64 = format!("{:.1e}", share * 100.0).parse().unwrap_or(100.0);
    if percent == 0.0 {
        "0%".into()
    } else if percent < SMALLEST_SHOWN_PERCENT {
        format!("under {SMALLEST_SHOWN_PERCENT}%")
    } else {
        format!("{percent}%")
    }
}
