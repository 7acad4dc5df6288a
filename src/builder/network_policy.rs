//! The NetworkPolicies that isolate a lease.
//!
//! Policy engines judge a packet after its address is translated. A call to this provider's own public
//! address therefore arrives as a call to a router's pod or to another lease's pod, and both must be allowed.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Builder, Kind, Object, labels};
use crate::{
    manifest::service::{Expose, Service},
    settings::{
        NetworkSettings, RoutingSettings, Settings,
        metadata::ServiceAddress,
        value::{IngressMode, ServiceType},
    },
};

/// The policy that selects all of a lease's pods.
pub(crate) const BASE: &str = "akash-deployment-restrictions";
pub(crate) const METADATA_ONLY: &str = "leasehold-metadata";
/// On the ingress controller's pods, and on their namespace.
pub(crate) const ROUTER_LABEL: (&str, &str) = ("app.kubernetes.io/name", "ingress-nginx");
/// The private ranges, link-local (cloud metadata) and carrier-grade NAT (overlay networks).
const NOT_THE_INTERNET: [&str; 5] =
    ["10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"];
const IPV4_INTERNET: &str = "0.0.0.0/0";
/// Global unicast alone, which leaves out unique-local, link-local and NAT64 addresses.
const IPV6_INTERNET: &str = "2000::/3";

pub(super) fn for_lease(builder: &Builder<'_>) -> Option<Object> {
    let network = &builder.settings.network;
    if !network.policies {
        return None;
    }
    let own = [namespaces(labels::NAMESPACE, &builder.namespace)];
    let routers = routers(&builder.settings.routing);
    let cluster_dns = pods_in(namespaces("kubernetes.io/metadata.name", "kube-system"), "k8s-app", "kube-dns");
    let resolvers = [cluster_dns].into_iter().chain(network.node_local_dns.iter().map(|address| host(*address)));

    let mut egress = vec![
        json!({"to": own}),
        json!({"to": resolvers.collect::<Vec<_>>(), "ports": [port(53, "UDP"), port(53, "TCP")]}),
        // That lease's own policies admit us only to the ports that it serves to everyone.
        json!({"to": [namespaces(labels::ISOLATED, "true")]}),
    ];
    egress.extend(rule(routers.clone(), Some(tcp_ports(&network.router_pod_ports))));
    egress.extend(rule(open_ranges(network), None));
    egress.extend(rule(nodes(network), Some(public_node_ports(network))));

    egress.extend(metadata_service(builder.settings));

    let spec = json!({
        "podSelector": {},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": own}, {"from": routers}],
        "egress": egress,
    });
    Some(builder.object(Kind::NetworkPolicy, BASE, json!({"spec": spec})))
}

/// Opens the metadata service beside a [`BASE`] that is not ours.
pub(crate) fn to_metadata_only(builder: &Builder<'_>) -> Option<Object> {
    let egress = Some(metadata_service(builder.settings))
        .filter(|rules| builder.settings.network.policies && !rules.is_empty())?;
    Some(builder.object(
        Kind::NetworkPolicy,
        METADATA_ONLY,
        json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": egress}}),
    ))
}

pub(super) fn for_service(builder: &Builder<'_>, service: &Service) -> Vec<Object> {
    let (settings, name) = (builder.settings, &service.name);
    if !settings.network.policies {
        return Vec::new();
    }
    let policy = |name: String, direction: &str, rules: Vec<Value>| {
        let selector = json!({"matchLabels": {labels::SERVICE: service.name}});
        let spec = json!({"podSelector": selector, "policyTypes": [direction], direction.to_lowercase(): rules});
        (!rules.is_empty()).then(|| builder.service_object(service, Kind::NetworkPolicy, name, json!({"spec": spec})))
    };
    let open_to_all = |wanted: &dyn Fn(&Expose) -> bool| {
        let ports: BTreeSet<_> = service.exposes().iter().filter(|e| wanted(e)).map(|e| (e.port, e.proto)).collect();
        let ports: Vec<Value> = ports.into_iter().map(|(number, protocol)| port(number, protocol.as_str())).collect();
        if ports.is_empty() { Vec::new() } else { vec![json!({"ports": ports})] }
    };
    let routed_from_outside = settings.routing.service_type != ServiceType::ClusterIp;
    let api_servers = settings.network.api_servers.iter().filter(|_| !service.read_permissions().is_empty());
    let to_api_servers =
        api_servers.map(|server| json!({"to": [host(server.ip())], "ports": tcp_ports(&[server.port()])}));
    let policies = [
        policy(
            format!("akash-{name}-np"),
            "Ingress",
            open_to_all(&|e| e.is_node_port() || (routed_from_outside && e.global)),
        ),
        policy(format!("akash-{name}-ip"), "Ingress", open_to_all(&Expose::has_leased_ip)),
        policy(format!("akash-apiserver-{name}"), "Egress", to_api_servers.collect()),
    ];
    policies.into_iter().flatten().collect()
}

