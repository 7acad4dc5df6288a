//! One node of the chain: its requests, its paged lists, and whether it is fit to be asked.

use std::time::Duration;

use http::Uri;
use jiff::Timestamp;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    error::{ChainError, NodeError},
    replies::cosmos,
    rest,
};
use crate::{
    base::time::add_duration,
    market::{facts::Block, refusal::ChainVerdict},
    net::{
        backoff::Backoff,
        http_client::{HttpClient, HttpError},
    },
    settings::gateway::ChainSettings,
};

const MAX_PAGE_ITEMS: u32 = 200;
const MAX_PAGES: usize = 1000;
/// How long a check that a node has answered is believed.
const CHECK_LIFETIME: Duration = Duration::from_secs(5);
/// How long a node is left alone after a failed check. It is short, since a closed lease must go soon after a node is
/// back.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(10) };

/// One name and value of a URL's query.
pub(super) type Parameter = (&'static str, String);

/// One of the nodes in `chain-rest`.
pub(super) struct ChainNode {
    client: HttpClient,
    url: String,
    /// The only part of the URL that an error may quote.
    host: String,
    /// The lock is held during a check, so that a crowd of callers makes only one.
    checks: Mutex<CheckHistory>,
}

/// What a check of a node has found.
#[derive(Clone)]
pub(super) enum NodeHealth {
    /// It is on the right chain, and up to date.
    Current,
    /// It is on the right chain, but its latest block is too old.
    Lagging(ChainError),
    /// It does not answer, or is not a node of this chain.
    Failed(ChainError),
}

/// What is remembered of a node's checks.
#[derive(Default)]
struct CheckHistory {
    /// The latest result, and until when it is believed.
    latest: Option<(NodeHealth, Instant)>,
    /// How many checks in a row have failed.
    failures: u32,
}

impl CheckHistory {
    fn record(&mut self, health: NodeHealth) {
        let lifetime;
        if matches!(health, NodeHealth::Failed(_)) {
            lifetime = BACKOFF.pause(self.failures);
            self.failures += 1;
        } else {
            lifetime = CHECK_LIFETIME;
            self.failures = 0;
        }
        self.latest = Some((health, Instant::now() + lifetime));
    }
}

impl ChainNode {
    pub fn new(client: HttpClient, url: &str) -> Self {
        let host = url.parse::<Uri>().ok().and_then(|url| url.host().map(Into::into)).unwrap_or_default();
        Self { client, url: url.trim_end_matches('/').into(), host, checks: Mutex::default() }
    }

    /// An error that names this node.
    pub fn error(&self, cause: NodeError) -> ChainError {
        ChainError { host: self.host.clone(), cause }
    }

    /// Gets a reply, or `None` if the node says that there is no such thing.
    pub async fn get(&self, path: &str, query: &[Parameter]) -> Result<Option<Value>, ChainError> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let separator = if query.is_empty() { "" } else { "?" };
        let url = format!("{}{path}{separator}{query}", self.url);
        rest::get(&self.client, &url).await.map_err(|cause| self.error(cause))
    }

    /// Posts a transaction. Gives the reply, or the node's refusal.
    pub async fn post(&self, path: &str, body: &Value) -> Result<ChainVerdict<Value>, ChainError> {
        let url = format!("{}{path}", self.url);
        rest::post(&self.client, &url, body).await.map_err(|cause| self.error(cause))
    }

    /// Gets every page of a list, and gives the items under `field`.
    pub async fn list(&self, path: &str, filters: &[Parameter], field: &'static str) -> Result<Vec<Value>, ChainError> {
        let mut items = Vec::new();
        let mut page_key: Option<String> = None;
        let mut page_size = MAX_PAGE_ITEMS;
        for _ in 0..MAX_PAGES {
            let mut query = filters.to_vec();
            query.push(("pagination.limit", page_size.to_string()));
            if let Some(key) = &page_key {
                query.push(("pagination.key", key.clone()));
            }
            let reply = match self.get(path, &query).await {
                // Anyone can put large orders on chain.
                Err(ChainError { cause: NodeError::Http(HttpError::TooLarge), .. }) if page_size > 1 => {
                    page_size = page_size.div_ceil(8);
                    continue;
                }
                reply => reply?.unwrap_or_default(),
            };
            page_size = (page_size * 2).min(MAX_PAGE_ITEMS);
            let page = cosmos::page(reply, field).ok_or_else(|| self.error(NodeError::DamagedList { field }))?;
            items.extend(page.items);
            if page.next_key.is_none() {
                return Ok(items);
            }
            if page.next_key == page_key {
                break;
            }
            page_key = page.next_key;
        }
        Err(self.error(NodeError::EndlessList { field }))
    }

    /// The node's latest block. It is an error if the node is on another chain.
    pub async fn block(&self, settings: &ChainSettings) -> Result<Block, ChainError> {
        let reply = self.get("/cosmos/base/tendermint/v1beta1/blocks/latest", &[]).await?.unwrap_or_default();
        let (chain_id, block) = cosmos::latest_block(&reply).ok_or_else(|| self.error(NodeError::NoLatestBlock))?;
        if chain_id != settings.id {
            return Err(self.error(NodeError::OtherChain { served: chain_id, configured: settings.id.clone() }));
        }
        Ok(block)
    }

    /// Checks the node now, whatever an earlier check has found.
    pub async fn check(&self, settings: &ChainSettings) -> NodeHealth {
        match self.block(settings).await {
            Ok(block) if add_duration(block.time, settings.max_lag) < Timestamp::now() => {
                NodeHealth::Lagging(self.error(NodeError::Lagging { block_time: block.time }))
            }
            Ok(_) => NodeHealth::Current,
            Err(error) => NodeHealth::Failed(error),
        }
    }

    /// The result of the latest check, or of a new one if that is too old.
    pub async fn health(&self, settings: &ChainSettings) -> NodeHealth {
        let mut checks = self.checks.lock().await;
        if let Some((health, believed_until)) = &checks.latest
            && Instant::now() < *believed_until
        {
            return health.clone();
        }
        let health = self.check(settings).await;
        checks.record(health.clone());
        health
    }
}
