//! Recognises the add-ons that change what a lease's objects must be: NodeLocal DNSCache, k3s's ServiceLB, and NGINX
//! Gateway Fabric's policies.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::{metadata::Metadata, pod_setup::TemplateSetup};
use crate::{
    base::{
        decode,
        json::{at, items_at, text_at},
    },
    builder::object::Kind,
    lease::LeaseNamespace,
    settings::value::GatewayPolicy,
};

/// The annotation in which k3s lists the arguments of a node's process, as JSON.
const K3S_ARGUMENTS: &str = "k3s.io/node-args";
/// The label on a DaemonSet of ServiceLB that names the namespace of its Service.
const SERVICE_LB_NAMESPACE: &str = "svccontroller.k3s.cattle.io/svcnamespace";

/// The part of a `DaemonSetSpec` that leads to its containers' arguments.
#[derive(Default, Deserialize)]
#[serde(default)]
struct DaemonSetSetup {
    template: TemplateSetup,
}

/// The addresses that a DaemonSet listens on, if it is NodeLocal DNSCache. It is known by its flag `-localip A,B`, as its
/// name, namespace and labels differ from one installer to the next.
pub(crate) fn node_local_dns_addresses(daemon_set: &Value) -> Option<Vec<IpAddr>> {
    let pod = decode::spec::<DaemonSetSetup>(daemon_set).value.template.spec?;
    let arguments =
        pod.containers.iter().flat_map(|container| container.command.iter().chain(&container.args).flatten());
    let words = arguments.flat_map(|argument| argument.split([' ', '=', ','])).filter(|word| !word.is_empty());
    let values = words.skip_while(|word| !["-localip", "--localip"].contains(word)).skip(1);
    let addresses: Vec<IpAddr> = values.map_while(|word| word.parse().ok()).collect();
    (!addresses.is_empty()).then_some(addresses)
}

/// Whether a node is a k3s server that was started without `--disable servicelb`.
pub(crate) fn runs_service_lb(node: &ObjectMeta) -> bool {
    let annotation = node.annotations.as_ref().and_then(|annotations| annotations.get(K3S_ARGUMENTS));
    let arguments: Vec<String> = annotation.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let flags_with_values = arguments.iter().zip(arguments.iter().skip(1));
    let mut disabled = flags_with_values.filter(|(flag, _)| *flag == "--disable").flat_map(|(_, list)| list.split(','));
    arguments.first().is_some_and(|role| role == "server") && !disabled.any(|name| name.trim() == "servicelb")
}

/// Whether ServiceLB has made this DaemonSet, which shows it where no server has a Node. One for a lease's Service does not
/// count: it goes as soon as we act on it, and we would then undo that.
pub(crate) fn is_of_service_lb(daemon_set: &Value) -> bool {
    Metadata::read(daemon_set)
        .label(SERVICE_LB_NAMESPACE)
        .is_some_and(|namespace| LeaseNamespace::parse(namespace).is_none())
}

/// The policy that a CRD defines, if its schema has the fields that we set. ProxySettingsPolicy got `timeout` in 2.6.
pub(crate) fn gateway_policy(crd: &Value) -> Option<GatewayPolicy> {
    let policies = [
        (GatewayPolicy::ClientSettings, Kind::ClientSettingsPolicy, "body"),
        (GatewayPolicy::ProxySettings, Kind::ProxySettingsPolicy, "timeout"),
    ];
    let is_defined = |kind: Kind, field: &str| {
        let group = text_at(crd, &["spec", "group"]).unwrap_or_default();
        let has_field = |version: &Value| {
            let name = text_at(version, &["name"]).unwrap_or_default();
            let schema = at(version, &["schema", "openAPIV3Schema", "properties", "spec", "properties", field]);
            format!("{group}/{name}") == kind.api_version() && !schema.is_null()
        };
        text_at(crd, &["spec", "names", "kind"]) == Some(kind.as_str())
            && items_at(crd, &["spec", "versions"]).iter().any(has_field)
    };
    policies.into_iter().find(|(_, kind, field)| is_defined(*kind, field)).map(|(policy, ..)| policy)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The first object in a file of `tests/profiles`.
    fn profile(path: &str) -> Value {
        let text = std::fs::read_to_string(format!("tests/profiles/{path}.yaml")).unwrap();
        serde_saphyr::from_multiple(&text).unwrap().remove(0)
    }

    #[test]
    fn the_dns_cache_is_found_by_its_flag() {
        let address = |text: &str| text.parse::<IpAddr>().unwrap();
        assert_eq!(node_local_dns_addresses(&profile("kubespray/dns-cache")), Some(vec![address("169.254.25.10")]));
        assert_eq!(node_local_dns_addresses(&profile("k3s/service-lb-daemon-set")), None);

        let container =
            json!({"name": "cache", "command": ["/node-cache", "--localip=169.254.20.10,10.96.0.10", "-conf", "x"]});
        let found = node_local_dns_addresses(&json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
        assert_eq!(found, Some(vec![address("169.254.20.10"), address("10.96.0.10")]));
    }

    #[test]
    fn service_lb_is_found_by_a_servers_arguments_or_by_its_work() {
        let runs = |node: &Value| runs_service_lb(&serde_json::from_value(node["metadata"].clone()).unwrap());
        let mut server = profile("k3s/server-node");
        assert!(runs(&server) && !runs(&profile("k3s/agent-node")));
        server["metadata"]["annotations"][K3S_ARGUMENTS] = r#"["server","--disable","traefik,servicelb"]"#.into();
        assert!(!runs(&server));
        assert!(
            is_of_service_lb(&profile("k3s/service-lb-daemon-set"))
                && !is_of_service_lb(&profile("kubespray/dns-cache"))
        );
    }
}
