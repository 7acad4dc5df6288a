//! The NetworkPolicies that isolate a lease.
//!
//! Policy engines judge a packet after its address is translated. A call to this provider's own public
//! address therefore arrives as a call to a router's pod or to another lease's pod, and both must be allowed.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::{
    base::json::{object_of, put},
    builder::{context::Builder, kind::Kind, labels, names, object::Object, pod::attestation},
    manifest::service::{Expose, Service},
    settings::{
        NetworkSettings, RoutingSettings, Settings,
        metadata::ServiceAddress,
        value::{IngressMode, ServiceType},
    },
};

/// The name of the policy that selects all of a lease's pods.
pub(crate) const BASE: &str = "akash-deployment-restrictions";
/// The name of the policy that [`to_metadata_only`] builds.
pub(crate) const METADATA_ONLY: &str = "leasehold-metadata";
/// The label, and its value, on the ingress controller's pods and on their namespace.
pub(crate) const ROUTER_LABEL: (&str, &str) = ("app.kubernetes.io/name", "ingress-nginx");
/// The label in which Kubernetes repeats each namespace's name.
const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// The private ranges, link-local (cloud metadata) and carrier-grade NAT (overlay networks).
const NOT_THE_INTERNET: [&str; 5] =
    ["10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"];
const IPV4_INTERNET: &str = "0.0.0.0/0";
/// The global unicast range, which leaves out unique-local, link-local and NAT64 addresses.
const IPV6_INTERNET: &str = "2000::/3";

/// Builds the [`BASE`] policy, unless network policies are turned off.
pub(in crate::builder) fn for_lease(builder: &Builder<'_>) -> Option<Object> {
    let network = &builder.settings.network;
    if !network.policies {
        return None;
    }
    let same_lease = [namespaces(labels::NAMESPACE, &builder.namespace)];
    let routers = routers(&builder.settings.routing);
    let cluster_dns = pods_in(namespaces(NAMESPACE_NAME_LABEL, "kube-system"), "k8s-app", "kube-dns");
    let mut resolvers = vec![cluster_dns];
    resolvers.extend(network.node_local_dns.iter().map(|address| host(*address)));

    let mut egress = vec![
        json!({"to": same_lease}),
        object_of([("to", resolvers.into()), ("ports", [port(53, "UDP"), port(53, "TCP")].into())]),
        // That lease's own policies admit us only to the ports that it serves to everyone.
        json!({"to": [namespaces(labels::ISOLATED, "true")]}),
    ];
    if !builder.settings.pods.attestation_image.is_empty() {
        egress.extend(egress_rule(vec![namespaces(labels::ISOLATED, labels::ATTESTED)], Some(all_but_attestation())));
    }
    egress.extend(egress_rule(routers.clone(), Some(tcp_ports(&network.router_pod_ports))));
    egress.extend(egress_rule(open_ranges(network), None));
    egress.extend(egress_rule(nodes(network), Some(public_node_ports(network))));
    egress.extend(metadata_service(builder.settings));

    let spec = object_of([
        ("podSelector", json!({})),
        ("policyTypes", json!(["Ingress", "Egress"])),
        ("ingress", [object_of([("from", same_lease.into())]), object_of([("from", routers.into())])].into()),
        ("egress", egress.into()),
    ]);
    Some(builder.object(Kind::NetworkPolicy, BASE, object_of([("spec", spec)])))
}

/// Builds the policy that opens the metadata service beside a [`BASE`] that is not ours.
pub(crate) fn to_metadata_only(builder: &Builder<'_>) -> Option<Object> {
    let egress = metadata_service(builder.settings);
    if !builder.settings.network.policies || egress.is_empty() {
        return None;
    }
    let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": egress});
    Some(builder.object(Kind::NetworkPolicy, METADATA_ONLY, json!({"spec": spec})))
}

