//! Turns the Go provider's settings, as they were really in effect, into values for our chart.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::go_provider::GoProgram;
use crate::{
    base::json::compact,
    lease::Address,
    settings::{
        Settings,
        layers::variables,
        table::{self, Definition},
        value,
    },
};

/// The settings that are not carried over: the chart sets them, they name files, or the Go provider reads and then
/// ignores them.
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
/// How the names of the variables that the published price script reads begin.
const PRICE_SCRIPT_VARIABLE_PREFIXES: [&str; 3] = ["PRICE_TARGET_", "WHITELIST_URL", "DEBUG_BID_SCRIPT"];

/// The Go provider's setup, in Leasehold's terms.
#[derive(Default)]
pub(super) struct CarriedSettings {
    /// The text of each setting, by its name.
    pub settings: BTreeMap<&'static str, String>,
    /// The values for the chart, which include `settings`.
    pub values: Value,
    /// What the operator must still do.
    pub notes: Vec<String>,
}

/// Carries over the setup of `programs`, of which the provider is the first.
pub(super) fn carry(programs: &[GoProgram]) -> CarriedSettings {
    let Some(provider) = programs.first() else {
        let note = "no Go provider was found in the cluster, so there are no values; give its settings as flags";
        return CarriedSettings { values: json!({}), notes: vec![note.into()], ..CarriedSettings::default() };
    };
    let mut carried = CarriedSettings::default();
    for definition in table::all().filter(|definition| !LEFT_OUT.contains(&definition.name)) {
        if let Some(text) = given(programs, definition.name) {
            carried.add_setting(definition, text);
        }
    }
    // The Go provider's default is false, and ours follows the domain.
    carried.settings.entry("deployment-ingress-static-hosts").or_insert_with(|| "false".into());
    if let Some(from) = given(programs, "from")
        && from.parse::<Address>().is_ok()
    {
        carried.settings.insert("provider", from.into());
    }

    // With no IP operator, which is its chart's default, the Go provider declines every order for an IP.
    if !given(programs, "ip-operator").is_some_and(|text| value::boolean(text) == Ok(true)) {
        carried.settings.entry("leased-ip-count").or_insert_with(|| "0".into());
    }

    let notes = &mut carried.notes;
    notes.push(
        "the Go provider closes a lease that stays unhealthy; to go on doing so, set close-unhealthy-after".into(),
    );
    notes.push(
        "before label-nodes replaces the inventory operator, label the nodes that it excludes akash.network=false"
            .into(),
    );
    notes.push("add settings.chain-rest, a node's REST address, for the gateway; and then settings.bidding".into());
    if given(programs, "provider-config").is_some() {
        notes.push("mount the provider-config file, and name it in the settings".into());
    }
    if provider.price_script.is_none() && given(programs, "bid-price-script-path").is_some() {
        notes.push("give the price script with --set-file market.priceScript=FILE".into());
    }
    carried.values = chart_values(&carried.settings, provider);
    carried
}

/// The text of the setting `name` in the first of `programs` that gives it one.
fn given<'a>(programs: &'a [GoProgram], name: &str) -> Option<&'a str> {
    let values = programs.iter().flat_map(|program| variables(name).map(|variable| program.variables.get(&variable)));
    values.flatten().map(|value| value.trim()).find(|value| !value.is_empty())
}

impl CarriedSettings {
    /// Carries over one setting, unless `text` is its default. If it is invalid, a note says so.
    fn add_setting(&mut self, definition: &Definition, text: &str) {
        let mut trial = Settings::default();
        if let Err(fix) = (definition.set)(&mut trial, text) {
            self.notes.push(format!("{} is left out: {fix}", definition.name));
        } else if let Some(level_name) = definition.alias_of
            && let Ok(percent) = text.parse()
        {
            self.add_overcommit(definition.name, level_name, percent);
        } else if trial != Settings::default() {
            self.settings.insert(definition.name, text.to_owned());
        }
    }

    /// Carries over an overcommit percentage as the commit level that it gave. The Go provider counts whole hundreds.
    fn add_overcommit(&mut self, name: &str, level_name: &'static str, percent: u64) {
        let hundreds = percent / 100;
        if hundreds > 0 {
            self.settings.insert(level_name, (1 + hundreds).to_string());
        }
        if !percent.is_multiple_of(100) {
            self.notes.push(format!("{name} is {percent}, which the Go provider treats as {}", hundreds * 100));
        }
    }
}

fn chart_values(settings: &BTreeMap<&str, String>, provider: &GoProgram) -> Value {
    let price_script_env: Vec<Value> = provider
        .variables
        .iter()
        .filter(|(name, _)| PRICE_SCRIPT_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    compact(json!({
        "settings": settings,
        "market": {"wallet": {"secret": provider.key_secret}, "priceScript": provider.price_script},
        "extraEnv": price_script_env,
    }))
}
