//! What the cluster itself adds to the operator's settings.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;
use k8s_openapi::api::{
    core::v1::{Node, PodStatus},
    discovery::v1::EndpointSlice,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    client::{KubeClient, KubeError},
    source::WatchSource,
};
use crate::{
    base::{decode, identity::ObjectIdentity},
    builder::network_policy,
    observed::{
        add_ons,
        go_provider::{self, GoRole},
        metadata::Metadata,
    },
    record::{
        blocks::{BLOCKLIST_NAME, BlocklistSpec},
        error::RecordError,
        identity::IdentityKey,
        market::{MARKET_NAME, MarketSpec},
        tuning::{TUNING_NAME, TuningSpec},
        versioned::Versioned,
    },
    settings::{
        Settings,
        value::{GatewayPolicy, IngressMode},
    },
};

/// A record of which there is only one, or the reason why it cannot be read.
pub(super) type SingletonRecord<Spec> = Result<Arc<Versioned<Spec>>, RecordError>;

/// What one object in the cluster adds to the settings.
#[derive(PartialEq)]
pub(super) enum Discovered {
    Node {
        /// The node's addresses that network policies must name.
        addresses: Vec<IpAddr>,
        runs_service_lb: bool,
    },
    /// A DaemonSet that k3s's ServiceLB has made.
    ServiceLb,
    /// A pod of the Go provider, as `NAMESPACE/NAME`.
    GoPod(GoRole, String),
    GatewayPolicy(GatewayPolicy),
    ApiServers(Vec<SocketAddr>),
    MetadataReplicas(Vec<SocketAddr>),
    NodeLocalDns(Vec<IpAddr>),
    /// The `type` and `data` of the operator's pull secret.
    PullSecret(Value),
    IdentityKey(Arc<IdentityKey>),
    Tuning(SingletonRecord<TuningSpec>),
    Market(SingletonRecord<MarketSpec>),
    Blocklist(SingletonRecord<BlocklistSpec>),
}

impl Discovered {
    /// Reads an object from `source`. Gives `None` if it adds nothing to the settings.
    pub fn read(source: WatchSource, object: &Value, settings: &Settings) -> Option<Self> {
        let is_named = |name| ObjectIdentity::read(object).name == name;
        Some(match source {
            WatchSource::Nodes => Self::of_node(&decode::whole(object).value, settings)?,
            WatchSource::OtherPods => match go_provider::running_pod(object) {
                Some((role, name)) => Self::GoPod(role, name),
                None => Self::Node { addresses: vec![host_router_address(object, settings)?], runs_service_lb: false },
            },
            WatchSource::ApiServers => Self::ApiServers(endpoints(object)),
            WatchSource::MetadataReplicas => Self::MetadataReplicas(endpoints(object)),
            WatchSource::DaemonSets if add_ons::is_of_service_lb(object) => Self::ServiceLb,
            WatchSource::DaemonSets => Self::NodeLocalDns(add_ons::node_local_dns_addresses(object)?),
            WatchSource::GatewayPolicyCrds => Self::GatewayPolicy(add_ons::gateway_policy(object)?),
            WatchSource::PullSecret => {
                Self::PullSecret(json!({"type": object.get("type"), "data": object.get("data")}))
            }
            WatchSource::IdentityKeys => Self::IdentityKey(IdentityKey::read(object)?.into()),
            WatchSource::Tunings if is_named(TUNING_NAME) => Self::Tuning(Versioned::read(object).map(Arc::new)),
            WatchSource::Markets if is_named(MARKET_NAME) => Self::Market(Versioned::read(object).map(Arc::new)),
            WatchSource::Blocklists if is_named(BLOCKLIST_NAME) => {
                Self::Blocklist(Versioned::read(object).map(Arc::new))
            }
            _ => return None,
        })
    }

    /// What a node adds. Of its addresses, only those are kept that pods could reach if no policy closed them, so that most
    /// nodes join and leave with no change to any policy.
    pub fn of_node(node: &Node, settings: &Settings) -> Option<Self> {
        let listed = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let addresses = listed.filter_map(|listed| parse_ip(&listed.address));
        let open: Vec<_> = addresses.filter(|address| network_policy::is_open(*address, &settings.network)).collect();
        let runs_service_lb = add_ons::runs_service_lb(&node.metadata);
        (runs_service_lb || !open.is_empty()).then_some(Self::Node { addresses: open, runs_service_lb })
    }

    /// Whether the two add the same to the settings.
    pub fn has_effect_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tuning(Ok(ours)), Self::Tuning(Ok(theirs))) => ours.spec.levels == theirs.spec.levels,
            (Self::Market(_), Self::Market(_)) | (Self::Blocklist(_), Self::Blocklist(_)) => true,
            _ => self == other,
        }
    }
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    text.trim().parse().ok()
}

/// The part of a `PodSpec` that says whether the pod has its node's address.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodNetwork {
    host_network: bool,
}

