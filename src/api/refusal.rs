//! Turns a refusal into a gRPC status, with details that a program can read.

use prost::Message;
use prost_types::Any;
use tonic::{Code, Status};
use tonic_types::pb;

use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal},
        rejection::Rejection,
    },
    client::proto::wire,
    daemon::write::Warning,
};

const DOMAIN: &str = "leasehold.dev";

// A status travels in headers, which clients limit to 8 KiB together. The message is there twice: percent-encoded, and
// in base64 among the details.
const MAX_ENCODED_MESSAGE_BYTES: usize = 3600;
const MAX_REPEATED_MESSAGE_BYTES: usize = 1200;
const MAX_DIAGNOSTICS_BYTES: usize = 1500;

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        let (code, reason) = match rejection {
            Rejection::Invalid(_) | Rejection::FaultyFile(_) => (Code::InvalidArgument, "INVALID"),
            Rejection::NotFound(_) => (Code::NotFound, "NOT_FOUND"),
            Rejection::Conflict(_) => (Code::FailedPrecondition, "CONFLICT"),
            Rejection::Blocked(_) => (Code::FailedPrecondition, "BLOCKED"),
            Rejection::NoRoom(_) => (Code::ResourceExhausted, "NO_ROOM"),
            Rejection::OverLimit(_) => (Code::ResourceExhausted, "OVER_LIMIT"),
            Rejection::Unavailable(_) => (Code::Unavailable, "UNAVAILABLE"),
        };
        refusal(code, reason, &rejection.to_string())
    }
}

/// A status whose `google.rpc.ErrorInfo` has this `reason`.
pub(super) fn refusal(code: Code, reason: &str, message: &str) -> Status {
    with_details(code, reason, message, None)
}

/// The status for a document that is at fault, with as many of its errors as fit.
pub(super) fn faulty_document(reason: &str, faults: &Refusal) -> Status {
    let mut listed = wire::Diagnostics::default();
    for error in faults.diagnostics().iter().filter(|diagnostic| Diagnostic::is_error(diagnostic)) {
        listed.errors.push(Warning::from(error).into());
        if listed.encoded_len() > MAX_DIAGNOSTICS_BYTES {
            listed.errors.pop();
            break;
        }
    }
    with_details(
        Code::InvalidArgument,
        reason,
        &faults.to_string(),
        Some(any("leasehold.operator.v1.Diagnostics", &listed)),
    )
}

fn with_details(code: Code, reason: &str, message: &str, more: Option<Any>) -> Status {
    let ending = if code == Code::InvalidArgument { "… `leasehold check` shows the rest" } else { "…" };
    let percent_encoded_len =
        |character: char| if character.is_ascii_alphanumeric() { 1 } else { 3 * character.len_utf8() };
    let info = pb::ErrorInfo { reason: reason.into(), domain: DOMAIN.into(), ..pb::ErrorInfo::default() };
    let details = pb::Status {
        code: code.into(),
        message: cut(message, MAX_REPEATED_MESSAGE_BYTES, char::len_utf8, ending),
        details: [any("google.rpc.ErrorInfo", &info)].into_iter().chain(more).collect(),
    };
    let message = cut(message, MAX_ENCODED_MESSAGE_BYTES, percent_encoded_len, ending);
    Status::with_details(code, message, details.encode_to_vec().into())
}

fn any(name: &str, message: &impl Message) -> Any {
    Any { type_url: format!("type.googleapis.com/{name}"), value: message.encode_to_vec() }
}

/// Cuts `text` where the `size` of its characters passes `max`, and marks a cut with `ending`.
fn cut(text: &str, max: usize, size: impl Fn(char) -> usize, ending: &str) -> String {
    let mut used = 0;
    let fits = |character: &char| {
        used += size(*character);
        used <= max
    };
    let kept: String = text.chars().take_while(fits).collect();
    if kept.len() < text.len() { kept + ending } else { kept }
}

#[cfg(test)]
mod tests {
    use tonic_types::StatusExt;

    use super::*;

    #[test]
    fn a_status_fits_in_the_headers_that_clients_take_whatever_its_errors() {
        for text in ["short", "a b c ", "ü", "\u{1f600}"] {
            let errors = (0..200).map(|_| Diagnostic::error(text.repeat(40), text.repeat(20)));
            let status = faulty_document("INVALID", &Refusal(errors.collect()));
            assert_eq!(status.get_details_error_info().unwrap().reason, "INVALID");
            let details = pb::Status::decode(status.details()).unwrap();
            assert!(!wire::Diagnostics::decode(&details.details[1].value[..]).unwrap().errors.is_empty());
            let response = status.into_http::<()>();
            let size: usize =
                response.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 32).sum();
            assert!(size < 8 << 10, "{size} bytes for {text}");
        }
    }
}
