//! What a request's URL asks for.

use std::time::Duration;

use http::Uri;

use super::{documents::PeerFilter, error::MetadataError, routes::Route};
use crate::{
    base::time::parse_tenants_duration,
    manifest::metadata_files::{Until, is_audience},
    observed::pod::Pod,
    settings::value::boolean,
    status::notices::NoticeKind,
};

/// The longest that a call may wait for a change.
pub(super) const MAX_WAIT: Duration = Duration::from_mins(10);
const MAX_URI_BYTES: usize = 1024;

pub(super) const BAD_AUDIENCE: MetadataError =
    MetadataError::BadRequest("`audience` says who the token is for, in up to 255 ASCII characters with no space");
const NO_SUCH_ROUTE: MetadataError = MetadataError::NotFound("there is no such route; /v1 lists them");
const NO_SUCH_PARAMETER: MetadataError =
    MetadataError::BadRequest("this route has no such parameter; /v1 lists those of each");

/// What a request asks for. Apart from a token, an answer depends only on this and on the lease's state, so it is the key
/// of the cache.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Question {
    pub route: Route,
    /// The part of the document that is wanted, as a JSON pointer.
    pub part: String,
    pub peers: PeerFilter,
    pub notices: NoticeFilter,
    /// Who an identity token is for.
    pub audience: Option<String>,
    /// The caller's name, where the answer is about the caller.
    pod: Option<String>,
}

/// Which notices a call asks for.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct NoticeFilter {
    /// The kinds that are asked for. With none, all are.
    pub kinds: Vec<NoticeKind>,
    /// Whether there is no answer until there is a notice.
    pub until_any: bool,
}

impl Question {
    /// The question of `pod` for the whole document of `route`, with no parameter.
    pub fn new(route: Route, pod: &Pod) -> Self {
        Self {
            route,
            part: String::new(),
            peers: PeerFilter { role: pod.role, ..PeerFilter::default() },
            notices: NoticeFilter::default(),
            audience: None,
            pod: route.is_about_caller().then(|| pod.name.clone()),
        }
    }

    /// Reads the question of `pod`, and how long it will wait.
    pub fn parse(uri: &Uri, pod: &Pod) -> Result<(Self, Duration), MetadataError> {
        if uri.path_and_query().is_some_and(|whole| whole.as_str().len() > MAX_URI_BYTES) {
            return Err(MetadataError::BadRequest("the URL is longer than 1024 bytes"));
        }
        let (route, part) = parse_path(uri.path())?;
        let mut question = Self { part: part.into(), ..Self::new(route, pod) };
        if route == Route::Ranks {
            question.peers.services.extend(part.split('/').nth(1).map(Into::into));
        }
        let mut wait = Duration::ZERO;
        for (key, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            match &*key {
                "wait" => wait = parse_wait(&value)?,
                key if route.parameters().contains(&key) => question.set(key, &value)?,
                _ => return Err(NO_SUCH_PARAMETER),
            }
        }
        Ok((question, wait))
    }

    /// Takes in one of the route's parameters.
    fn set(&mut self, key: &str, value: &str) -> Result<(), MetadataError> {
        let refuse = |cause| Err(MetadataError::BadRequest(cause));
        match (key, value) {
            ("service", list) => self.peers.services = parse_services(list)?,
            ("ready", text) => match boolean(text) {
                Ok(only_ready) => self.peers.only_ready = only_ready,
                Err(_) => return refuse("`ready` is true or false"),
            },
            ("until", "any") if self.route == Route::Notices => self.notices.until_any = true,
            ("until", _) if self.route == Route::Notices => return refuse("`until` is `any` here"),
            ("until", "all") => self.peers.until = Some(Until::All),
            ("until", "ready") => self.peers.until = Some(Until::Ready),
            ("until", _) => return refuse("`until` is `all` or `ready` here"),
            ("kind", list) => self.notices.kinds = list.split(',').map(parse_kind).collect::<Result<_, _>>()?,
            ("audience", audience) if is_audience(audience) => self.audience = Some(audience.into()),
            ("audience", _) => return Err(BAD_AUDIENCE),
            _ => return Err(NO_SUCH_PARAMETER),
        }
        Ok(())
    }
}

/// Splits a path into its route, and the JSON pointer that follows the route's name.
fn parse_path(path: &str) -> Result<(Route, &str), MetadataError> {
    let path = match path.trim_end_matches('/') {
        "" | "/v1" => return Ok((Route::Index, "")),
        path => path.strip_prefix("/v1/").ok_or(NO_SUCH_ROUTE)?,
    };
    let (name, part) = path.split_at(path.find('/').unwrap_or(path.len()));
    let route = Route::named(name).filter(|route| part.is_empty() || route.has_parts()).ok_or(NO_SUCH_ROUTE)?;
    Ok((route, part))
}

/// Reads the names of services, with commas between them.
fn parse_services(list: &str) -> Result<Vec<String>, MetadataError> {
    let mut services = Vec::new();
    for name in list.split(',').map(String::from) {
        if services.contains(&name) {
            return Err(MetadataError::BadRequest("`service` names one service twice"));
        }
        services.push(name);
    }
    Ok(services)
}

fn parse_kind(text: &str) -> Result<NoticeKind, MetadataError> {
    let known = NoticeKind::ALL.into_iter().find(|kind| kind.as_str() == text);
    known.ok_or(MetadataError::BadRequest("a `kind` is reclamation, funds, maintenance, suspension or close"))
}

/// Reads a number of seconds, or a duration with its unit.
fn parse_wait(text: &str) -> Result<Duration, MetadataError> {
    let wait = match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => parse_tenants_duration(text).ok(),
    };
    wait.filter(|wait| *wait <= MAX_WAIT)
        .ok_or(MetadataError::BadRequest("`wait` is a duration of up to 10m, such as 30s"))
}
