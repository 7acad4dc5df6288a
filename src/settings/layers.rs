//! Flag over environment over config file over default.

use serde::Serialize;

use super::{
    Settings, SettingsError,
    table::{self, Definition},
};
use crate::base::{
    diagnostic::{Refusal, quote, suggest},
    document::{
        self,
        reader::{Field, Reader},
        text,
    },
};

/// The values that one source gives.
pub(crate) struct Layer(Vec<Given>);

struct Given {
    name: String,
    text: String,
    origin: String,
}

/// A setting's value in effect.
#[derive(Debug, Serialize)]
pub(crate) struct Effective {
    pub name: &'static str,
    pub value: String,
    pub source: String,
}

/// The variables that set `name`, the stronger first.
pub(crate) fn variables(name: &str) -> [String; 2] {
    ["AKASH_", "AP_"].map(|prefix| format!("{prefix}{}", name.to_uppercase().replace('-', "_")))
}

impl Layer {
    pub fn flags<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let given = |(name, text): (&str, &str)| Given {
            name: name.into(),
            text: text.into(),
            origin: format!("flag --{name}"),
        };
        Self(pairs.into_iter().map(given).collect())
    }

    /// An empty variable counts as unset, as it does for the Go provider.
    pub fn environment(variable: impl Fn(&str) -> Option<String>) -> Self {
        let given = table::all().filter_map(|definition| {
            variables(definition.name).into_iter().find_map(|name| {
                let text = variable(&name).filter(|text| !text.trim().is_empty())?;
                Some(Given { name: definition.name.into(), text, origin: format!("variable {name}") })
            })
        });
        Self(given.collect())
    }

    /// A YAML or JSON mapping from flag names to values or lists.
    pub fn file(path: &str, bytes: &[u8]) -> Result<Self, Refusal> {
        let all = |reader: &mut Reader, root: Field<'_>| {
            let fields = reader.map(root).iter().filter(|field| !field.is_null());
            let given = fields.map(|field| Given {
                name: field.key.into(),
                text: file_value(reader, field),
                origin: format!("file {path}"),
            });
            given.collect()
        };
        document::read(&text::decode(bytes)?, all).map(|(given, _)| Self(given))
    }

    fn get(&self, name: &str) -> Option<&Given> {
        self.0.iter().rfind(|given| given.name == name)
    }
}

fn file_value(reader: &mut Reader, field: Field<'_>) -> String {
    if table::all().all(|definition| definition.name != field.key) {
        reader.error(field.key_span(), format!("unknown setting {}", quote(field.key)), unknown_fix(field.key));
    }
    let items = if field.is_list() { reader.list(field) } else { vec![field] };
    items.into_iter().filter_map(|item| reader.text(item)).collect::<Vec<_>>().join(",")
}

fn unknown_fix(name: &str) -> String {
    suggest(name, table::all().map(|definition| definition.name), "`leasehold settings` lists them all")
}

/// The settings that `layers` give, the strongest layer first, and where each value came from.
pub(crate) fn resolve(layers: &[Layer]) -> Result<(Settings, Vec<Effective>), SettingsError> {
    let mut settings = Settings::default();
    let unknown = layers.iter().flat_map(|layer| &layer.0).filter(|g| table::all().all(|known| known.name != g.name));
    let mut faults: Vec<String> =
        unknown.map(|g| format!("unknown setting {}: {}", quote(&g.name), unknown_fix(&g.name))).collect();
    let mut sources = std::collections::HashMap::new();
    for definition in table::all().filter(|definition| definition.alias_of.is_none()) {
        match apply(definition, layers, &mut settings) {
            Ok(source) => sources.extend(source.map(|source| (definition.name, source))),
            Err(fault) => faults.push(fault),
        }
    }

    let has_domain = !settings.routing.domain.is_empty();
    if has_domain && !sources.contains_key(table::STATIC_HOSTS) {
        settings.routing.static_hosts = true;
        sources.insert(table::STATIC_HOSTS, "follows deployment-ingress-domain".into());
    }
    if faults.is_empty() {
        faults.extend(conflicts(&settings));
    }
    if !faults.is_empty() {
        return Err(SettingsError(faults));
    }
    let effective = table::all().map(|definition| Effective {
        name: definition.name,
        value: (definition.show)(&settings),
        source: sources
            .get(definition.alias_of.unwrap_or(definition.name))
            .cloned()
            .unwrap_or_else(|| "default".into()),
    });
    let effective = effective.collect();
    Ok((settings, effective))
}

