//! What an HTTP request asks for, and the answer to it.

use std::time::Duration;

use http::{HeaderValue, Uri};
use hyper::body::Bytes;
use serde_json::{Value, json};

use super::{
    documents::{LeaseDocuments, PeerFilter, all_present},
    error::MetadataError,
    exports, wire,
};
use crate::{
    base::time::parse_duration,
    lease::dns::short_digest,
    observed::{lease::Observed, pod::Pod},
    settings::value::boolean,
};

/// The longest that a call may wait for a change.
pub(super) const MAX_WAIT: Duration = Duration::from_mins(10);
const MAX_URI_BYTES: usize = 1024;
const ETAG_LENGTH: usize = 20;

pub(super) const NO_SUCH_SERVICE: MetadataError =
    MetadataError::NotFound("the lease has no such service; /v1/lease lists them");
const NO_SUCH_PART: MetadataError =
    MetadataError::NotFound("there is no such part; ask for its parent to see what there is");
const NO_SUCH_ROUTE: MetadataError =
    MetadataError::NotFound("the routes are /v1/lease, /v1/self, /v1/peers, /v1/env and /openapi.json");
const NO_SUCH_PARAMETER: MetadataError = MetadataError::BadRequest(
    "every route takes `wait`; /v1/peers and /v1/env also `until=all` and `ready`; /v1/peers also `service`",
);

/// The document that a route serves.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum DocumentKind {
    Lease,
    Caller,
    Peers,
    Env,
}

/// What a request asks for. An answer depends only on this and on the lease's state, so it is the key of the cache.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Question {
    document: DocumentKind,
    /// The part of the document that is wanted, as a JSON pointer.
    part: String,
    filter: PeerFilter,
    /// Whether there is no answer until every expected peer is there.
    until_all: bool,
    /// The caller's name, where the answer is about the caller.
    pod: Option<String>,
}

/// The body of a reply, with what its headers say of it.
#[derive(Clone)]
pub(super) struct EncodedAnswer {
    pub body: Bytes,
    pub is_json: bool,
    pub etag: HeaderValue,
}

/// Reads the question of the pod called `pod`, and how long it will wait.
pub(super) fn parse(uri: &Uri, pod: &str) -> Result<(Question, Duration), MetadataError> {
    if uri.path_and_query().is_some_and(|whole| whole.as_str().len() > MAX_URI_BYTES) {
        return Err(MetadataError::BadRequest("the URL is longer than 1024 bytes"));
    }
    let (document, part) = parse_path(uri.path())?;
    let is_about_caller = matches!(document, DocumentKind::Caller | DocumentKind::Env);
    let has_peers = matches!(document, DocumentKind::Peers | DocumentKind::Env);
    let mut question = Question {
        document,
        part: part.into(),
        filter: PeerFilter::default(),
        until_all: false,
        pod: is_about_caller.then(|| pod.into()),
    };
    let mut wait = Duration::ZERO;
    for (key, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        match (&*key, &*value) {
            ("wait", text) => wait = parse_wait(text)?,
            ("service", name) if document == DocumentKind::Peers => question.filter.service = Some(name.into()),
            ("ready", text) if has_peers => {
                question.filter.only_ready =
                    boolean(text).map_err(|_| MetadataError::BadRequest("`ready` is true or false"))?;
            }
            ("until", "all") if has_peers => question.until_all = true,
            _ => return Err(NO_SUCH_PARAMETER),
        }
    }
    Ok((question, wait))
}

/// Splits a path into its document, and the JSON pointer that follows the document's name.
fn parse_path(path: &str) -> Result<(DocumentKind, &str), MetadataError> {
    let path = path.strip_prefix("/v1/").unwrap_or_default().trim_end_matches('/');
    let (name, part) = path.split_at(path.find('/').unwrap_or(path.len()));
    let document = match name {
        "lease" => DocumentKind::Lease,
        "self" => DocumentKind::Caller,
        "peers" => DocumentKind::Peers,
        "env" if part.is_empty() => DocumentKind::Env,
        _ => return Err(NO_SUCH_ROUTE),
    };
    Ok((document, part))
}

/// Reads a number of seconds, or a duration with its unit.
fn parse_wait(text: &str) -> Result<Duration, MetadataError> {
    let wait = match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => parse_duration(text).ok(),
    };
    wait.filter(|wait| *wait <= MAX_WAIT)
        .ok_or(MetadataError::BadRequest("`wait` is a duration of up to 10m, such as 30s"))
}

impl Question {
    /// Makes the answer for `pod` from its lease's documents.
    pub fn answer(
        &self,
        documents: &LeaseDocuments,
        observed: &Observed,
        pod: &Pod,
    ) -> Result<EncodedAnswer, MetadataError> {
        let whole = match self.document {
            DocumentKind::Lease => json!(documents.lease),
            DocumentKind::Caller => json!(documents.caller(observed, pod)),
            DocumentKind::Peers => json!(self.peers(documents, &self.filter)?),
            DocumentKind::Env => {
                let own_service =
                    PeerFilter { service: pod.service.clone().map(Into::into), only_ready: self.filter.only_ready };
                let peers = self.peers(documents, &own_service)?;
                exports::lines(&documents.caller(observed, pod), pod.is_canary, &peers).into()
            }
        };
        whole.pointer(&self.part).map(EncodedAnswer::of).ok_or(NO_SUCH_PART)
    }

    /// The peers that `filter` picks, unless all must be there and some are not.
    fn peers(&self, documents: &LeaseDocuments, filter: &PeerFilter) -> Result<wire::Peers, MetadataError> {
        let peers = documents.peers(filter).ok_or(NO_SUCH_SERVICE)?;
        if self.until_all && !all_present(&peers) { Err(MetadataError::PeersMissing) } else { Ok(peers) }
    }
}

impl EncodedAnswer {
    /// Encodes a list or an object as JSON, and any other value as bare text.
    fn of(value: &Value) -> Self {
        let body = match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            Value::Array(_) | Value::Object(_) => format!("{value}\n"),
        };
        let etag = HeaderValue::try_from(format!("\"{}\"", short_digest(&body, ETAG_LENGTH)))
            .unwrap_or(HeaderValue::from_static("\"\""));
        Self { body: body.into(), is_json: value.is_array() || value.is_object(), etag }
    }
}
