//! The Go provider's settings as values for our chart, with what was really in effect.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::go_provider::Program;
use crate::{
    base::json::compact,
    settings::{Settings, layers::variables, table},
};

/// Those that the chart sets, that name files, or that the Go provider reads and then ignores.
const LEFT_OUT: [&str; 13] = [
    "kubeconfig",
    "metrics-listener",
    "gateway-listen-address",
    "gateway-grpc-listen-address",
    "gateway-tls-cert",
    "gateway-tls-key",
    "provider-config",
    "bid-price-script-path",
    "deployment-runtime-class",
    "deployment-service-type",
    "deployment-ingress-expose-lb-hosts",
    "log-format",
    "log-level",
];
/// What the published price script reads.
const SCRIPT_VARIABLES: [&str; 3] = ["PRICE_TARGET_", "WHITELIST_URL", "DEBUG_BID_SCRIPT"];

#[derive(Default)]
pub(crate) struct Carried {
    pub settings: BTreeMap<&'static str, String>,
    pub values: Value,
    /// What the operator must still do.
    pub notes: Vec<String>,
}

pub(crate) fn carry(programs: &[Program]) -> Carried {
    let Some(provider) = programs.first() else {
        let note = "no Go provider was found in the cluster, so there are no values; give its settings as flags";
        return Carried { values: json!({}), notes: vec![note.into()], ..Carried::default() };
    };
    let given = |name: &str| {
        let mut found =
            programs.iter().flat_map(|program| variables(name).map(|variable| program.variables.get(&variable)));
        found.find_map(|value| Some(value?.trim()).filter(|value| !value.is_empty()))
    };
    let (mut settings, mut notes, defaults) = (BTreeMap::new(), Vec::new(), Settings::default());
    for definition in table::all().filter(|definition| !LEFT_OUT.contains(&definition.name)) {
        let (Some(text), mut trial) = (given(definition.name), defaults.clone()) else { continue };
        match ((definition.set)(&mut trial, text), definition.alias_of.zip(text.parse::<u64>().ok())) {
            (Err(fix), _) => notes.push(format!("{} is left out: {fix}", definition.name)),
            (_, Some((level, percent))) => {
                settings.extend((percent >= 100).then(|| (level, (1 + percent / 100).to_string())));
                notes.extend((percent % 100 > 0).then(|| {
                    format!("{} is {percent}, which the Go provider treats as {}", definition.name, percent / 100 * 100)
                }));
            }
            _ if trial == defaults => {}
            _ => drop(settings.insert(definition.name, text.to_owned())),
        }
    }
    // Ours follows the domain.
    settings.entry("deployment-ingress-static-hosts").or_insert_with(|| "false".into());
    settings.extend(
        given("from").filter(|from| from.parse::<crate::Address>().is_ok()).map(|from| ("provider", from.into())),
    );
    notes.push("add settings.chain-rest, a node's REST address, for the gateway; and then settings.bidding".into());
    notes
        .extend(given("provider-config").map(|_| "mount the provider-config file, and name it in the settings".into()));
    if provider.price_script.is_none() && given("bid-price-script-path").is_some() {
        notes.push("give the price script with --set-file market.priceScript=FILE".into());
    }

    let for_script =
        provider.variables.iter().filter(|(name, _)| SCRIPT_VARIABLES.iter().any(|start| name.starts_with(start)));
    let values = compact(json!({
        "settings": settings,
        "market": {"wallet": {"secret": provider.key_secret}, "priceScript": provider.price_script},
        "extraEnv": for_script.map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<_>>(),
    }));
    Carried { settings, values, notes }
}
