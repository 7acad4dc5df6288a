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
}

impl KubeError {
    /// The HTTP status code, if there was an answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) => None,
        }
    }

    /// Whether the same request would be refused again, for what it holds.
    pub fn is_invalid(&self) -> bool {
        matches!(self.code(), Some(400 | 413 | 422))
    }

    /// How a lease's reconciler should treat the error.
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Refused { message, .. } if message.contains("port is already allocated") => ErrorClass::NodePortTaken,
            Self::Refused { code: 429 | 502..=504, .. } | Self::Unreachable(_) => ErrorClass::Outage,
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
