//! Checks what the gateway needs: the chain, and the issuer of tenants' certificates.

use super::{context::Doctor, finding::Finding, objects};
use crate::{
    builder::object::Kind,
    chain::Chain,
    cluster::client::{ApiPath, KubeError, ResourceType},
    settings::{gateway::ChainSettings, value::IngressMode},
};

const CHAIN: &str = "chain";
const CERTIFICATES: &str = "tenants' certificates";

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

/// Checks that certificates can be made for tenants' hosts and put on their routes, if an issuer is configured.
pub(super) async fn check_issuer(doctor: &Doctor<'_>) -> Finding {
    judge_issuer(doctor).await.unwrap_or_else(|error| Finding::unchecked(CERTIFICATES, &error))
}

async fn judge_issuer(doctor: &Doctor<'_>) -> Result<Finding, KubeError> {
    let routing = &doctor.settings.routing;
    let issuer = &routing.cert_issuer;
    if issuer.is_empty() {
        return Ok(Finding::ok(CERTIFICATES, "none are made"));
    }
    if doctor.client.get(&ResourceType::CLUSTER_ISSUER.collection(None).join(issuer)).await?.is_none() {
        return Ok(Finding::failed(
            CERTIFICATES,
            format!("the ClusterIssuer {issuer} does not exist"),
            "install cert-manager and create it",
        ));
    }
    let discovery = doctor.client.get(&ApiPath::discovery(Kind::ListenerSet.api_version())).await?.unwrap_or_default();
    if routing.mode == IngressMode::GatewayApi && !objects::lists_resource(&discovery, "listenersets") {
        return Ok(Finding::failed(
            CERTIFICATES,
            "the cluster has no ListenerSet, so they cannot be put on routes",
            "install Gateway API 1.5 or later, and set allowedListeners on the Gateway",
        ));
    }
    Ok(Finding::ok(CERTIFICATES, format!("the ClusterIssuer {issuer} makes them")))
}
