//! Chooses among the operator's nodes: the first that answers, is on the right chain, and is up to date.

use std::{sync::Arc, time::Duration};

use super::{
    error::{ChainError, NodeError},
    node::{CHECK_LIFETIME, ChainNode, NodeHealth},
};
use crate::{
    lease::Address,
    market::facts::Block,
    net::http_client::{HttpClient, HttpError},
    settings::gateway::ChainSettings,
};

/// The Akash chain, as one provider sees it through the nodes in `chain-rest`.
pub(crate) struct Chain {
    pub provider: Address,
    pub settings: ChainSettings,
    /// The nodes, in the order to try them.
    nodes: Vec<ChainNode>,
}

/// Whether a node that lags may be asked when no other has answered.
#[derive(Clone, Copy)]
enum LaggingNode {
    Never,
    AsLastResort,
}

impl Chain {
    /// Makes the client, or gives `None` if no chain is configured. It sends no request.
    pub fn new(settings: &ChainSettings) -> Result<Option<Arc<Self>>, HttpError> {
        let provider = match &settings.provider {
            Some(provider) if settings.is_on() => provider.clone(),
            _ => return Ok(None),
        };
        let client = HttpClient::shared()?;
        let nodes = settings.rest.iter().map(|url| ChainNode::new(client.clone(), url)).collect();
        Ok(Some(Arc::new(Self { provider, settings: settings.clone(), nodes })))
    }

    /// The latest block of the first node that is up to date. Reading it also serves as that node's check.
    pub async fn block(&self) -> Result<Block, ChainError> {
        self.block_within(Duration::ZERO).await
    }

    /// A block of the last few seconds. After another question it costs no request.
    pub async fn recent_block(&self) -> Result<Block, ChainError> {
        self.block_within(CHECK_LIFETIME).await
    }

    async fn block_within(&self, max_age: Duration) -> Result<Block, ChainError> {
        let mut first_error = None;
        for node in &self.nodes {
            match node.health(&self.settings, max_age).await {
                NodeHealth::Current(block) => return Ok(block),
                NodeHealth::Lagging(error) | NodeHealth::Failed(error) => first_error.get_or_insert(error),
            };
        }
        Err(first_error.unwrap_or_else(no_nodes))
    }

    /// Asks each node that is up to date in turn, until one answers.
    pub(super) async fn ask_current<'a, T, F>(&'a self, question: impl Fn(&'a ChainNode) -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        self.ask_in_turn(question, LaggingNode::Never).await
    }

    /// Asks as [`Self::ask_current`] does, but takes a lagging node if there is no other, so that tenants are served
    /// while the chain is halted for an upgrade.
    pub(super) async fn ask_any<'a, T, F>(&'a self, question: impl Fn(&'a ChainNode) -> F) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        self.ask_in_turn(question, LaggingNode::AsLastResort).await
    }

    async fn ask_in_turn<'a, T, F>(
        &'a self,
        question: impl Fn(&'a ChainNode) -> F,
        lagging_node: LaggingNode,
    ) -> Result<T, ChainError>
    where
        F: Future<Output = Result<T, ChainError>>,
    {
        let mut first_error = None;
        let mut first_lagging = None;
        for node in &self.nodes {
            let error = match node.health(&self.settings, CHECK_LIFETIME).await {
                NodeHealth::Current(_) => match question(node).await {
                    Ok(answer) => return Ok(answer),
                    Err(error) => error,
                },
                NodeHealth::Lagging(error) => {
                    first_lagging.get_or_insert(node);
                    error
                }
                NodeHealth::Failed(error) => error,
            };
            first_error.get_or_insert(error);
        }
        if let (LaggingNode::AsLastResort, Some(node)) = (lagging_node, first_lagging) {
            return question(node).await;
        }
        Err(first_error.unwrap_or_else(no_nodes))
    }
}

fn no_nodes() -> ChainError {
    ChainError { host: "no node".into(), cause: NodeError::NoNodes }
}

#[cfg(test)]
mod tests {
    use axum::{Router, routing::get};
    use http::StatusCode;
    use jiff::Timestamp;
    use serde_json::{Value, json};
    use tokio::net::TcpListener;

    use super::*;
    use crate::{
        chain::{node::BLOCKS_PATH, queries::CERTIFICATES_PATH},
        lease::LeaseId,
    };

    /// Asks for an owner's certificates on a chain of current nodes, of which each gives one of the `replies`.
    async fn certificates(replies: &[&(StatusCode, Value)]) -> Result<Vec<Vec<u8>>, ChainError> {
        let settings = ChainSettings::default();
        let header = json!({"chain_id": settings.id, "height": "1", "time": Timestamp::now()});
        let mut nodes = Vec::new();
        for (status, body) in replies {
            let block = json!({"sdk_block": {"header": header}}).to_string();
            let reply = (*status, body.to_string());
            let routes =
                Router::new().route(&format!("{BLOCKS_PATH}/latest"), get(block)).route(CERTIFICATES_PATH, get(reply));
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            nodes.push(ChainNode::new(HttpClient::direct(), &format!("http://{}", listener.local_addr().unwrap())));
            tokio::spawn(async { axum::serve(listener, routes).await });
        }
        let lease = LeaseId::example();
        Chain { provider: lease.provider().clone(), settings, nodes }.certificates(lease.owner(), None).await
    }

    #[tokio::test]
    async fn only_an_empty_list_says_that_an_owner_has_no_certificate() {
        let item = json!({"serial": "1", "certificate": {"state": "valid", "cert": "AQ=="}});
        let one = (StatusCode::OK, json!({"certificates": [item]}));
        let empty = (StatusCode::OK, json!({"certificates": [], "pagination": {"next_key": null, "total": "0"}}));
        assert!(certificates(&[&empty, &one]).await.unwrap().is_empty());

        for damaged in [
            (StatusCode::OK, json!({})),
            (StatusCode::OK, json!({"certificates": "none"})),
            (StatusCode::NOT_FOUND, json!({"code": 5, "message": "not found"})),
        ] {
            let error = certificates(&[&damaged]).await.unwrap_err();
            assert!(matches!(error.cause, NodeError::DamagedList { .. }), "{error}");
            assert_eq!(certificates(&[&damaged, &one]).await.unwrap(), [[1]]);
        }
    }
}
