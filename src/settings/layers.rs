//! Decides which source gives each setting its value: flag over environment over config file over default.

use std::collections::HashMap;

use serde::Serialize;

use super::{
    chart_values, conflicts,
    error::{SettingError, SettingsError},
    model::Settings,
    table::{self, Definition},
};
use crate::base::{
    diagnostic::{Refusal, quote},
    document::{
        self,
        reader::{DocumentReader, Field},
        text,
    },
};

/// The sources of a value that no one has given.
const DEFAULT: &str = "default";
const FOLLOWS_DOMAIN: &str = "follows deployment-ingress-domain";

/// The values that one source gives.
pub(crate) struct Layer(Vec<GivenValue>);

/// One setting as a source wrote it, not yet parsed.
struct GivenValue {
    name: String,
    text: String,
    /// The flag, variable or file that it came from, as messages name it.
    origin: String,
}

/// A setting's value in effect, and where it came from.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct EffectiveSetting {
    pub name: &'static str,
    pub value: String,
    pub source: String,
}

impl EffectiveSetting {
    /// Whether a flag, a variable or a file has given it, and it is no other setting's alias.
    pub fn is_given(&self) -> bool {
        let is_alias = table::all().any(|definition| definition.name == self.name && definition.alias_of.is_some());
        !is_alias && ![DEFAULT, FOLLOWS_DOMAIN].contains(&self.source.as_str())
    }
}

impl Settings {
    /// The defaults, changed by `(name, value)` pairs. A name is a flag's, without its dashes.
    ///
    /// ```
    /// let settings = leasehold::Settings::from_pairs([("cpu-commit-level", "1.5")])?;
    /// assert_ne!(settings, leasehold::Settings::default());
    /// # Ok::<(), leasehold::SettingsError>(())
    /// ```
    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, SettingsError> {
        resolve(&[Layer::flags(pairs)]).map(|(settings, _)| settings)
    }
}

/// Returns the environment variables that set the setting `name`, the stronger first.
pub(crate) fn variables(name: &str) -> [String; 2] {
    ["AKASH_", "AP_"].map(|prefix| format!("{prefix}{}", name.to_uppercase().replace('-', "_")))
}

impl Layer {
    /// Takes the values from flags, given as `(name, value)` pairs.
    pub fn flags<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let given = pairs.into_iter().map(|(name, text)| GivenValue {
            name: name.into(),
            text: text.into(),
            origin: format!("flag --{name}"),
        });
        Self(given.collect())
    }

    /// Takes the values from environment variables. An empty one counts as unset, as it does for the Go provider.
    pub fn environment(read_variable: impl Fn(&str) -> Option<String>) -> Self {
        let given = table::all().filter_map(|definition| {
            variables(definition.name).into_iter().find_map(|variable| {
                let text = read_variable(&variable).filter(|text| !text.trim().is_empty())?;
                Some(GivenValue { name: definition.name.into(), text, origin: format!("variable {variable}") })
            })
        });
        Self(given.collect())
    }

    /// Takes the values from a config file: a YAML or JSON mapping from flag names to values or lists.
    pub fn file(path: &str, bytes: &[u8]) -> Result<Self, Refusal> {
        let (given, _warnings) = document::read(&text::decode(bytes)?, |reader, root| read_file(reader, root, path))?;
        Ok(Self(given))
    }

    /// Returns the last value given for the setting `name`.
    fn get(&self, name: &str) -> Option<&GivenValue> {
        self.0.iter().rfind(|given| given.name == name)
    }
}

