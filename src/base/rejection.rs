//! Why a request is refused.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use super::diagnostic::Refusal;

/// Why a request is refused. Each text gives the cause and the fix.
///
/// A replica that forwards a write gets this back from the leader as JSON, so the variants' names and shapes are a wire
/// format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Rejection {
    /// The request is at fault, whatever the lease's state.
    #[error("{0}")]
    Invalid(String),
    /// The file that came with the request is at fault. It reaches a replica that forwarded the write as [`Self::Invalid`].
    #[error("{0}")]
    #[serde(rename = "invalid", serialize_with = "serialize_as_text", skip_deserializing)]
    FaultyFile(Refusal),
    /// What the request names does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The lease's state, or another lease, stands in the way.
    #[error("{0}")]
    Conflict(String),
    /// The operator has blocked the owner, an image or a host.
    #[error("{0}")]
    Blocked(String),
    /// The nodes have no room for what the request asks.
    #[error("{0}")]
    NoRoom(String),
    /// The request asks for more at once than a stated limit allows. Only reads give it, as a replica of an earlier release could
    /// not decode it in the answer to a write.
    #[error("{0}")]
    OverLimit(String),
    /// The request cannot be served at present, and may work later.
    #[error("{0}")]
    Unavailable(String),
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::FaultyFile(refusal)
    }
}

fn serialize_as_text<S: Serializer>(faults: &Refusal, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(faults)
}

/// Makes the rejection for a lease that does not exist.
pub(crate) fn not_found(lease: impl fmt::Display) -> Rejection {
    Rejection::NotFound(format!("there is no lease {lease}; `leasehold status` lists them"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::diagnostic::Diagnostic;

    #[test]
    fn a_faulty_file_is_sent_in_the_form_that_every_release_reads() {
        let rejection = Rejection::from(Refusal::from(Diagnostic::error("no image", "add one")));
        let sent = serde_json::to_value(rejection).unwrap();
        assert_eq!(sent, json!({"invalid": "no image; add one"}));
        assert_eq!(serde_json::from_value::<Rejection>(sent).unwrap(), Rejection::Invalid("no image; add one".into()));
    }
}