/// The address of a router's pod that is on its node's network. No pod selector matches such a pod, so a lease can call
/// its own hostname only if its policy names that node.
fn host_router_address(pod: &Value, settings: &Settings) -> Option<IpAddr> {
    if !decode::spec::<PodNetwork>(pod).value.host_network {
        return None;
    }
    let (label, name) = network_policy::ROUTER_LABEL;
    let routing = &settings.routing;
    let is_gateway =
        routing.mode == IngressMode::GatewayApi && ObjectIdentity::read(pod).namespace == routing.gateway_namespace;
    if !is_gateway && Metadata::read(pod).label(label) != Some(name) {
        return None;
    }
    parse_ip(&decode::status::<PodStatus>(pod).value.pod_ip?)
}

/// The addresses in an EndpointSlice, each with the slice's first port.
fn endpoints(slice: &Value) -> Vec<SocketAddr> {
    let slice: EndpointSlice = decode::whole(slice).value;
    let first_port = slice.ports.iter().flatten().next().and_then(|port| port.port);
    let port = decode::count(first_port).try_into().unwrap_or(443);
    let addresses = slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses);
    addresses.filter_map(|address| parse_ip(address)).map(|ip| SocketAddr::new(ip, port)).collect()
}

/// The operator's settings, with what was discovered in the cluster added.
#[derive(PartialEq)]
pub(crate) struct Environment {
    pub settings: Settings,
    /// The `type` and `data` of the operator's pull secret.
    pub pull_secret: Option<Value>,
    /// The stored keys that sign identity tokens.
    pub identity_keys: Vec<Arc<IdentityKey>>,
}

impl Environment {
    pub(super) fn new<'a>(base: &Settings, discovered: impl Iterator<Item = &'a Discovered>) -> Self {
        let mut settings = base.clone();
        let mut pull_secret = None;
        let mut identity_keys = Vec::new();
        let network = &mut settings.network;
        for item in discovered {
            match item {
                Discovered::Node { addresses, runs_service_lb } => {
                    network.node_addresses.extend(addresses.iter().copied().map(IpNet::from));
                    settings.routing.has_service_lb |= runs_service_lb;
                }
                Discovered::ServiceLb => settings.routing.has_service_lb = true,
                Discovered::GoPod(GoRole::Provider, name) => settings.go_pods.provider.push(name.clone()),
                Discovered::GoPod(_, name) => settings.go_pods.operators.push(name.clone()),
                Discovered::GatewayPolicy(kind) => settings.routing.gateway_policies.push(*kind),
                Discovered::ApiServers(found) => network.api_servers.extend(found),
                Discovered::MetadataReplicas(found) => settings.metadata.replicas.extend(found),
                Discovered::NodeLocalDns(found) => network.node_local_dns.extend(found),
                Discovered::Tuning(Ok(stored)) => settings.commit = stored.spec.levels.over(base.commit),
                Discovered::Tuning(Err(_)) | Discovered::Market(_) | Discovered::Blocklist(_) => {}
                Discovered::IdentityKey(key) => identity_keys.push(key.clone()),
                Discovered::PullSecret(content) => pull_secret = Some(content.clone()),
            }
        }
        sort_and_dedup(&mut network.node_addresses);
        sort_and_dedup(&mut network.api_servers);
        sort_and_dedup(&mut network.node_local_dns);
        settings.go_pods.provider.sort();
        settings.go_pods.operators.sort();
        Self { settings, pull_secret, identity_keys }
    }
}

fn sort_and_dedup<T: Ord>(list: &mut Vec<T>) {
    list.sort();
    list.dedup();
}

/// Adds what the cluster says now to `base`, for a command that runs no watch.
pub(crate) async fn read_once(client: &KubeClient, base: &Settings) -> Result<Settings, KubeError> {
    let mut discovered = Vec::new();
    let wanted = [
        WatchSource::Nodes,
        WatchSource::ApiServers,
        WatchSource::DaemonSets,
        WatchSource::MetadataReplicas,
        WatchSource::GatewayPolicyCrds,
    ];
    for source in WatchSource::all(base).into_iter().filter(|source| wanted.contains(source)) {
        let scope = source.scope(base);
        let collection = source.resource().collection(scope.namespace.as_deref());
        let objects = client.list_all(&collection, &scope.labels.unwrap_or_default()).await?;
        discovered.extend(objects.iter().filter_map(|object| Discovered::read(source, object, base)));
    }
    Ok(Environment::new(base, discovered.iter()).settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_come_from_nodes_endpoint_slices_and_the_dns_daemon_set() {
        let node = json!({"status": {"addresses": [{"address": "192.0.2.1"}, {"address": "node-1"}]}});
        let slice = json!({"endpoints": [{"addresses": ["192.0.2.2"]}], "ports": [{"port": 6443}]});
        let container = json!({"args": ["-localip", "192.0.2.3,192.0.2.4", "-conf=/etc/Corefile"]});
        let dns = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
        let objects = [(WatchSource::Nodes, node), (WatchSource::ApiServers, slice), (WatchSource::DaemonSets, dns)];
        let discovered =
            objects.map(|(source, object)| Discovered::read(source, &object, &Settings::default()).unwrap());
        let network = Environment::new(&Settings::default(), discovered.iter()).settings.network;
        assert_eq!(json!(network.node_addresses), json!(["192.0.2.1/32"]));
        assert_eq!(json!(network.api_servers), json!(["192.0.2.2:6443"]));
        assert_eq!(json!(network.node_local_dns), json!(["192.0.2.3", "192.0.2.4"]));
    }
}
