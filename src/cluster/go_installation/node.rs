//! The chain's node, as Akash's `akash-node` chart installs it beside a provider.

use std::collections::BTreeMap;

use http::Uri;

use crate::{observed::pod_setup::ContainerSetup, settings::value::boolean};

const REST_PORT: u16 = 1317;

/// A node's StatefulSet, whose Service has the same name.
pub(crate) struct StockNode {
    namespace: String,
    name: String,
    /// Whether other pods can reach its REST API. The chart turns that off, and the node binds it to loopback.
    serves_rest: bool,
}

impl StockNode {
    pub(super) fn is_run_by(container: &ContainerSetup) -> bool {
        let words: Vec<&str> = container.command_words().collect();
        matches!(words[..], [program, "start", ..] if program.rsplit('/').next() == Some("akash"))
    }

    pub(super) fn new(namespace: &str, name: &str, variables: &BTreeMap<String, String>) -> Self {
        let is_on = variables.get("AKASH_API_ENABLE").is_none_or(|text| boolean(text) == Ok(true));
        let is_open = variables
            .get("AKASH_API_ADDRESS")
            .is_some_and(|address| address.contains("0.0.0.0") || address.contains("[::]"));
        Self { namespace: namespace.into(), name: name.into(), serves_rest: is_on && is_open }
    }

    /// Whether `url`, as a pod would use it, leads to this node.
    pub fn is_at(&self, url: &str) -> bool {
        url.parse::<Uri>().is_ok_and(|url| url.host().and_then(|host| host.split('.').next()) == Some(&self.name))
    }

    /// The URL of its REST API within the cluster.
    pub fn rest_url(&self) -> String {
        format!("http://{}.{}:{REST_PORT}", self.name, self.namespace)
    }

    /// The command that brings its REST API to the same port of the operator's machine.
    pub fn command_to_forward_rest(&self) -> String {
        format!("kubectl port-forward -n {} service/{} {REST_PORT}", self.namespace, self.name)
    }

    /// The command that opens its REST API to other pods, if that is not open.
    pub fn command_to_serve_rest(&self) -> Option<String> {
        let Self { namespace, name, serves_rest } = self;
        let variables = format!("AKASH_API_ENABLE=true AKASH_API_ADDRESS=tcp://0.0.0.0:{REST_PORT}");
        (!serves_rest).then(|| format!("kubectl set env -n {namespace} statefulset/{name} {variables}"))
    }
}
