//! The commands that print what is built into the program: `crds`, `policy-schema` and `man`.

use std::{fs, io, path::PathBuf};

use clap::Command;

use super::common::{
    error::CliError,
    output::{self, ObjectFormat},
};
use crate::{manifest::policy::Policy, record::crds};

pub(super) fn crds(format: ObjectFormat) -> Result<(), CliError> {
    output::objects(format, &crds::crds())
}

pub(super) fn policy_schema() -> Result<(), CliError> {
    output::json(&schemars::schema_for!(Policy))
}

/// Prints the man page of `program`, or writes a page for each of its commands into `directory`.
pub(super) fn man(program: Command, directory: Option<PathBuf>) -> Result<(), CliError> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let program = with_usage_of_help(program);
    if let Some(directory) = directory {
        fs::create_dir_all(&directory)?;
        clap_mangen::generate_to(program, directory)?;
    } else {
        clap_mangen::Man::new(program).render(&mut io::stdout().lock())?;
    }
    Ok(())
}

/// Gives `command` and its subcommands the usage line of their help. The man page's own lists flags without their values.
fn with_usage_of_help(mut command: Command) -> Command {
    let usage = command.render_usage().to_string();
    command.override_usage(usage.trim_start_matches("Usage: ").to_owned()).mut_subcommands(with_usage_of_help)
}
