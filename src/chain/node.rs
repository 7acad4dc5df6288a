//! One node of the chain: its requests, its paged lists, and whether it is fit to be asked.

use std::time::Duration;

use http::Uri;
use jiff::Timestamp;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    error::{ChainError, NodeError},
    replies::cosmos,
    rest::{self, Answer},
    throttle::Throttle,
};
use crate::{
    base::time::add_duration,
    market::{
        facts::{Block, Listing},
        refusal::ChainVerdict,
    },
    net::{
        backoff::Backoff,
        http_client::{HttpClient, HttpError},
    },
    settings::gateway::ChainSettings,
};

/// A page of this many orders or leases is 1 to 2 MB.
const MAX_PAGE_ITEMS: u32 = 1000;
/// How many items a page has while a node is too slow for full ones, and for how long after its timeout.
const SLOW_PAGE_ITEMS: u32 = 100;
const SLOW_PERIOD: Duration = Duration::from_mins(30);
const MAX_PAGES: usize = 1000;
/// How long a check that a node has answered is believed.
pub(super) const CHECK_LIFETIME: Duration = Duration::from_secs(5);
/// How long a node is left alone after a failed check. It is short, since a closed lease must go soon after a node is
/// back.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(10) };

/// One name and value of a URL's query.
pub(super) type Parameter = (&'static str, String);

/// The path under which a node serves each block by its height, and the `latest`.
pub(super) const BLOCKS_PATH: &str = "/cosmos/base/tendermint/v1beta1/blocks";

/// One of the nodes in `chain-rest`.
pub(super) struct ChainNode {
    client: HttpClient,
    url: String,
    /// The only part of the URL that an error may quote.
    host: String,
    /// The lock is held during a check, so that a crowd of callers makes only one.
    checks: Mutex<CheckHistory>,
    throttle: Throttle,
    /// When a page of a list last took too long.
    timed_out_at: Mutex<Option<Instant>>,
}

/// What a check of a node has found.
#[derive(Clone)]
pub(super) enum NodeHealth {
    /// It is on the right chain, and its latest block is recent.
    Current(Block),
    /// It is on the right chain, but its latest block is too old.
    Lagging(ChainError),
    /// It does not answer, or is not a node of this chain.
    Failed(ChainError),
}

/// What is remembered of a node's checks.
#[derive(Default)]
struct CheckHistory {
    /// The latest result, and when it came.
    latest: Option<(NodeHealth, Instant)>,
    /// How many checks in a row have failed.
    failures: u32,
    /// How long the latest failure is believed.
    pause: Duration,
}

impl CheckHistory {
    /// The latest result, if it is a failure whose pause has not passed, or another that is younger than `max_age`.
    fn believed(&self, max_age: Duration) -> Option<NodeHealth> {
        let (health, at) = self.latest.as_ref()?;
        let lifetime = if matches!(health, NodeHealth::Failed(_)) { self.pause } else { max_age };
        (at.elapsed() < lifetime).then(|| health.clone())
    }

    fn record(&mut self, health: NodeHealth) {
        if matches!(health, NodeHealth::Failed(_)) {
            self.pause = BACKOFF.pause(self.failures);
            self.failures += 1;
        } else {
            self.failures = 0;
        }
        self.latest = Some((health, Instant::now()));
    }
}

impl ChainNode {
    pub fn new(client: HttpClient, url: &str) -> Self {
        let host = url.parse::<Uri>().ok().and_then(|url| url.host().map(Into::into)).unwrap_or_default();
        Self {
            client,
            url: url.trim_end_matches('/').into(),
            host,
            checks: Mutex::default(),
            throttle: Throttle::default(),
            timed_out_at: Mutex::default(),
        }
    }

    /// An error that names this node.
    pub fn error(&self, cause: NodeError) -> ChainError {
        ChainError { host: self.host.clone(), cause }
    }

    /// Gets a reply, or `None` if the node says that there is no such thing.
    pub async fn get(&self, path: &str, query: &[Parameter]) -> Result<Option<Value>, ChainError> {
        Ok(self.answer(path, query).await?.map(|answer| answer.body))
    }

    /// Gets a reply as [`Self::get`] does, with the height that it was read at.
    pub async fn answer(&self, path: &str, query: &[Parameter]) -> Result<Option<Answer>, ChainError> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let separator = if query.is_empty() { "" } else { "?" };
        let url = format!("{}{path}{separator}{query}", self.url);
        self.throttle.send(rest::get(&self.client, &url)).await.map_err(|cause| self.error(cause))
    }

    /// Posts a transaction. Gives the reply, or the node's refusal.
    pub async fn post(&self, path: &str, body: &Value) -> Result<ChainVerdict<Value>, ChainError> {
        let url = format!("{}{path}", self.url);
        self.throttle.send(rest::post(&self.client, &url, body)).await.map_err(|cause| self.error(cause))
    }

    /// Gets every page of a list, and gives the items under `field`.
    pub async fn list(
        &self,
        path: &str,
        filters: &[Parameter],
        field: &'static str,
    ) -> Result<Listing<Value>, ChainError> {
        let mut listing = Listing { items: Vec::new(), height: None };
        let mut page_key: Option<String> = None;
        let is_slow = self.timed_out_at.lock().await.is_some_and(|at| at.elapsed() < SLOW_PERIOD);
        let max_page_size = if is_slow { SLOW_PAGE_ITEMS } else { MAX_PAGE_ITEMS };
        let mut page_size = max_page_size;
        for _ in 0..MAX_PAGES {
            let mut query = filters.to_vec();
            query.push(("pagination.limit", page_size.to_string()));
            if let Some(key) = &page_key {
                query.push(("pagination.key", key.clone()));
            }
            let reply = match self.answer(path, &query).await {
                // Anyone can put large orders on chain.
                Err(ChainError { cause: NodeError::Http(HttpError::TooLarge), .. }) if page_size > 1 => {
                    page_size = page_size.div_ceil(8);
                    continue;
                }
                Err(error @ ChainError { cause: NodeError::Http(HttpError::TimedOut), .. }) => {
                    *self.timed_out_at.lock().await = Some(Instant::now());
                    return Err(error);
                }
                reply => reply?.unwrap_or_default(),
            };
            page_size = (page_size * 2).min(max_page_size);
            let page = cosmos::page(reply.body, field).ok_or_else(|| self.error(NodeError::DamagedList { field }))?;
            listing.items.extend(page.items);
            listing.height = listing.height.into_iter().chain(reply.height).min();
            if page.next_key.is_none() {
                return Ok(listing);
            }
            if page.next_key == page_key {
                break;
            }
            page_key = page.next_key;
        }
        Err(self.error(NodeError::EndlessList { field }))
    }

    /// The node's latest block. It is an error if the node is on another chain.
    async fn block(&self, settings: &ChainSettings) -> Result<Block, ChainError> {
        let reply = self.get(&format!("{BLOCKS_PATH}/latest"), &[]).await?.unwrap_or_default();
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
            Ok(block) => NodeHealth::Current(block),
            Err(error) => NodeHealth::Failed(error),
        }
    }

    /// The result of the latest check, or of a new one if that is older than `max_age`.
    pub async fn health(&self, settings: &ChainSettings, max_age: Duration) -> NodeHealth {
        if let Err(refusal) = self.throttle.check() {
            return NodeHealth::Failed(self.error(refusal));
        }
        let mut checks = self.checks.lock().await;
        if let Some(health) = checks.believed(max_age) {
            return health;
        }
        let health = self.check(settings).await;
        checks.record(health.clone());
        health
    }
}
