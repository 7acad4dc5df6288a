//! The commands that work on a file alone: `check`, `manifest` and `render`.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use clap::Args;
use serde_json::json;

use super::{
    Failure,
    output::{self, Format, ObjectFormat},
    report,
    setting_args::{BuilderSettings, SettingArgs},
};
use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal},
        document::MAX_FILE_BYTES,
    },
    builder::{Builder, Object},
    lease::LeaseId,
    manifest::GroupSpecs,
    sdl::Document,
    settings::Settings,
};

pub(super) fn name(path: &Path) -> String {
    if path == Path::new("-") { "<stdin>".into() } else { path.display().to_string() }
}

/// Stops one byte past the size limit, which the parser then reports.
pub(super) fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    let limit = MAX_FILE_BYTES as u64 + 1;
    let mut bytes = Vec::new();
    let result = if path == Path::new("-") {
        io::stdin().take(limit).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };
    result.map(|_| bytes).map_err(|source| Failure::Unreadable { path: name(path), source })
}

pub(super) fn load(path: &Path) -> Result<Document, Failure> {
    Document::parse(&read(path)?).map_err(|refusal| report::refuse(&name(path), &refusal))
}

#[derive(Args)]
pub(super) struct Check {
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

impl Check {
    pub fn run(self) -> Result<(), Failure> {
        let settings = with_typical_cluster(self.settings.resolve()?.0);
        let lease = LeaseId::example();
        let specs =
            self.group_specs.map(|path| GroupSpecs::parse(&read(&path)?).map_err(|r| report::refuse(&name(&path), &r)));
        let specs = specs.transpose()?;

        let (mut verdicts, mut all_valid) = (Vec::new(), true);
        for path in &self.files {
            let document = read(path)
                .map_err(|failure| Refusal::from(Diagnostic::error(failure.to_string(), "check the path")))
                .and_then(|bytes| Document::parse(&bytes));
            let diagnostics = match &document {
                Ok(document) => examine(document, &lease, &settings, specs.as_ref()),
                Err(refusal) => refusal.diagnostics().to_vec(),
            };
            let valid = !diagnostics.iter().any(Diagnostic::is_error);
            all_valid &= valid;
            if self.output == Format::Json {
                let version = document.ok().map(|document| document.manifest().version().to_string());
                verdicts
                    .push(json!({"file": name(path), "valid": valid, "version": version, "diagnostics": diagnostics}));
                continue;
            }
            report::show(&name(path), &diagnostics);
            output::line(format_args!("{}: {}", name(path), summary(&diagnostics)))?;
        }
        if self.output == Format::Json {
            output::json(&verdicts)?;
        }
        if all_valid { Ok(()) } else { Err(Failure::Reported) }
    }
}

/// A tenant checks a file with no settings, and should not be warned of what every provider sets.
fn with_typical_cluster(mut settings: Settings) -> Settings {
    if settings.routing.domain.is_empty() {
        settings.routing.domain = "provider.invalid".into();
        settings.routing.static_hosts = true;
    }
    settings.network.policies = false;
    settings
}

fn examine(document: &Document, lease: &LeaseId, settings: &Settings, specs: Option<&GroupSpecs>) -> Vec<Diagnostic> {
    let manifest = document.manifest();
    let found = manifest.groups().iter().map(|group| {
        (group, Builder::new(lease, group, settings).build().map_or_else(|refusal| refusal.0, |built| built.warnings))
    });
    let mut diagnostics = document.place(found);
    diagnostics
        .extend(specs.and_then(|specs| manifest.check_against(specs).err()).into_iter().flat_map(|refusal| refusal.0));
    diagnostics
}

fn summary(diagnostics: &[Diagnostic]) -> String {
    let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    match (diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count(), diagnostics.len()) {
        (0, 0) => "ok".into(),
        (0, warnings) => format!("ok, {}", counted(warnings, "warning")),
        (errors, _) => format!("refused, {}", counted(errors, "error")),
    }
}

#[derive(Args)]
pub(super) struct PrintManifest {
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

impl PrintManifest {
    pub fn run(self) -> Result<(), Failure> {
        let document = load(&self.file)?;
        report::show(&name(&self.file), document.warnings());
        let manifest = document.manifest();
        match (self.hash, self.output) {
            (true, Format::Json) => output::json(&json!({"version": manifest.version().to_string()})),
            (true, Format::Text) => output::line(manifest.version()),
            (false, _) if self.group_specs => match document.group_specs() {
                Some(specs) => output::line(specs.to_json()),
                None => Err(Failure::Refused("a manifest has no prices, so no group specs: give the SDL".into())),
            },
            // With no final newline, a pipe to `sha256sum` gives the version.
            (false, _) if io::IsTerminal::is_terminal(&io::stdout()) => output::line(manifest.to_json()),
            (false, _) => output::text(manifest.to_json()),
        }
    }
}

#[derive(Args)]
pub(super) struct Render {
    /// An SDL or a manifest; `-` reads stdin
    file: PathBuf,
    /// The lease, as owner/dseq/gseq/oseq/provider
    #[arg(long, value_name = "ID", default_value_t = LeaseId::example())]
    lease: LeaseId,
    /// The group to render, if there are several
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Also print Akash's own resources, which need `leasehold crds` and the manifests namespace
    #[arg(long)]
    records: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: ObjectFormat,
    #[command(flatten)]
    settings: SettingArgs<BuilderSettings>,
}

impl Render {
    pub fn run(self) -> Result<(), Failure> {
        let (settings, _) = self.settings.resolve()?;
        let (document, file) = (load(&self.file)?, name(&self.file));
        let group =
            document.manifest().group(self.group.as_deref()).map_err(|refusal| report::refuse(&file, &refusal))?;
        let built = Builder::new(&self.lease, group, &settings)
            .build()
            .map_err(|refusal| report::refuse(&file, &Refusal(document.place([(group, refusal.0)]))))?;
        report::show(&file, &document.place([(group, built.warnings.clone())]));
        let objects: Vec<&Object> = built.objects().chain(built.records().filter(|_| self.records)).collect();
        output::objects(self.output, &objects)
    }
}
