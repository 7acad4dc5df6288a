//! Judges a packet by NetworkPolicy's rules, for addresses that no test may send one to.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

/// One end of a connection, after address translation.
#[derive(Clone)]
pub enum End {
    /// A host that is not a pod.
    Address(IpAddr),
    /// A pod, with its namespace's labels, its own labels, its containers' ports and its namespace's policies.
    Pod { namespace: Value, labels: Value, ports: Vec<Value>, policies: Vec<Value> },
}

impl End {
    pub fn address(text: &str) -> Self {
        Self::Address(text.parse().unwrap())
    }

    /// A pod in a namespace that has no policies.
    pub fn system_pod(namespace: &str, label: (&str, &str)) -> Self {
        let labels = json!({label.0: label.1});
        Self::Pod {
            namespace: json!({"kubernetes.io/metadata.name": namespace, label.0: label.1}),
            labels,
            ports: Vec::new(),
            policies: Vec::new(),
        }
    }

    /// Whether the policies of both ends allow a connection from this one to `target`.
    pub fn reaches(&self, target: &Self, port: u16, protocol: &str) -> bool {
        self.allows("Egress", "to", target, port, protocol) && target.allows("Ingress", "from", self, port, protocol)
    }

    /// Whether this end's policies allow traffic in one direction. `peers` is the key of a rule's peers.
    fn allows(&self, direction: &str, peers: &str, other: &Self, port: u16, protocol: &str) -> bool {
        let Self::Pod { labels, policies, .. } = self else { return true };
        let target = if direction == "Ingress" { self } else { other };
        let applying: Vec<&Value> = policies
            .iter()
            .map(|policy| &policy["spec"])
            .filter(|spec| {
                selects(&spec["podSelector"], labels) && items(&spec["policyTypes"]).contains(&json!(direction))
            })
            .collect();
        let mut rules = applying.iter().flat_map(|spec| items(&spec[direction.to_lowercase()]));
        applying.is_empty()
            || rules.any(|rule| {
                empty_or_any(&rule[peers], |peer| self.peer_matches(peer, other))
                    && empty_or_any(&rule["ports"], |allowed| target.port_matches(allowed, port, protocol))
            })
    }

    /// Whether a rule's `allowed` port covers `port` of this end. A name stands for the container port that has it.
    fn port_matches(&self, allowed: &Value, port: u16, protocol: &str) -> bool {
        let is_covered = match (allowed["port"].as_u64(), self) {
            (Some(first), _) => (first..=allowed["endPort"].as_u64().unwrap_or(first)).contains(&port.into()),
            (None, Self::Pod { ports, .. }) => {
                ports.iter().any(|own| own["name"] == allowed["port"] && own["containerPort"] == port)
            }
            (None, Self::Address(_)) => false,
        };
        allowed["protocol"] == protocol && is_covered
    }

    fn peer_matches(&self, peer: &Value, other: &Self) -> bool {
        let range = |text: &Value| text.as_str().unwrap().parse::<IpNet>().unwrap();
        match (other, peer.get("ipBlock")) {
            (Self::Address(address), Some(block)) => {
                range(&block["cidr"]).contains(address)
                    && !items(&block["except"]).iter().any(|except| range(except).contains(address))
            }
            (Self::Pod { namespace, labels, .. }, None) => {
                let in_namespace = match peer.get("namespaceSelector") {
                    Some(selector) => selects(selector, namespace),
                    None => matches!(self, Self::Pod { namespace: own, .. } if own == namespace),
                };
                in_namespace && selects(&peer["podSelector"], labels)
            }
            _ => false,
        }
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Whether a rule's list matches, where an empty or missing list matches everything.
fn empty_or_any(list: &Value, matches: impl Fn(&Value) -> bool) -> bool {
    items(list).is_empty() || items(list).iter().any(matches)
}

fn selects(selector: &Value, labels: &Value) -> bool {
    assert!(selector.get("matchExpressions").is_none(), "the evaluator knows only matchLabels");
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}