/// Sets one setting from the strongest layer that has it or its alias, and names that source.
fn apply(definition: &Definition, layers: &[Layer], settings: &mut Settings) -> Result<Option<String>, String> {
    let alias = table::all().find(|alias| alias.alias_of == Some(definition.name));
    let set = |settings: &mut Settings, definition: &Definition, given: &Given| {
        (definition.set)(settings, given.text.trim())
            .map_err(|fix| format!("invalid {} {} ({}): {fix}", definition.name, quote(&given.text), given.origin))
    };
    for layer in layers {
        let default = (definition.show)(settings);
        let aliased = alias.and_then(|alias| Some((alias, layer.get(alias.name)?)));
        if let Some((alias, given)) = aliased {
            set(settings, alias, given)?;
        }
        let by_alias = (definition.show)(settings);
        match (layer.get(definition.name), aliased) {
            (None, None) => {}
            (None, Some((_, given))) => return Ok(Some(given.origin.clone())),
            (Some(given), _) => {
                set(settings, definition, given)?;
                // The Go provider's chart always sets the percentages, so a default one yields.
                return match aliased.filter(|_| by_alias != default && by_alias != (definition.show)(settings)) {
                    Some((alias, _)) => Err(format!("{} and {} disagree: give only one", definition.name, alias.name)),
                    None => Ok(Some(given.origin.clone())),
                };
            }
        }
    }
    Ok(None)
}

fn conflicts(settings: &Settings) -> impl Iterator<Item = String> {
    let daemon = &settings.daemon;
    let on_tcp = daemon.listen.iter().any(|listen| matches!(listen, crate::settings::value::Listen::Tcp(_)));
    let gateway = &settings.gateway;
    let rules = [
        (
            !settings.policies.queries.0.is_empty() && settings.policies.prometheus.is_empty(),
            "analysis-queries need a server: set analysis-prometheus-url",
        ),
        (
            !settings.chain.rest.is_empty() && settings.chain.provider.is_none(),
            "chain-rest needs an account to follow: set provider",
        ),
        (
            gateway.tls_cert.is_empty() != gateway.tls_key.is_empty(),
            "gateway-tls-cert and gateway-tls-key go together: set both",
        ),
        (
            gateway.chain_cert.is_empty() != gateway.chain_key.is_empty(),
            "gateway-chain-cert and gateway-chain-key go together: set both",
        ),
        (
            settings.metadata.tls_cert.is_empty() != settings.metadata.tls_key.is_empty(),
            "metadata-tls-cert and metadata-tls-key go together: set both",
        ),
        (
            settings.routing.static_hosts && settings.routing.domain.is_empty(),
            "deployment-ingress-static-hosts needs a domain: set deployment-ingress-domain",
        ),
        (
            on_tcp && (daemon.tls_cert.is_empty() || daemon.tls_key.is_empty()),
            "listen on TCP needs TLS: set api-tls-cert and api-tls-key",
        ),
        (
            on_tcp && daemon.client_ca.is_empty() && daemon.token_file.is_empty(),
            "listen on TCP needs a way to know its clients: set api-client-ca or api-token-file",
        ),
    ];
    rules
        .into_iter()
        .chain(settings.market.conflicts(settings.chain.is_on()))
        .filter(|(broken, _)| *broken)
        .map(|(_, fault)| fault.into())
}
