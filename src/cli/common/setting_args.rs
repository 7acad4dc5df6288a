//! Makes a flag for each setting from the settings' table, and resolves flags, variables and `--config` into settings.

use std::{
    env,
    ffi::{OsStr, OsString},
    marker::PhantomData,
    path::PathBuf,
    slice,
};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, parser::ValueSource, value_parser};

use super::{diagnostics, error::CliError, input};
use crate::settings::{
    Settings,
    layers::{self, EffectiveSetting, Layer},
    table::{self, Definition},
    value,
};

/// The settings that a command has flags for.
pub(crate) trait SettingScope {
    /// The settings, under their headings in `--help`.
    fn sections() -> Vec<(&'static str, &'static [Definition])>;

    /// The settings of all sections.
    fn definitions() -> impl Iterator<Item = &'static Definition> {
        Self::sections().into_iter().flat_map(|(_, section)| section)
    }
}

/// The scope of the settings that shape a lease's objects.
pub(crate) struct BuilderSettings;
/// The scope of every setting that the daemon has.
pub(crate) struct AllSettings;
/// The scope of the settings that say where the records are, and how to reach them.
pub(crate) struct RecordSettings;
/// The scope of the settings that a command needs to read the provider's standing on chain, and to sign for it.
pub(crate) struct WalletSettings;

impl SettingScope for BuilderSettings {
    fn sections() -> Vec<(&'static str, &'static [Definition])> {
        table::BUILDER.into()
    }
}

impl SettingScope for AllSettings {
    fn sections() -> Vec<(&'static str, &'static [Definition])> {
        table::DAEMON.into_iter().chain(table::BUILDER).collect()
    }
}

impl SettingScope for RecordSettings {
    fn sections() -> Vec<(&'static str, &'static [Definition])> {
        named("Cluster", &["k8s-manifest-ns", "kubeconfig", "kube-api-concurrency"]).collect()
    }
}

impl SettingScope for WalletSettings {
    fn sections() -> Vec<(&'static str, &'static [Definition])> {
        const CHAIN: [&str; 4] = ["provider", "chain-rest", "chain-id", "chain-max-lag"];
        const TRANSACTIONS: [&str; 8] = [
            "wallet-key-file",
            "wallet-password-file",
            "gas",
            "gas-adjustment",
            "gas-prices",
            "fees",
            "fee-granter",
            "minimum-balance",
        ];
        const PROVIDER: [&str; 8] = [
            "cluster-public-hostname",
            "provider-host-uri",
            "provider-attributes",
            "provider-email",
            "provider-website",
            "gateway-chain-cert",
            "gateway-chain-key",
            "kubeconfig",
        ];
        named("Chain", &CHAIN).chain(named("Transactions", &TRANSACTIONS)).chain(named("Provider", &PROVIDER)).collect()
    }
}

/// The settings with these names, under one heading.
fn named(heading: &'static str, names: &[&str]) -> impl Iterator<Item = (&'static str, &'static [Definition])> {
    let definitions = table::all().filter(|definition| names.contains(&definition.name));
    definitions.map(move |definition| (heading, slice::from_ref(definition)))
}

/// The flags of the settings in the scope `S`, and `--config`.
pub(crate) struct SettingArgs<S> {
    config: Option<PathBuf>,
    /// Whether `config` is from the command line, and not from its variable.
    has_config_flag: bool,
    /// The name and the text of each setting that was given as a flag.
    flags: Vec<(&'static str, String)>,
    scope: PhantomData<S>,
}

impl<S: SettingScope> SettingArgs<S> {
    /// Whether the command line has `--config` or any setting's flag.
    pub fn has_flags(&self) -> bool {
        self.has_config_flag || !self.flags.is_empty()
    }

    /// Returns the settings in effect.
    pub fn resolve(&self) -> Result<Settings, CliError> {
        let (settings, _) = self.resolve_with_sources(None)?;
        Ok(settings)
    }

