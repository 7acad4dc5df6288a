//! `leasehold check`: validates SDLs and manifests, with no daemon and no cluster.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::common::{
    diagnostics,
    error::CliError,
    input,
    output::{self, Format},
    setting_args::{BuilderSettings, SettingArgs},
};
use crate::{
    base::diagnostic::{Diagnostic, Refusal, counted},
    builder::pod::files,
    intake::examine,
    manifest::GroupSpecs,
    sdl::Document,
    settings::{Settings, identity::Issuer},
};

// The arguments of `check`.
#[derive(Args)]
pub(super) struct CheckArgs {
    /// SDL or manifest files; `-` reads stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also check that each asks for exactly what these group specs (JSON) pay for
    #[arg(long, value_name = "FILE")]
    group_specs: Option<PathBuf>,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    settings: SettingArgs<BuilderSettings>,
}

impl CheckArgs {
    pub fn run(self) -> Result<(), CliError> {
        let settings = with_typical_cluster(self.settings.resolve()?);
        let specs = self.group_specs.as_deref().map(read_group_specs).transpose()?;

        let mut verdicts = Vec::new();
        let mut is_all_valid = true;
        for path in &self.files {
            let file = input::display_name(path);
            let document = parse(path);
            let found = match &document {
                Ok(document) => examine(document, &settings, specs.as_ref()),
                Err(refusal) => refusal.diagnostics().to_vec(),
            };
            let is_valid = !found.iter().any(Diagnostic::is_error);
            is_all_valid &= is_valid;
            if self.output == Format::Json {
                let version = document.ok().map(|document| document.manifest().version().to_string());
                verdicts.push(json!({"file": file, "valid": is_valid, "version": version, "diagnostics": found}));
            } else {
                diagnostics::show(&file, &found);
                output::line(format_args!("{file}: {}", summary(&found)))?;
            }
        }
        if self.output == Format::Json {
            output::json(&verdicts)?;
        }
        if is_all_valid { Ok(()) } else { Err(CliError::Reported) }
    }
}

fn read_group_specs(path: &Path) -> Result<GroupSpecs, CliError> {
    GroupSpecs::parse(&input::read(path)?).map_err(|refusal| diagnostics::refuse(&input::display_name(path), &refusal))
}

/// Parses a file. One that cannot be read is refused like any other, so that the remaining files are still checked.
fn parse(path: &Path) -> Result<Document, Refusal> {
    match input::read(path) {
        Ok(bytes) => Document::parse(&bytes),
        Err(error) => Err(Diagnostic::error(error.to_string(), "check the path").into()),
    }
}

/// Fills in the settings of a typical provider.
///
/// A tenant checks a file with no settings, and should not be warned of what every provider sets.
fn with_typical_cluster(mut settings: Settings) -> Settings {
    if settings.routing.domain.is_empty() {
        settings.routing.domain = "provider.invalid".into();
        settings.routing.static_hosts = true;
    }
    if !files::are_offered(&settings) {
        settings.pods.metadata_url = "http://metadata.invalid".into();
        settings.metadata.sidecar_image = "leasehold".into();
        settings.identity.issuer = Issuer::Url("https://provider.invalid".into());
    }
    // No other provider bids on a TEE.
    if settings.pods.attestation_image.is_empty() {
        settings.pods.attestation_image = "attestation-sidecar".into();
    }
    settings.network.policies = false;
    settings
}

/// Builds every group of `document`, compares it with `specs`, and returns all errors and warnings.
fn examine(document: &Document, settings: &Settings, specs: Option<&GroupSpecs>) -> Vec<Diagnostic> {
    let manifest = document.manifest();
    let mut found = examine::examine(document, manifest.groups(), settings);
    if let Some(specs) = specs
        && let Err(refusal) = manifest.check_against(specs)
    {
        found.extend(refusal.0);
    }
    found
}

/// The verdict on one file, such as `ok, 2 warnings`.
fn summary(diagnostics: &[Diagnostic]) -> String {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
    if errors > 0 {
        format!("refused, {}", counted(errors, "error"))
    } else if diagnostics.is_empty() {
        "ok".into()
    } else {
        format!("ok, {}", counted(diagnostics.len(), "warning"))
    }
}