/// Builds the policies that open what one service needs beyond [`BASE`]: its node ports, its leased IPs and the API
/// server.
pub(in crate::builder) fn for_service(builder: &Builder<'_>, service: &Service) -> Vec<Object> {
    let settings = builder.settings;
    if !settings.network.policies {
        return Vec::new();
    }
    let policy = |name: String, direction: &str, rules: Vec<Value>| {
        let selector = json!({"matchLabels": {labels::SERVICE: service.name}});
        let spec = json!({"podSelector": selector, "policyTypes": [direction], direction.to_lowercase(): rules});
        builder.service_object(service, Kind::NetworkPolicy, name, json!({"spec": spec}))
    };
    let name = &service.name;
    let mut policies = Vec::new();

    let routes_are_published = settings.routing.service_type != ServiceType::ClusterIp;
    let is_published = |expose: &Expose| expose.is_node_port() || (routes_are_published && expose.global);
    if let Some(rule) = from_anywhere(service, is_published) {
        policies.push(policy(format!("akash-{name}-np"), "Ingress", vec![rule]));
    }
    if let Some(rule) = from_anywhere(service, Expose::has_leased_ip) {
        policies.push(policy(format!("akash-{name}-ip"), "Ingress", vec![rule]));
    }
    let api_servers = &settings.network.api_servers;
    if !service.read_permissions().is_empty() && !api_servers.is_empty() {
        policies.push(policy(names::api_server_policy(name), "Egress", api_servers.iter().map(to_socket).collect()));
    }
    policies
}

/// An ingress rule that admits everyone to the ports whose expose `is_open`; `None` if there is no such port.
fn from_anywhere(service: &Service, is_open: impl Fn(&Expose) -> bool) -> Option<Value> {
    let open = service.exposes().iter().filter(|expose| is_open(expose));
    let distinct: BTreeSet<_> = open.map(|expose| (expose.port, expose.proto)).collect();
    let ports: Vec<Value> = distinct.into_iter().map(|(number, protocol)| port(number, protocol.as_str())).collect();
    (!ports.is_empty()).then(|| json!({"ports": ports}))
}

/// An egress rule, to all ports if `ports` is `None`. There is none if a list is empty, as to Kubernetes an empty list
/// means everything.
fn egress_rule(to: Vec<Value>, ports: Option<Vec<Value>>) -> Option<Value> {
    if to.is_empty() || ports.as_ref().is_some_and(Vec::is_empty) {
        return None;
    }
    Some(object_of([("to", to.into()), ("ports", ports.into())]))
}

/// An egress rule to one TCP port of one address.
fn to_socket(address: &SocketAddr) -> Value {
    json!({"to": [host(address.ip())], "ports": tcp_ports(&[address.port()])})
}

/// The egress rules to the metadata service, if it is on. They name exactly the daemon's replicas and their port, which
/// is what the Service's address is translated to.
fn metadata_service(settings: &Settings) -> Vec<Value> {
    let Some(address) = ServiceAddress::of(&settings.pods.metadata_url) else { return Vec::new() };
    let metadata = &settings.metadata;
    if !metadata.is_outside() {
        let mut pods = namespaces(NAMESPACE_NAME_LABEL, &address.namespace);
        put(&mut pods, &["podSelector", "matchLabels"], json!(metadata.pod_selector.0));
        return vec![json!({"to": [pods], "ports": tcp_ports(&[metadata.listen.port()])})];
    }
    let replicas: BTreeSet<_> =
        metadata.replicas.iter().chain([&metadata.listen]).filter(|replica| !replica.ip().is_loopback()).collect();
    replicas.into_iter().map(to_socket).collect()
}

/// The peers that are routers: ingress-nginx's pods and, under Gateway API, the Gateway's namespace too.
fn routers(routing: &RoutingSettings) -> Vec<Value> {
    let (key, value) = ROUTER_LABEL;
    let mut peers = vec![pods_in(namespaces(key, value), key, value)];
    if routing.mode == IngressMode::GatewayApi {
        peers.push(namespaces(NAMESPACE_NAME_LABEL, &routing.gateway_namespace));
    }
    peers
}

