//! What an HTTP request asks for, and the reply's content.

use std::time::Duration;

use http::{HeaderValue, Uri};
use serde_json::{Value, json};
use tonic::codegen::Bytes;

use super::{
    Refusal,
    documents::{Documents, Filter, all_present},
    exports,
};
use crate::{
    base::time::duration,
    lease::dns::short_digest,
    observed::{lease::Observed, pod::Pod},
    settings::value::boolean,
};

pub(super) const MAX_WAIT: Duration = Duration::from_mins(10);
const MAX_URI: usize = 1024;
const NO_SUCH_PART: Refusal = Refusal::NotFound("there is no such part; ask for its parent to see what there is");
pub(super) const NO_SUCH_SERVICE: Refusal = Refusal::NotFound("the lease has no such service; /v1/lease lists them");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Document {
    Lease,
    Caller,
    Peers,
    Env,
}

/// With the lease's state, all that a reply depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Question {
    document: Document,
    /// A JSON pointer.
    part: String,
    filter: Filter,
    pub until_all: bool,
    /// The caller's name, where the reply is about the caller.
    pod: Option<String>,
}

#[derive(Clone)]
pub(super) struct Content {
    pub body: Bytes,
    pub is_json: bool,
    pub etag: HeaderValue,
}

/// The question of the pod called `pod`, and how long it will wait.
pub(super) fn parse(uri: &Uri, pod: &str) -> Result<(Question, Duration), Refusal> {
    if uri.path_and_query().is_some_and(|whole| whole.as_str().len() > MAX_URI) {
        return Err(Refusal::BadRequest("the URL is longer than 1024 bytes"));
    }
    let path = uri.path().strip_prefix("/v1/").unwrap_or_default().trim_end_matches('/');
    let (name, part) = path.split_at(path.find('/').unwrap_or(path.len()));
    let document = match name {
        "lease" => Document::Lease,
        "self" => Document::Caller,
        "peers" => Document::Peers,
        "env" if part.is_empty() => Document::Env,
        _ => return Err(Refusal::NotFound("the routes are /v1/lease, /v1/self, /v1/peers, /v1/env and /openapi.json")),
    };
    let pod = matches!(document, Document::Caller | Document::Env).then(|| pod.into());
    let (mut question, mut wait) =
        (Question { document, part: part.into(), filter: Filter::default(), until_all: false, pod }, Duration::ZERO);
    let has_peers = matches!(document, Document::Peers | Document::Env);
    for (key, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        match (&*key, &*value) {
            ("wait", text) => {
                let given = text.parse().map(Duration::from_secs).ok().or_else(|| duration(text).ok());
                wait = given
                    .filter(|wait| *wait <= MAX_WAIT)
                    .ok_or(Refusal::BadRequest("`wait` is a duration of up to 10m, such as 30s"))?;
            }
            ("service", name) if document == Document::Peers => question.filter.service = Some(name.into()),
            ("ready", text) if has_peers => {
                question.filter.ready = boolean(text).map_err(|_| Refusal::BadRequest("`ready` is true or false"))?;
            }
            ("until", "all") if has_peers => question.until_all = true,
            _ => {
                return Err(Refusal::BadRequest(
                    "every route takes `wait`; /v1/peers and /v1/env also `until=all` and `ready`; /v1/peers also `service`",
                ));
            }
        }
    }
    Ok((question, wait))
}

impl Question {
    pub fn answer(&self, documents: &Documents, observed: &Observed, pod: &Pod) -> Result<Content, Refusal> {
        let peers = |filter: &Filter| {
            let peers = documents.peers(filter).ok_or(NO_SUCH_SERVICE)?;
            if self.until_all && !all_present(&peers) { Err(Refusal::PeersMissing) } else { Ok(peers) }
        };
        let whole = match self.document {
            Document::Lease => json!(documents.lease),
            Document::Caller => json!(documents.caller(observed, pod)),
            Document::Peers => json!(peers(&self.filter)?),
            Document::Env => {
                let own = Filter { service: pod.service.clone(), ready: self.filter.ready };
                exports::lines(&documents.caller(observed, pod), pod.is_canary, &peers(&own)?).into()
            }
        };
        let (body, is_json) = match whole.pointer(&self.part).ok_or(NO_SUCH_PART)? {
            Value::Null => (String::new(), false),
            Value::String(text) => (text.clone(), false),
            tree @ (Value::Array(_) | Value::Object(_)) => (format!("{tree}\n"), true),
            scalar => (scalar.to_string(), false),
        };
        let etag = HeaderValue::try_from(format!("\"{}\"", short_digest(&body, 20)))
            .unwrap_or(HeaderValue::from_static("\"\""));
        Ok(Content { body: body.into(), is_json, etag })
    }
}
