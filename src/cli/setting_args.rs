//! The settings' flags, made from their table, and `--config`.

use std::{ffi::OsString, marker::PhantomData, path::PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::{Failure, files, report};
use crate::settings::{
    Settings,
    layers::{self, Effective, Layer},
    table::{self, Definition},
    value,
};

/// The settings that a command has flags for.
pub(super) trait Scope {
    fn sections() -> Vec<(&'static str, &'static [Definition])>;
}

pub(super) struct BuilderSettings;
pub(super) struct AllSettings;

impl Scope for BuilderSettings {
    fn sections() -> Vec<(&'static str, &'static [Definition])> {
        table::BUILDER.into()
    }
}

impl Scope for AllSettings {
    fn sections() -> Vec<(&'static str, &'static [Definition])> {
        table::DAEMON.into_iter().chain(table::BUILDER).collect()
    }
}

pub(super) struct SettingArgs<S> {
    config: Option<PathBuf>,
    flags: Vec<(&'static str, String)>,
    scope: PhantomData<S>,
}

impl<S: Scope> SettingArgs<S> {
    pub fn resolve(&self) -> Result<(Settings, Vec<Effective>), Failure> {
        self.resolve_over(None)
    }

    /// With `base` as the weakest source.
    pub fn resolve_over(&self, base: Option<Layer>) -> Result<(Settings, Vec<Effective>), Failure> {
        // A tenant's shell may hold AKASH_GAS_PRICES and the like, which are nothing to `check`.
        let in_scope: Vec<_> = S::sections()
            .into_iter()
            .flat_map(|(_, section)| section)
            .flat_map(|it| layers::variables(it.name))
            .collect();
        let variable = |name: &str| std::env::var_os(name).filter(|_| in_scope.iter().any(|known| known == name));
        let mut layers = vec![
            Layer::flags(self.flags.iter().map(|(name, text)| (*name, text.as_str()))),
            Layer::environment(|name| variable(name).map(|value| value.to_string_lossy().into_owned())),
        ];
        if let Some(path) = &self.config {
            let name = files::name(path);
            layers.push(Layer::file(&name, &files::read(path)?).map_err(|refusal| report::refuse(&name, &refusal))?);
        }
        layers.extend(base);
        Ok(layers::resolve(&layers)?)
    }
}

impl<S: Scope> Args for SettingArgs<S> {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config").long("config").value_name("FILE").env("LEASEHOLD_CONFIG");
        let config =
            config.value_parser(value_parser!(PathBuf)).help("A YAML file of settings, named as their flags are");
        let defaults = Settings::default();
        let flags = S::sections().into_iter().flat_map(|(heading, section)| section.iter().map(move |d| (heading, d)));
        command.arg(config).args(flags.map(|(heading, definition)| flag(definition, &defaults).help_heading(heading)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

fn flag(definition: &Definition, defaults: &Settings) -> Arg {
    let ([variable, _], default) = (layers::variables(definition.name), (definition.show)(defaults));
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

impl<S: Scope> FromArgMatches for SettingArgs<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = S::sections().into_iter().flat_map(|(_, section)| section).filter_map(|definition| {
            let mut values: Vec<&str> = matches.get_many::<String>(definition.name)?.map(String::as_str).collect();
            // As in the Go provider: a repeated list flag adds up, and of any other the last wins.
            let text = if definition.is_list() { values.join(",") } else { values.pop()?.into() };
            Some((definition.name, text))
        });
        Ok(Self { config: matches.get_one("config").cloned(), flags: flags.collect(), scope: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

/// Turns `--flag false` into `--flag=false`. A boolean flag may also stand alone, before a file name.
pub(super) fn join_booleans(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let is_boolean_flag = |argument: &OsString| {
        let name = argument.to_str().and_then(|argument| argument.strip_prefix("--"));
        table::all().any(|definition| definition.placeholder == table::BOOL && Some(definition.name) == name)
    };
    let mut joined: Vec<OsString> = Vec::new();
    for argument in arguments {
        match joined.last_mut() {
            Some(flag)
                if is_boolean_flag(flag) && argument.to_str().is_some_and(|text| value::boolean(text).is_ok()) =>
            {
                flag.push("=");
                flag.push(argument);
            }
            _ => joined.push(argument),
        }
    }
    joined
}
