//! Chooses among the operator's nodes: the first that answers, is on the right chain, and is up to date.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{ChainError, http::Http, replies};
use crate::{
    base::{
        diagnostic::quote,
        json::{at, text_at, time_at},
        time::later,
    },
    lease::Address,
    market::facts::Block,
    net::http_client::{HttpClient, TOO_LARGE},
    settings::gateway::ChainSettings,
};

const PAGE: u32 = 200;
const MAX_PAGES: usize = 1000;
/// How long a node's last check is believed.
const TRUST: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// Short, since a closed lease must go soon after a node is back.
const LAST_BACKOFF: Duration = Duration::from_secs(10);

pub(crate) struct Chain {
    pub provider: Address,
    pub settings: ChainSettings,
    nodes: Vec<ChainNode>,
}

pub(crate) struct ChainNode {
    http: Http,
    url: String,
    host: String,
    /// Held during a check, so that a crowd of callers makes only one.
    health: Mutex<NodeHealth>,
}

#[derive(Default)]
struct NodeHealth {
    /// Until when it is believed. `Ok` has the node's lag, if it has one.
    verdict: Option<(Instant, Result<Option<ChainError>, ChainError>)>,
    failures: u32,
}

impl NodeHealth {
    fn fail(&mut self, error: ChainError) {
        let pause = FIRST_BACKOFF.saturating_mul(1 << self.failures.min(8)).min(LAST_BACKOFF);
        (self.verdict, self.failures) = (Some((Instant::now() + pause, Err(error))), self.failures + 1);
    }
}

impl ChainNode {
    pub(super) fn error(&self, cause: impl Into<String>) -> ChainError {
        ChainError { host: self.host.clone(), cause: cause.into() }
    }

    pub(super) async fn get(&self, path: &str, query: &[(&str, String)]) -> Result<Option<Value>, ChainError> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let url = format!("{}{path}{}{query}", self.url, if query.is_empty() { "" } else { "?" });
        self.http.get(&url).await.map_err(|cause| self.error(cause))
    }

    /// The inner error is the node's refusal, in its words.
    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<Result<Value, String>, ChainError> {
        self.http.post(&format!("{}{path}", self.url), body).await.map_err(|cause| self.error(cause))
    }

    /// The items under `field`, from every page.
    pub(super) async fn list(
        &self,
        path: &str,
        filters: &[(&str, String)],
        field: &str,
    ) -> Result<Vec<Value>, ChainError> {
        let (mut all, mut key, mut size) = (Vec::new(), None, PAGE);
        for _ in 0..MAX_PAGES {
            let mut query = [filters, &[("pagination.limit", size.to_string())]].concat();
            query.extend(key.clone().map(|key| ("pagination.key", key)));
            let mut reply = match self.get(path, &query).await {
                // Anyone can put large orders on chain.
                Err(error) if error.cause == TOO_LARGE && size > 1 => {
                    size = size.div_ceil(8);
                    continue;
                }
                reply => reply?.unwrap_or_default(),
            };
            size = (size * 2).min(PAGE);
            let items = reply.get_mut(field).and_then(Value::as_array_mut);
            all.append(items.ok_or_else(|| self.error(format!("its list of {field} is damaged")))?);
            match text_at(&reply, &["pagination", "next_key"]).filter(|next| !next.is_empty()) {
                None => return Ok(all),
                next if next == key.as_deref() => break,
                next => key = next.map(Into::into),
            }
        }
        Err(self.error(format!("its list of {field} does not end")))
    }

    /// An error if it is not a node of this chain.
    pub(super) async fn block(&self, settings: &ChainSettings) -> Result<Block, ChainError> {
        let reply = self.get("/cosmos/base/tendermint/v1beta1/blocks/latest", &[]).await?.unwrap_or_default();
        let header = ["sdk_block", "block"]
            .map(|block| at(&reply, &[block, "header"]))
            .into_iter()
            .find(|header| !header.is_null());
        let (id, block) = header
            .and_then(|h| {
                Some((
                    text_at(h, &["chain_id"])?,
                    Block { height: replies::count(at(h, &["height"]))?, time: time_at(h, &["time"])? },
                ))
            })
            .ok_or_else(|| self.error("it has no latest block"))?;
        if id != settings.id {
            return Err(self.error(format!(
                "it serves the chain {}, and chain-id is {}",
                quote(id),
                quote(&settings.id)
            )));
        }
        Ok(block)
    }

    /// Asks it now. An error if it is not a node of this chain; else its lag, if it has one.
    pub(super) async fn check(&self, settings: &ChainSettings) -> Result<Option<ChainError>, ChainError> {
        let Block { time, .. } = self.block(settings).await?;
        Ok((later(time, settings.max_lag) < Timestamp::now())
            .then(|| self.error(format!("it lags: its latest block is from {time:.0}"))))
    }

    async fn verdict(&self, settings: &ChainSettings) -> Result<Option<ChainError>, ChainError> {
        let mut health = self.health.lock().await;
        if let Some((_, verdict)) = health.verdict.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return verdict.clone();
        }
        let verdict = self.check(settings).await;
        match &verdict {
            Ok(_) => *health = NodeHealth { verdict: Some((Instant::now() + TRUST, verdict.clone())), failures: 0 },
            Err(error) => health.fail(error.clone()),
        }
        verdict
    }
}

impl Chain {
    /// `None` if no chain is configured.
    pub fn new(settings: &ChainSettings) -> Result<Option<Arc<Self>>, String> {
        let Some(provider) = settings.provider.clone().filter(|_| settings.is_on()) else { return Ok(None) };
        let http = Http(HttpClient::shared()?);
        let node = |url: &String| ChainNode {
            http: http.clone(),
            host: url.parse::<http::Uri>().ok().and_then(|url| url.host().map(Into::into)).unwrap_or_default(),
            url: url.trim_end_matches('/').into(),
            health: Mutex::default(),
        };
        Ok(Some(Arc::new(Self {
            provider,
            nodes: settings.rest.iter().map(node).collect(),
            settings: settings.clone(),
        })))
    }

    /// Asks each node that is up to date in turn, until one answers.
    pub(crate) async fn ask_current<'a, T, F>(&'a self, question: impl Fn(&'a ChainNode) -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        self.ask_in_turn(question, false).await
    }

    /// Takes a lagging node if there is no other, so that tenants are served while the chain is halted for an upgrade.
    pub(super) async fn ask<'a, T, F>(&'a self, question: impl Fn(&'a ChainNode) -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        self.ask_in_turn(question, true).await
    }

    async fn ask_in_turn<'a, T, F>(
        &'a self,
        question: impl Fn(&'a ChainNode) -> F,
        takes_lag: bool,
    ) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        let (mut first_error, mut lagging) = (None, None);
        for node in &self.nodes {
            let error = match node.verdict(&self.settings).await {
                Ok(None) => match question(node).await {
                    Ok(answer) => return Ok(answer),
                    Err(error) => error,
                },
                Ok(Some(lag)) => {
                    lagging = lagging.or(Some(node));
                    lag
                }
                Err(error) => error,
            };
            first_error.get_or_insert(error);
        }
        match lagging.filter(|_| takes_lag) {
            Some(node) => question(node).await,
            None => {
                Err(first_error.unwrap_or(ChainError { host: "no node".into(), cause: "chain-rest is empty".into() }))
            }
        }
    }
}