    /// Returns the settings in effect, with `base` as the weakest source.
    pub fn resolve_over(&self, base: Option<Layer>) -> Result<Settings, CliError> {
        let (settings, _) = self.resolve_with_sources(base)?;
        Ok(settings)
    }

    /// Returns the settings in effect, and where each came from: flag over environment over `--config` over `base`.
    pub fn resolve_with_sources(&self, base: Option<Layer>) -> Result<(Settings, Vec<EffectiveSetting>), CliError> {
        let flags = Layer::flags(self.flags.iter().map(|(name, text)| (*name, text.as_str())));
        let mut layers = vec![flags, Self::environment()];
        if let Some(path) = &self.config {
            let name = input::display_name(path);
            let file =
                Layer::file(&name, &input::read(path)?).map_err(|refusal| diagnostics::refuse(&name, &refusal))?;
            layers.push(file);
        }
        layers.extend(base);
        Ok(layers::resolve(&layers)?)
    }

    /// Reads the variables of the settings in scope.
    ///
    /// A tenant's shell may hold AKASH_GAS_PRICES and the like, which are nothing to `check`.
    fn environment() -> Layer {
        let in_scope: Vec<String> =
            S::definitions().flat_map(|definition| layers::variables(definition.name)).collect();
        Layer::environment(|name| {
            if !in_scope.iter().any(|known| known == name) {
                return None;
            }
            env::var_os(name).map(|value| value.to_string_lossy().into_owned())
        })
    }
}

impl<S: SettingScope> Args for SettingArgs<S> {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .env("LEASEHOLD_CONFIG")
            .value_parser(value_parser!(PathBuf))
            .help("A YAML file of settings, named as their flags are");
        let defaults = Settings::default();
        let mut command = command.arg(config);
        for (heading, section) in S::sections() {
            command = command.args(section.iter().map(|definition| flag(definition, &defaults).help_heading(heading)));
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// Makes a setting's flag. Its help names the default and the variable, which clap itself does not know.
fn flag(definition: &Definition, defaults: &Settings) -> Arg {
    let [variable, _] = layers::variables(definition.name);
    let default = (definition.show)(defaults);
    let default = if default.is_empty() { default } else { format!(" [default: {default}]") };
    let flag = Arg::new(definition.name)
        .long(definition.name)
        .value_name(definition.placeholder)
        .action(ArgAction::Append)
        .allow_negative_numbers(true)
        .help(format!("{}{default} [env: {variable}]", definition.help));
    if definition.placeholder == table::BOOL {
        flag.num_args(0..=1).require_equals(true).default_missing_value("true")
    } else {
        flag
    }
}

impl<S: SettingScope> FromArgMatches for SettingArgs<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = S::definitions().filter_map(|definition| {
            let mut values: Vec<&str> = matches.get_many::<String>(definition.name)?.map(String::as_str).collect();
            // As in the Go provider: a repeated list flag adds up, and of any other the last wins.
            let text = if definition.is_list() { values.join(",") } else { values.pop()?.into() };
            Some((definition.name, text))
        });
        let has_config_flag = matches.value_source("config") == Some(ValueSource::CommandLine);
        Ok(Self {
            config: matches.get_one("config").cloned(),
            has_config_flag,
            flags: flags.collect(),
            scope: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// Turns `--flag false` into `--flag=false`. A boolean flag may also stand alone, before a file name.
pub(crate) fn join_booleans(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut joined: Vec<OsString> = Vec::new();
    for argument in arguments {
        match joined.last_mut() {
            Some(flag) if is_boolean_flag(flag) && is_boolean(&argument) => {
                flag.push("=");
                flag.push(argument);
            }
            _ => joined.push(argument),
        }
    }
    joined
}

fn is_boolean_flag(argument: &OsStr) -> bool {
    let name = argument.to_str().and_then(|argument| argument.strip_prefix("--"));
    table::all().any(|definition| definition.placeholder == table::BOOL && Some(definition.name) == name)
}

fn is_boolean(argument: &OsStr) -> bool {
    argument.to_str().is_some_and(|text| value::boolean(text).is_ok())
}
