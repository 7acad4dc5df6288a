//! `leasehold manifest`: prints a file's canonical manifest, its version hash or its group specs.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::Args;
use serde_json::json;

use super::common::{
    diagnostics,
    error::CliError,
    input,
    output::{self, Format},
};

/// `--group-specs` was given with a manifest.
#[derive(Debug, thiserror::Error)]
#[error("a manifest has no prices, so no group specs: give the SDL")]
struct NoGroupSpecs;

// The arguments of `manifest`.
#[derive(Args)]
pub(super) struct ManifestArgs {
    /// An SDL or a manifest; `-` reads stdin
    file: PathBuf,
    /// Print the version hash, in hex
    #[arg(long)]
    hash: bool,
    /// Print the group specs that an SDL puts on chain
    #[arg(long, conflicts_with = "hash")]
    group_specs: bool,
    /// The output format; with `json`, the hash is printed as {"version": HASH}
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl ManifestArgs {
    pub fn run(self) -> Result<(), CliError> {
        let document = input::read_document(&self.file)?;
        diagnostics::show(&input::display_name(&self.file), &document.warnings_about_hash());
        let manifest = document.manifest();
        if self.hash {
            let version = manifest.version().to_string();
            output::print(self.output, &json!({"version": version}), |_| version)
        } else if self.group_specs {
            let specs = document.group_specs().ok_or_else(|| CliError::command(NoGroupSpecs))?;
            output::line(specs.to_json())
        } else if io::stdout().is_terminal() {
            output::line(manifest.to_json())
        } else {
            // With no final newline, a pipe to `sha256sum` gives the version.
            output::text(manifest.to_json())
        }
    }
}
