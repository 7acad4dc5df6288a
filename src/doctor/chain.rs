//! Checks that the chain can be read.

use super::finding::Finding;
use crate::{chain::Chain, cluster::go_installation::node::StockNode, settings::gateway::ChainSettings};

const CHAIN: &str = "chain";

/// Checks that the chain can be read from this machine, which may not see its nodes as the daemon's pods do.
///
/// `node` is the one that Akash's chart has installed in the cluster, if there is one.
pub(super) async fn check(settings: &ChainSettings, node: Option<&StockNode>) -> Finding {
    let node = node.filter(|node| settings.rest.iter().any(|url| node.is_at(url)));
    if let Some(command) = node.and_then(StockNode::command_to_serve_rest) {
        return Finding::failed(CHAIN, "the node in chain-rest serves its REST API to no other pod", command);
    }
    let fix = "give chain-rest the REST address of a node that is in sync, and check chain-id";
    let chain = match Chain::new(settings) {
        Ok(Some(chain)) => chain,
        Ok(None) => {
            return Finding::warning(
                CHAIN,
                "it is not followed, so the tenants' gateway is off",
                "set provider and chain-rest",
            );
        }
        Err(error) => return Finding::failed(CHAIN, error, fix),
    };
    match chain.open_leases().await {
        Ok(open) => {
            Finding::ok(CHAIN, format!("{} has {} open leases for {}", settings.id, open.ours.len(), chain.provider))
        }
        Err(error) => match node {
            Some(node) => Finding::warning(
                CHAIN,
                format!("from this machine, {error}; only pods can resolve that name, so nothing on chain is checked"),
                format!("run `{}`, and add --chain-rest http://127.0.0.1:1317", node.command_to_forward_rest()),
            ),
            None => Finding::failed(CHAIN, format!("from this machine, {error}"), fix),
        },
    }
}
