//! The answer to a question about one state of a lease.

use std::collections::BTreeMap;

use http::HeaderValue;
use hyper::body::Bytes;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    documents::{self, LeaseDocuments, exports::Exports, timeless::Timeless},
    error::MetadataError,
    query::Question,
    routes::{self, Route},
    wire,
};
use crate::{
    lease::dns::short_digest,
    observed::{lease::Observed, pod::Pod},
};

const ETAG_LENGTH: usize = 20;
const NO_SUCH_PART: MetadataError =
    MetadataError::NotFound("there is no such part; ask for its parent to see what there is");

/// The body of a reply, with what its headers say of it.
#[derive(Clone)]
pub(super) struct EncodedAnswer {
    pub body: Bytes,
    pub is_json: bool,
    pub etag: HeaderValue,
}

/// Answers a `question` of `pod`'s from its lease's documents. A token is not among them.
pub(super) fn of(
    question: &Question,
    documents: &LeaseDocuments,
    observed: &Observed,
    pod: &Pod,
) -> Result<EncodedAnswer, MetadataError> {
    let part = &question.part;
    match question.route {
        Route::Index => part_of(&routes::index(), part),
        Route::Lease => timeless_part_of(documents.lease.clone(), part),
        Route::Caller => part_of(&json!(documents.caller(observed, pod)), part),
        Route::Peers => part_of(&json!(documents.peers(&question.peers)?), part),
        Route::Ranks => rank(question, documents),
        Route::Env => Ok(EncodedAnswer::of(&Exports::of(documents, observed, pod, &question.peers)?.lines().into())),
        Route::Deployment => timeless_part_of(documents.deployment()?.clone(), part),
        Route::Provider => timeless_part_of(documents.provider.clone(), part),
        Route::Notices => timeless_part_of(notices(question, observed, pod)?, part),
        Route::Identity | Route::Files => Err(NO_SUCH_PART),
    }
}

fn part_of(document: &Value, part: &str) -> Result<EncodedAnswer, MetadataError> {
    document.pointer(part).map(EncodedAnswer::of).ok_or(NO_SUCH_PART)
}

/// A part of a document with heights. A scalar that is asked for by itself has the ETag of its own value, even a height.
fn timeless_part_of(document: impl Timeless + Serialize, part: &str) -> Result<EncodedAnswer, MetadataError> {
    let answer = part_of(&json!(document), part)?;
    if !answer.is_json {
        return Ok(answer);
    }
    Ok(EncodedAnswer { etag: part_of(&json!(document.timeless()), part)?.etag, ..answer })
}

/// A part of `/v1/ranks`. Every part of a rank that has no pod is empty, so that a caller has an ETag to wait on.
fn rank(question: &Question, documents: &LeaseDocuments) -> Result<EncodedAnswer, MetadataError> {
    let mut services = BTreeMap::new();
    for (service, ranks) in documents.ranks(&question.peers)? {
        let pods: BTreeMap<u32, Option<&wire::Peer>> =
            (0..ranks.size).map(|rank| (rank, ranks.pods.get(&rank))).collect();
        services.insert(service, pods);
    }
    let document = json!(services);
    let path_of_rank = question.part.split('/').take(3).collect::<Vec<_>>().join("/");
    let is_vacant = document.pointer(&path_of_rank).is_some_and(Value::is_null);
    part_of(&document, if is_vacant { &path_of_rank } else { &question.part })
}

fn notices(question: &Question, observed: &Observed, pod: &Pod) -> Result<wire::Notices, MetadataError> {
    let kinds = &question.notices.kinds;
    let mut document = documents::notices(observed, pod);
    document.notices.retain(|notice| kinds.is_empty() || kinds.iter().any(|kind| kind.as_str() == notice.kind));
    if question.notices.until_any && document.notices.is_empty() { Err(MetadataError::NoNotice) } else { Ok(document) }
}

impl EncodedAnswer {
    /// Encodes a list or an object as JSON, and any other value as bare text.
    pub fn of(value: &Value) -> Self {
        let body = match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            Value::Array(_) | Value::Object(_) => format!("{value}\n"),
        };
        Self { etag: etag_of(body.as_bytes()), body: body.into(), is_json: value.is_array() || value.is_object() }
    }

    /// The body, which is always UTF-8.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// Whether one of the values of `If-None-Match` names its ETag. Shell scripts lose the quotes easily, so they are
    /// optional.
    pub fn is_among<'a>(&self, lists: impl Iterator<Item = &'a str>) -> bool {
        let mut given = lists.flat_map(|list| list.split(',')).map(bare_tag);
        given.any(|tag| tag == "*" || self.etag.to_str().is_ok_and(|etag| tag == bare_tag(etag)))
    }
}

pub(super) fn etag_of(content: &[u8]) -> HeaderValue {
    HeaderValue::try_from(format!("\"{}\"", short_digest(content, ETAG_LENGTH)))
        .unwrap_or(HeaderValue::from_static("\"\""))
}

/// An entity tag without its quotes and its mark of weakness.
fn bare_tag(tag: &str) -> &str {
    tag.trim().trim_start_matches("W/").trim_matches('"')
}
