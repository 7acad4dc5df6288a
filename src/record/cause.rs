//! What made a revision. Records and `history` have it in words.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What made a revision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) enum Cause {
    Deploy,
    /// A rollback to the revision with this number.
    Rollback(u32),
    Restart,
    Retry,
    /// A change of commit levels that needed new pods.
    Tune,
    TuneAbort,
    /// The lease was adopted from the Go provider with this revision running.
    Adopt,
    /// The revision was running when the lease's record was made anew.
    Recovered,
    /// A cause that a later release has added. It is written back as it was read.
    Other(String),
}

const ROLLBACK: &str = "rollback to ";

impl Cause {
    pub fn is_rollback(&self) -> bool {
        matches!(self, Self::Rollback(_))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rollback(number) => return write!(f, "{ROLLBACK}{number}"),
            Self::Deploy => "deploy",
            Self::Restart => "restart",
            Self::Retry => "retry",
            Self::Tune => "tune",
            Self::TuneAbort => "tune abort",
            Self::Adopt => "adopt",
            Self::Recovered => "recovered",
            Self::Other(words) => words,
        })
    }
}

impl From<String> for Cause {
    fn from(words: String) -> Self {
        // Comparing with the words that would be written refuses spellings such as `rollback to 007`.
        let rollback = words.strip_prefix(ROLLBACK).and_then(|number| number.parse().ok()).map(Self::Rollback);
        let plain =
            [Self::Deploy, Self::Restart, Self::Retry, Self::Tune, Self::TuneAbort, Self::Adopt, Self::Recovered];
        plain.into_iter().chain(rollback).find(|known| known.to_string() == words).unwrap_or(Self::Other(words))
    }
}

impl From<Cause> for String {
    fn from(cause: Cause) -> Self {
        cause.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_words_are_understood_and_kept() {
        for words in ["deploy", "rollback to 12", "restart", "retry", "tune", "tune abort", "adopt", "recovered"] {
            let cause = Cause::from(words.to_owned());
            assert!(!matches!(cause, Cause::Other(_)) && cause.to_string() == words, "{words}");
        }
        assert_eq!(Cause::from("rollback to 007".to_owned()), Cause::Other("rollback to 007".into()));
    }
}
