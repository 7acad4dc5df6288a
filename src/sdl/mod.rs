//! Reads a tenant's file: an SDL, or the manifest JSON made from one.
//!
//! The SDL (Stack Definition Language) is Akash's YAML format for a deployment. [`sections`] reads its top level, with
//! [`service`], [`expose`], [`compute`], [`gpu`], [`gpu_model`] and [`placement`] for the parts. [`resolve`] looks up the names that
//! each `deployment` entry uses, and [`mod@derive`] joins the entries into groups. Where the two upstream clients
//! differ, the bytes are the TypeScript client's, and [`go_client`] says where the Go client's are others. [`hints`] has
//! the fixes for a file of the wrong shape.

mod compute;
mod derive;
mod expose;
mod go_client;
mod gpu;
mod gpu_model;
mod hints;
mod placement;
mod quantity;
mod resolve;
#[cfg(test)]
pub(crate) mod sample;
mod sections;
mod service;

use std::{fmt, time::Duration};

use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal, Span},
        document::{
            self, position,
            reader::{DocumentReader, Field},
            text,
        },
        notes::Notes,
    },
    manifest::{Group, GroupSpecs, MAX_SERVICES, Manifest, decode, source_map::SourceMap, validate},
};

/// A file that a provider would accept.
#[derive(Clone)]
pub struct Document {
    manifest: Manifest,
    group_specs: Option<GroupSpecs>,
    min_window: Option<Duration>,
    warnings: Vec<Diagnostic>,
    source: String,
    map: SourceMap,
}

/// What reading a file's tree gives.
struct FileContents {
    manifest: Manifest,
    group_specs: Option<GroupSpecs>,
    min_window: Option<Duration>,
    map: SourceMap,
}

impl FileContents {
    /// Stands in for the contents of a file that is refused.
    fn unread() -> Self {
        Self {
            manifest: Manifest { groups: Vec::new() },
            group_specs: None,
            min_window: None,
            map: SourceMap::default(),
        }
    }
}

impl Document {
    /// Reads an SDL (a mapping) or a manifest (an array), in UTF-8 or UTF-16, and validates it whole.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        Self::read(bytes, interpret)
    }

    /// Reads a manifest, and refuses anything else before it is interpreted.
    pub(crate) fn parse_manifest(bytes: &[u8]) -> Result<Self, Refusal> {
        Self::read(bytes, |reader, root| {
            if root.is_list() {
                return interpret_manifest(reader, root);
            }
            reader.error(
                root.span(),
                "this is an SDL, or some other text",
                "send the manifest that is made from the SDL",
            );
            FileContents::unread()
        })
    }

    fn read(bytes: &[u8], interpret: fn(&mut DocumentReader, Field<'_>) -> FileContents) -> Result<Self, Refusal> {
        let source = text::decode(bytes)?;
        let (FileContents { manifest, group_specs, min_window, map }, warnings) = document::read(&source, interpret)?;
        Ok(Self { manifest, group_specs, min_window, warnings, source, map })
    }

    /// The manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// What goes on chain. Only an SDL has these.
    pub fn group_specs(&self) -> Option<&GroupSpecs> {
        self.group_specs.as_ref()
    }

    /// The shortest reclamation window that an SDL accepts, if it asks for one.
    pub(crate) fn min_window(&self) -> Option<Duration> {
        self.min_window
    }

    /// What the file says that its author probably did not mean.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// Returns the [warnings](Self::warnings), and one for each reason why the Go client gives an SDL another hash.
    pub(crate) fn warnings_about_hash(&self) -> Vec<Diagnostic> {
        let mut all = self.warnings.clone();
        if self.group_specs.is_some() {
            // Few callers ask, so the file is read again for them and not kept as a tree.
            let reread = document::read(&self.source, |reader, root| {
                go_client::differences(root, &sections::read(reader, root))
            });
            all.extend(reread.into_iter().flat_map(|(differences, _warnings)| differences));
        }
        position::place(&self.source, all)
    }

    /// Returns the file as UTF-8.
    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// Merges the file's own warnings with `found`, each about one of its groups. They come back in file order, with
    /// their lines and columns.
    pub(crate) fn place<'a>(&self, found: impl IntoIterator<Item = (&'a Group, Vec<Diagnostic>)>) -> Vec<Diagnostic> {
        let mut all = Notes::default();
        all.extend(self.warnings.iter().cloned());
        for (group, diagnostics) in found {
            let index = self.manifest.groups.iter().position(|own| own.name == group.name).unwrap_or(usize::MAX);
            all.add_all(diagnostics, |diagnostic| self.map.locate(index, diagnostic));
        }
        position::place(&self.source, all.into_vec())
    }
}

/// Reads a manifest or an SDL, and validates the manifest that results.
fn interpret(reader: &mut DocumentReader, root: Field<'_>) -> FileContents {
    if root.is_list() {
        return interpret_manifest(reader, root);
    }
    reader.hints = Some(&hints::SdlHints);
    let sections = sections::read(reader, root);
    let (manifest, specs, map) = derive::groups(reader, &sections);
    check(reader, &manifest, &map, sections.deployment_span);
    FileContents { manifest, group_specs: Some(specs), min_window: sections.min_window, map }
}

fn interpret_manifest(reader: &mut DocumentReader, root: Field<'_>) -> FileContents {
    if decode::count_services(root) > MAX_SERVICES {
        reader.notes.push(validate::too_many_services().at(root.span()));
        return FileContents::unread();
    }
    let (manifest, map) = decode::manifest(reader, root);
    check(reader, &manifest, &map, root.span());
    FileContents { manifest, group_specs: None, min_window: None, map }
}

/// Notes what a provider would refuse. Faults of the manifest as a whole are reported at `whole_span`.
fn check(reader: &mut DocumentReader, manifest: &Manifest, map: &SourceMap, whole_span: Span) {
    // A part that could not be read is missing from the manifest, which would mislead these checks.
    if !reader.has_errors() {
        reader.notes.extend(validate::whole(manifest).into_iter().map(|fault| fault.at(whole_span)));
    }
    validate::services(manifest, map, &mut reader.notes);
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The source holds secrets.
        f.debug_struct("Document").field("manifest", &self.manifest).finish_non_exhaustive()
    }
}