/// Reads a config file's entries. A list is joined with commas, as a flag would give it.
fn read_file(reader: &mut DocumentReader, root: Field<'_>, path: &str) -> Vec<GivenValue> {
    let mut given = Vec::new();
    for field in reader.map(root).iter().filter(|field| !field.is_null()) {
        if !table::is_known(field.key) {
            let message = format!("unknown setting {}", quote(field.key));
            let fix = chart_values::fix_for(field.key).unwrap_or_else(|| table::fix_for_unknown(field.key));
            reader.error(field.key_span(), message, fix);
            continue;
        }
        let items = if field.is_list() { reader.list(field) } else { vec![field] };
        let texts: Vec<&str> = items.into_iter().filter_map(|item| reader.text(item)).collect();
        given.push(GivenValue { name: field.key.into(), text: texts.join(","), origin: format!("file {path}") });
    }
    given
}

/// Combines `layers`, the strongest first, into settings. Also returns where each value came from.
pub(crate) fn resolve(layers: &[Layer]) -> Result<(Settings, Vec<EffectiveSetting>), SettingsError> {
    let mut errors = Vec::new();
    for given in layers.iter().flat_map(|layer| &layer.0) {
        if !table::is_known(&given.name) {
            errors.push(SettingError::Unknown { name: given.name.clone() });
        }
    }

    let mut settings = Settings::default();
    let mut origins = HashMap::new();
    for definition in table::all().filter(|definition| definition.alias_of.is_none()) {
        match apply(definition, layers, &mut settings) {
            Ok(Some(origin)) => {
                origins.insert(definition.name, origin);
            }
            Ok(None) => {}
            Err(error) => errors.push(error),
        }
    }
    if !settings.routing.domain.is_empty() && !origins.contains_key(table::STATIC_HOSTS) {
        settings.routing.static_hosts = true;
        origins.insert(table::STATIC_HOSTS, FOLLOWS_DOMAIN);
    }

    if errors.is_empty() {
        errors.extend(conflicts::find(&settings).into_iter().map(SettingError::from));
    }
    if !errors.is_empty() {
        return Err(SettingsError(errors));
    }
    let effective = effective_values(&settings, &origins);
    Ok((settings, effective))
}

/// Lists every setting with its value. `origins` has those that are not left at their default.
fn effective_values(settings: &Settings, origins: &HashMap<&str, &str>) -> Vec<EffectiveSetting> {
    let describe = |definition: &Definition| {
        let origin = origins.get(definition.alias_of.unwrap_or(definition.name));
        EffectiveSetting {
            name: definition.name,
            value: (definition.show)(settings),
            source: origin.copied().unwrap_or(DEFAULT).into(),
        }
    };
    table::all().map(describe).collect()
}

/// Sets one setting from the strongest layer that has it or its alias. Returns the value's origin, if any layer has one.
fn apply<'a>(
    definition: &Definition,
    layers: &'a [Layer],
    settings: &mut Settings,
) -> Result<Option<&'a str>, SettingError> {
    let alias = table::all().find(|alias| alias.alias_of == Some(definition.name));
    for layer in layers {
        let by_name = layer.get(definition.name);
        let by_alias = alias.and_then(|alias| Some((alias, layer.get(alias.name)?)));
        let winner = match (by_name, by_alias) {
            (None, None) => continue,
            (Some(given), None) => {
                set(definition, given, settings)?;
                given
            }
            (None, Some((alias, given))) => {
                set(alias, given, settings)?;
                given
            }
            (Some(given), Some((alias, given_as_alias))) => {
                let default = (definition.show)(settings);
                set(alias, given_as_alias, settings)?;
                let alias_value = (definition.show)(settings);
                set(definition, given, settings)?;
                // The Go provider's chart always sets the percentages, so a default one yields.
                if alias_value != default && alias_value != (definition.show)(settings) {
                    return Err(SettingError::AliasDisagrees { name: definition.name, alias: alias.name });
                }
                given
            }
        };
        return Ok(Some(&winner.origin));
    }
    Ok(None)
}

/// Parses one value into `settings`.
fn set(definition: &Definition, given: &GivenValue, settings: &mut Settings) -> Result<(), SettingError> {
    (definition.set)(settings, given.text.trim()).map_err(|source| SettingError::Invalid {
        name: definition.name,
        value: given.text.clone(),
        origin: given.origin.clone(),
        source,
    })
}
