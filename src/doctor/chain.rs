//! The checks of what the gateway needs: the chain, and the issuer of tenants' certificates.

use super::{Doctor, Finding};
use crate::{
    builder::object::Kind,
    chain::Chain,
    cluster::client::{KubeError, Path, ResourceType},
    settings::{gateway::ChainSettings, value::IngressMode},
};

const CHAIN: &str = "chain";
pub(super) const CERTIFICATES: &str = "tenants' certificates";

/// From this machine, which may not see the nodes as the daemon's pods do.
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
        Err(cause) => return Finding::failed(CHAIN, cause, fix),
    };
    match chain.open_leases().await {
        Ok(open) => {
            Finding::ok(CHAIN, format!("{} has {} open leases for {}", settings.id, open.len(), chain.provider))
        }
        Err(error) => Finding::failed(CHAIN, format!("from this machine, {error}"), fix),
    }
}

pub(super) async fn issuer(doctor: &Doctor<'_>) -> Result<Finding, KubeError> {
    let routing = &doctor.settings.routing;
    if routing.cert_issuer.is_empty() {
        return Ok(Finding::ok(CERTIFICATES, "none are made"));
    }
    if doctor.client.get(&ResourceType::CLUSTER_ISSUER.of(None).join(&routing.cert_issuer)).await?.is_none() {
        return Ok(Finding::failed(
            CERTIFICATES,
            format!("the ClusterIssuer {} does not exist", routing.cert_issuer),
            "install cert-manager and create it",
        ));
    }
    let served = doctor.client.get(&Path::discovery(Kind::ListenerSet.api_version())).await?.unwrap_or_default();
    if routing.mode == IngressMode::GatewayApi && !served.to_string().contains("\"listenersets\"") {
        let fix = "install Gateway API 1.5 or later, and set allowedListeners on the Gateway";
        return Ok(Finding::failed(
            CERTIFICATES,
            "the cluster has no ListenerSet, so they cannot be put on routes",
            fix,
        ));
    }
    Ok(Finding::ok(CERTIFICATES, format!("the ClusterIssuer {} makes them", routing.cert_issuer)))
}
