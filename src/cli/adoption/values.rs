//! Turns the Go provider's settings, as they were really in effect, into values for our chart.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use crate::{
    base::{
        json::compact,
        time::{parse_duration, show_duration},
    },
    cluster::go_installation::{GoInstallation, programs::GoProgram},
    lease::Address,
    settings::{
        Settings,
        layers::variables,
        market::MIN_CLOSE_UNHEALTHY_AFTER,
        table::{self, Definition},
        value,
    },
};

/// The settings that are not carried over: the chart sets them, they name files, or the Go provider reads and then
/// ignores them.
const LEFT_OUT: [&str; 14] = [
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
    "minimum-balance",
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

/// Carries over the setup of an `installation`. `address_in_leases` is the provider that its leases name.
pub(super) fn carry(installation: &GoInstallation, address_in_leases: Option<&Address>) -> CarriedSettings {
    let programs = installation.programs.as_slice();
    let Some(provider) = installation.provider() else {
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
    let from: Option<Address> = given(programs, "from").and_then(|from| from.parse().ok());
    if let Some(address) = from.as_ref().or(address_in_leases) {
        carried.settings.insert("provider", address.to_string());
    } else {
        carried
            .notes
            .push("add settings.provider, the provider's address; the Go provider has only its key's name".into());
    }
    carried.settings.insert("close-unhealthy-after", show_duration(unhealthy_limit(programs)));
    carried.add_chain_node(installation);

    // With no IP operator, which is its chart's default, the Go provider declines every order for an IP.
    if !given(programs, "ip-operator").is_some_and(|text| value::boolean(text) == Ok(true)) {
        carried.settings.entry("leased-ip-count").or_insert_with(|| "0".into());
    }

    let notes = &mut carried.notes;
    notes.push(
        "before label-nodes replaces the inventory operator, label the nodes that it excludes akash.network=false"
            .into(),
    );
    notes.push("add settings.bidding: \"on\", without which nothing bids or withdraws".into());
    notes.push(
        "add settings.publish-certificate and settings.publish-record, both true, for what the Go chart does at each start".into(),
    );
    if given(programs, "cert-issuer-dns-providers").is_some() {
        notes.push(
            "Leasehold's ACME uses HTTP-01 and not DNS-01; open port 80 of the public host, or use gateway.issuerRef"
                .into(),
        );
    }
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

/// How long the Go provider lets a lease be unhealthy before it closes it: so many retries, each after a period and a
/// random part of a jitter.
fn unhealthy_limit(programs: &[GoProgram]) -> Duration {
    let duration = |name, default_seconds| {
        given(programs, name).and_then(|text| parse_duration(text).ok()).unwrap_or(Duration::from_secs(default_seconds))
    };
    let retries: u32 = given(programs, "monitor-max-retries").and_then(|text| text.parse().ok()).unwrap_or(40);
    let pause = duration("monitor-retry-period", 4).saturating_add(duration("monitor-retry-period-jitter", 15) / 2);
    Duration::from_secs(pause.saturating_mul(retries).as_secs()).max(MIN_CLOSE_UNHEALTHY_AFTER)
}

impl CarriedSettings {
    /// Carries over the chain's node, if it is the stock one in the cluster. The Go provider names only a node's RPC.
    fn add_chain_node(&mut self, installation: &GoInstallation) {
        let rpc = given(&installation.programs, "node").unwrap_or_default();
        let Some(node) = installation.node.as_ref().filter(|node| node.is_at(rpc)) else {
            self.notes.push("add settings.chain-rest, a node's REST address and not its RPC, for the gateway".into());
            return;
        };
        self.settings.insert("chain-rest", node.rest_url());
        if let Some(command) = node.command_to_serve_rest() {
            self.notes.push(format!(
                "the node's REST API is off, and Leasehold needs it; this restarts the node:\n  {command}"
            ));
        }
    }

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
