//! What the cluster itself adds to the operator's settings.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{
    client::{KubeClient, KubeError},
    source::Source,
};
use crate::{
    base::json::{at, items_at, number_at, text_at},
    record::{market, tuning, versioned::Versioned},
    settings::Settings,
};

/// The error says why it cannot be read.
pub(super) type SingletonRecord<Spec> = Result<Arc<Versioned<Spec>>, String>;

#[derive(PartialEq)]
pub(super) enum Discovered {
    NodeAddresses(Vec<IpAddr>),
    ApiServers(Vec<SocketAddr>),
    MetadataReplicas(Vec<SocketAddr>),
    NodeLocalDns(Vec<IpAddr>),
    PullSecret(Value),
    Tuning(SingletonRecord<tuning::TuningSpec>),
    Market(SingletonRecord<market::MarketSpec>),
}

/// The settings with the cluster's facts added.
#[derive(PartialEq)]
pub(crate) struct Environment {
    pub settings: Settings,
    /// The `type` and `data` of the operator's pull secret.
    pub pull_secret: Option<Value>,
}

fn addresses<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<IpAddr> {
    texts.filter_map(|text| text.trim().parse().ok()).collect()
}

fn endpoints(slice: &Value) -> Vec<SocketAddr> {
    let listed = items_at(slice, &["endpoints"]).iter().flat_map(|endpoint| items_at(endpoint, &["addresses"]));
    let port = number_at(slice, &["ports", "0", "port"]).try_into().unwrap_or(443);
    addresses(listed.filter_map(Value::as_str)).into_iter().map(|ip| (ip, port).into()).collect()
}

impl Discovered {
    /// Whether the two add the same to the settings.
    pub fn has_effect_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tuning(Ok(a)), Self::Tuning(Ok(b))) => a.spec.levels == b.spec.levels,
            (Self::Market(_), Self::Market(_)) => true,
            _ => self == other,
        }
    }

    pub fn read(source: Source, object: &Value) -> Option<Self> {
        Some(match source {
            Source::Nodes => Self::NodeAddresses(addresses(
                items_at(object, &["status", "addresses"]).iter().filter_map(|a| text_at(a, &["address"])),
            )),
            Source::ApiServers => Self::ApiServers(endpoints(object)),
            Source::MetadataReplicas => Self::MetadataReplicas(endpoints(object)),
            Source::NodeLocalDns => {
                // NodeLocal DNSCache takes its addresses as `-localip A,B`, and no other argument is an address.
                let arguments = items_at(object, &["spec", "template", "spec", "containers", "0", "args"]);
                Self::NodeLocalDns(addresses(
                    arguments.iter().filter_map(Value::as_str).flat_map(|argument| argument.split([',', '='])),
                ))
            }
            Source::PullSecret => {
                Self::PullSecret(json!({"type": at(object, &["type"]), "data": at(object, &["data"])}))
            }
            Source::Tunings if text_at(object, &["metadata", "name"]) == Some(tuning::TUNING_NAME) => {
                Self::Tuning(Versioned::read(object).map(Arc::new))
            }
            Source::Markets if text_at(object, &["metadata", "name"]) == Some(market::MARKET_NAME) => {
                Self::Market(Versioned::read(object).map(Arc::new))
            }
            _ => return None,
        })
    }
}

impl Environment {
    pub(super) fn new<'a>(base: &Settings, facts: impl Iterator<Item = &'a Discovered>) -> Self {
        fn sorted<T: Ord>(list: &mut Vec<T>) {
            *list = list.drain(..).collect::<BTreeSet<_>>().into_iter().collect();
        }
        let mut environment = Self { settings: base.clone(), pull_secret: None };
        let network = &mut environment.settings.network;
        for fact in facts {
            match fact {
                Discovered::NodeAddresses(found) => {
                    network.node_addresses.extend(found.iter().copied().map(ipnet::IpNet::from));
                }
                Discovered::ApiServers(found) => network.api_servers.extend(found),
                Discovered::MetadataReplicas(found) => environment.settings.metadata.replicas.extend(found),
                Discovered::NodeLocalDns(found) => network.node_local_dns.extend(found),
                Discovered::Tuning(Ok(stored)) => environment.settings.commit = stored.spec.levels.over(base.commit),
                Discovered::Tuning(Err(_)) | Discovered::Market(_) => {}
                Discovered::PullSecret(content) => environment.pull_secret = Some(content.clone()),
            }
        }
        sorted(&mut network.node_addresses);
        sorted(&mut network.api_servers);
        sorted(&mut network.node_local_dns);
        environment
    }
}

/// `base` with the addresses that the cluster has now, for a command that runs no watch.
pub(crate) async fn read_once(client: &KubeClient, base: &Settings) -> Result<Settings, KubeError> {
    let mut facts = Vec::new();
    let wanted = [Source::Nodes, Source::ApiServers, Source::NodeLocalDns, Source::MetadataReplicas];
    for source in Source::all(base).into_iter().filter(|source| wanted.contains(source)) {
        let scope = source.scope(base);
        let objects = client
            .list_all(&source.resource().of(scope.namespace.as_deref()), &scope.labels.unwrap_or_default())
            .await?;
        facts.extend(objects.iter().filter_map(|object| Discovered::read(source, object)));
    }
    Ok(Environment::new(base, facts.iter()).settings)
}