/// An egress rule, or none if a list is empty: to Kubernetes an empty list means everything.
fn rule(to: Vec<Value>, ports: Option<Vec<Value>>) -> Option<Value> {
    (!to.is_empty() && ports.as_ref().is_none_or(|ports| !ports.is_empty()))
        .then(|| json!({"to": Value::Array(to), "ports": Value::from(ports)}))
}

/// Exactly the daemon's replicas and their port, which is what the Service's address is translated to.
fn metadata_service(settings: &Settings) -> Vec<Value> {
    let (metadata, Some(address)) = (&settings.metadata, ServiceAddress::of(&settings.pods.metadata_url)) else {
        return Vec::new();
    };
    if !metadata.is_outside() {
        let mut pods = namespaces("kubernetes.io/metadata.name", &address.namespace);
        crate::base::json::put(&mut pods, &["podSelector", "matchLabels"], json!(metadata.pod_selector.0));
        return vec![json!({"to": [pods], "ports": tcp_ports(&[metadata.listen.port()])})];
    }
    let replicas: BTreeSet<_> =
        metadata.replicas.iter().chain([&metadata.listen]).filter(|replica| !replica.ip().is_loopback()).collect();
    replicas
        .into_iter()
        .map(|replica| json!({"to": [host(replica.ip())], "ports": tcp_ports(&[replica.port()])}))
        .collect()
}

fn routers(routing: &RoutingSettings) -> Vec<Value> {
    let (key, value) = ROUTER_LABEL;
    let nginx = pods_in(namespaces(key, value), key, value);
    let gateway = (routing.mode == IngressMode::GatewayApi)
        .then(|| namespaces("kubernetes.io/metadata.name", &routing.gateway_namespace));
    [nginx].into_iter().chain(gateway).collect()
}

/// The internet and the operator's extra ranges, less the nodes and the blocked ranges.
fn open_ranges(network: &NetworkSettings) -> Vec<Value> {
    let parse = |ranges: &[&str]| ranges.iter().filter_map(|range| range.parse().ok()).collect::<Vec<IpNet>>();
    let closed = [network.node_addresses.as_slice(), &network.blocked_ranges].concat();
    let closed_or_private = [closed.as_slice(), &parse(&NOT_THE_INTERNET)].concat();
    let internet = parse(if network.ipv6 { &[IPV4_INTERNET, IPV6_INTERNET] } else { &[IPV4_INTERNET] });
    let internet = internet.into_iter().filter_map(|range| block(range, &closed_or_private));
    internet.chain(network.allowed_ranges.iter().filter_map(|range| block(*range, &closed))).collect()
}

/// `range` less `closed`; `None` if nothing is left.
fn block(range: IpNet, closed: &Vec<IpNet>) -> Option<Value> {
    let closed = IpNet::aggregate(closed);
    let except: Vec<&IpNet> = closed.iter().filter(|closed| range.contains(*closed)).collect();
    (!closed.iter().any(|closed| closed.contains(&range)))
        .then(|| json!({"ipBlock": {"cidr": range, "except": except}}))
}

fn nodes(network: &NetworkSettings) -> Vec<Value> {
    let reachable =
        IpNet::aggregate(&network.node_addresses).into_iter().filter(|range| network.ipv6 || range.addr().is_ipv4());
    reachable.filter_map(|range| block(range, &network.blocked_ranges)).collect()
}

fn public_node_ports(network: &NetworkSettings) -> Vec<Value> {
    let range = network.node_ports;
    let forwarded =
        ["TCP", "UDP"].map(|protocol| json!({"port": range.first, "endPort": range.last, "protocol": protocol}));
    tcp_ports(&network.router_ports).into_iter().chain(forwarded).collect()
}

fn namespaces(key: &str, value: &str) -> Value {
    json!({"namespaceSelector": {"matchLabels": {key: value}}})
}

fn pods_in(mut namespaces: Value, key: &str, value: &str) -> Value {
    crate::base::json::put(&mut namespaces, &["podSelector", "matchLabels", key], value);
    namespaces
}

fn host(address: IpAddr) -> Value {
    json!({"ipBlock": {"cidr": IpNet::from(address)}})
}

fn port(number: u32, protocol: &str) -> Value {
    json!({"port": number, "protocol": protocol})
}

fn tcp_ports(numbers: &[u16]) -> Vec<Value> {
    numbers.iter().map(|number| port((*number).into(), "TCP")).collect()
}
