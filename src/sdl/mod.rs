//! Reads a tenant's file: an SDL, or the manifest JSON made from one.
//!
//! The SDL (Stack Definition Language) is Akash's YAML format for a deployment. [`sections`] reads its top level, with
//! [`service`], [`expose`], [`compute`], [`gpu`] and [`placement`] for the parts. [`resolve`] looks up the names that
//! each `deployment` entry uses, and [`mod@derive`] joins the entries into groups. Where the two upstream clients
//! differ, the bytes are the TypeScript client's.

mod compute;
mod derive;
mod expose;
mod gpu;
mod placement;
mod quantity;
mod resolve;
#[cfg(test)]
pub(crate) mod sample;
mod sections;
mod service;

use std::fmt;

use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal, Span},
        document::{
            self, position,
            reader::{DocumentReader, Field},
            text,
        },
    },
    manifest::{Group, GroupSpecs, Manifest, decode, source_map::SourceMap, validate},
};

/// A file that a provider would accept.
#[derive(Clone)]
pub struct Document {
    manifest: Manifest,
    group_specs: Option<GroupSpecs>,
    warnings: Vec<Diagnostic>,
    source: String,
    map: SourceMap,
}

/// What reading a file's tree gives.
struct FileContents {
    manifest: Manifest,
    group_specs: Option<GroupSpecs>,
    map: SourceMap,
}

impl Document {
    /// Reads an SDL (a mapping) or a manifest (an array), in UTF-8 or UTF-16, and validates it whole.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let source = text::decode(bytes)?;
        let (FileContents { manifest, group_specs, map }, warnings) = document::read(&source, interpret)?;
        Ok(Self { manifest, group_specs, warnings, source, map })
    }

    /// The manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// What goes on chain. Only an SDL has these.
    pub fn group_specs(&self) -> Option<&GroupSpecs> {
        self.group_specs.as_ref()
    }

    /// What the file says that its author probably did not mean.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// Returns the file as UTF-8.
    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// Merges the file's own warnings with `found`, each about one of its groups. They come back in file order, with
    /// their lines and columns.
    pub(crate) fn place<'a>(&self, found: impl IntoIterator<Item = (&'a Group, Vec<Diagnostic>)>) -> Vec<Diagnostic> {
        let mut all = self.warnings.clone();
        for (group, diagnostics) in found {
            let index = self.manifest.groups.iter().position(|own| own.name == group.name).unwrap_or(usize::MAX);
            all.extend(diagnostics.into_iter().map(|diagnostic| self.map.locate(index, diagnostic)));
        }
        position::place(&self.source, all)
    }
}

/// Reads a manifest or an SDL, and validates the manifest that results.
fn interpret(reader: &mut DocumentReader, root: Field<'_>) -> FileContents {
    if root.is_list() {
        let (manifest, map) = decode::manifest(reader, root);
        check(reader, &manifest, &map, root.span());
        return FileContents { manifest, group_specs: None, map };
    }
    let sections = sections::read(reader, root);
    let (manifest, specs, map) = derive::groups(reader, &sections);
    check(reader, &manifest, &map, sections.deployment_span);
    FileContents { manifest, group_specs: Some(specs), map }
}

/// Notes what a provider would refuse. Faults of the manifest as a whole are reported at `whole_span`.
fn check(reader: &mut DocumentReader, manifest: &Manifest, map: &SourceMap, whole_span: Span) {
    // A part that could not be read is missing from the manifest, which would mislead these checks.
    if !reader.has_errors() {
        reader.notes.extend(validate::whole(manifest).into_iter().map(|fault| fault.at(whole_span)));
    }
    reader.notes.extend(validate::services(manifest, map));
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The source holds secrets.
        f.debug_struct("Document").field("manifest", &self.manifest).finish_non_exhaustive()
    }
}