/// The internet and the operator's extra ranges, less the nodes and the blocked ranges.
fn open_ranges(network: &NetworkSettings) -> Vec<Value> {
    let closed = [network.node_addresses.as_slice(), &network.blocked_ranges].concat();
    let closed_or_private = [closed.as_slice(), &parse_ranges(&NOT_THE_INTERNET)].concat();
    let internet = internet(network).into_iter().filter_map(|range| ip_block(range, &closed_or_private));
    internet.chain(network.allowed_ranges.iter().filter_map(|range| ip_block(*range, &closed))).collect()
}

/// Whether `address` is on the internet or in the operator's extra ranges, so that pods may call it unless it is closed.
pub(crate) fn is_open(address: IpAddr, network: &NetworkSettings) -> bool {
    let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
    is_in(&network.allowed_ranges) || (is_in(&internet(network)) && !is_in(&parse_ranges(&NOT_THE_INTERNET)))
}

/// The ranges that hold the internet, and also the private ranges within it.
fn internet(network: &NetworkSettings) -> Vec<IpNet> {
    parse_ranges(if network.ipv6 { &[IPV4_INTERNET, IPV6_INTERNET] } else { &[IPV4_INTERNET] })
}

fn parse_ranges(ranges: &[&str]) -> Vec<IpNet> {
    ranges.iter().filter_map(|range| range.parse().ok()).collect()
}

/// The peer for `range` less the `closed` ranges; `None` if nothing is left.
fn ip_block(range: IpNet, closed: &Vec<IpNet>) -> Option<Value> {
    let closed = IpNet::aggregate(closed);
    let except: Vec<&IpNet> = closed.iter().filter(|closed| range.contains(*closed)).collect();
    (!closed.iter().any(|closed| closed.contains(&range)))
        .then(|| json!({"ipBlock": {"cidr": range, "except": except}}))
}

/// The peers for the nodes' own addresses, less the blocked ranges.
fn nodes(network: &NetworkSettings) -> Vec<Value> {
    let reachable =
        IpNet::aggregate(&network.node_addresses).into_iter().filter(|range| network.ipv6 || range.addr().is_ipv4());
    reachable.filter_map(|range| ip_block(range, &network.blocked_ranges)).collect()
}

/// The ports of a node that anyone may call: the router's, and the NodePort range.
fn public_node_ports(network: &NetworkSettings) -> Vec<Value> {
    let range = network.node_ports;
    let forwarded =
        ["TCP", "UDP"].map(|protocol| json!({"port": range.first, "endPort": range.last, "protocol": protocol}));
    tcp_ports(&network.router_ports).into_iter().chain(forwarded).collect()
}

/// Every port but the attestation sidecar's. With a quote of another's pod, a tenant could pass its own off as that one.
fn all_but_attestation() -> Vec<Value> {
    let tcp = |first: u16, last: u16| json!({"port": first, "endPort": last, "protocol": "TCP"});
    let udp = json!({"port": 1, "endPort": u16::MAX, "protocol": "UDP"});
    vec![tcp(1, attestation::PORT - 1), tcp(attestation::PORT + 1, u16::MAX), udp]
}

/// The peer for all pods in the namespaces with this label.
fn namespaces(key: &str, value: &str) -> Value {
    json!({"namespaceSelector": {"matchLabels": {key: value}}})
}

/// Narrows a [`namespaces`] peer to the pods with this label.
fn pods_in(mut namespaces: Value, key: &str, value: &str) -> Value {
    put(&mut namespaces, &["podSelector", "matchLabels", key], value);
    namespaces
}

/// The peer for one address.
fn host(address: IpAddr) -> Value {
    json!({"ipBlock": {"cidr": IpNet::from(address)}})
}

fn port(number: u32, protocol: &str) -> Value {
    json!({"port": number, "protocol": protocol})
}

fn tcp_ports(numbers: &[u16]) -> Vec<Value> {
    numbers.iter().map(|number| port((*number).into(), "TCP")).collect()
}
