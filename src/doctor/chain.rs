//! Checks that the chain can be read.

use super::finding::Finding;
use crate::{chain::Chain, settings::gateway::ChainSettings};

const CHAIN: &str = "chain";

/// Checks that the chain can be read from this machine, which may not see its nodes as the daemon's pods do.
pub(super) async fn check(settings: &ChainSettings) -> Finding {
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
            Finding::ok(CHAIN, format!("{} has {} open leases for {}", settings.id, open.len(), chain.provider))
        }
        Err(error) => Finding::failed(CHAIN, format!("from this machine, {error}"), fix),
    }
}
