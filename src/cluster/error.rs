//! Why a request to the API server failed.

use crate::{base::errors::root_cause, status::execution::ErrorClass};

/// A request to the API server that was refused, or that got no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KubeError {
    /// The API server answered with an error. The message may quote what was sent, so it is redacted before it is
    /// shown.
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, message: String },
    /// No whole answer came, so a write may or may not have been made.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// It is a leader's write, and was not sent.
    #[error("this replica's term as the leader is over")]
    NotLeading,
}

impl KubeError {
    /// The HTTP status code, if there was an answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) | Self::NotLeading => None,
        }
    }

    /// Whether the same request would be refused again, for what it holds.
    pub fn is_invalid(&self) -> bool {
        matches!(self.code(), Some(400 | 413 | 422))
    }

    /// Whether RBAC, a quota or an admission policy has said no, so that only an operator can help.
    pub fn is_forbidden(&self) -> bool {
        // A namespace that is being deleted answers 403 too, and the daemon makes its own again.
        matches!(self, Self::Refused { code: 403, message } if !message.contains("being terminated"))
    }

    /// Whether the API server has not filled its cache of the kind yet, as just after the kind's CRD is installed.
    pub fn is_cache_filling(&self) -> bool {
        matches!(self, Self::Refused { code: 429, message } if message.contains("storage is (re)initializing"))
    }

    /// How a lease's reconciler should treat the error.
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Refused { message, .. } if message.contains("port is already allocated") => ErrorClass::NodePortTaken,
            Self::Refused { code: 429 | 502..=504, .. } | Self::Unreachable(_) | Self::NotLeading => ErrorClass::Outage,
            Self::Refused { .. } if self.is_invalid() => ErrorClass::Invalid,
            Self::Refused { .. } => ErrorClass::Other,
        }
    }
}

impl From<kube::Error> for KubeError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            // Its text would quote the reply.
            kube::Error::SerdeError(_) => Self::Unreachable("its reply was cut short".into()),
            other => Self::Unreachable(root_cause(&other)),
        }
    }
}
