//! Why a request is refused.

use serde::{Deserialize, Serialize};

use super::diagnostic::Refusal;

/// Why a request is refused. Each text gives the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Rejection {
    /// The request is at fault, whatever the lease's state.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The lease's state, or another lease, stands in the way.
    #[error("{0}")]
    Conflict(String),
    /// The nodes have no room for it.
    #[error("{0}")]
    NoRoom(String),
    /// It asks for more at once than a stated limit allows.
    #[error("{0}")]
    OverLimit(String),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::Invalid(refusal.to_string())
    }
}

pub(crate) fn not_found(lease: impl std::fmt::Display) -> Rejection {
    Rejection::NotFound(format!("there is no lease {lease}; `leasehold status` lists them"))
}
