//! The commands that print what is built into the program: `crds`, `policy-schema`, `man` and `completions`.

use std::{fs, io, path::PathBuf};

use clap::Command;
use clap_complete::Shell;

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
    if let Some(directory) = directory {
        fs::create_dir_all(&directory)?;
        clap_mangen::generate_to(program, directory)?;
    } else {
        clap_mangen::Man::new(program).render(&mut io::stdout().lock())?;
    }
    Ok(())
}

/// Prints the script with which `shell` completes the arguments of `program`.
pub(super) fn completions(mut program: Command, shell: Shell) -> Result<(), CliError> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "leasehold", &mut script);
    output::text(String::from_utf8_lossy(&script))
}
