//! Reads a tenant's file: an SDL, or the manifest JSON made from one.
//!
//! An SDL is read section by section (`service`, `expose`, `compute`, `gpu`, `placement`) and then
//! joined into groups (`derive`). Where the two upstream clients differ, the bytes are the TypeScript
//! client's.

mod compute;
mod derive;
mod expose;
mod gpu;
mod placement;
mod quantity;
#[cfg(test)]
pub(crate) mod sample;
mod sections;
mod service;

use std::fmt;

use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal},
        document::{
            self, position,
            reader::{Field, Reader},
            text,
        },
    },
    manifest::{
        Group, GroupSpecs, Manifest,
        decode::{self, SourceMap},
        validate,
    },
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

impl Document {
    /// Reads an SDL (a mapping) or a manifest (an array), in UTF-8 or UTF-16, and validates it whole.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let source = text::decode(bytes)?;
        let ((manifest, group_specs, map), warnings) = document::read(&source, interpret)?;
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

    /// The file as UTF-8.
    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// The file's own warnings together with `found`, each about a group of it, in file order and with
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

fn interpret(reader: &mut Reader, root: Field<'_>) -> (Manifest, Option<GroupSpecs>, SourceMap) {
    let (manifest, group_specs, map, anchor) = if root.is_list() {
        let (manifest, map) = decode::manifest(reader, root);
        (manifest, None, map, root.span())
    } else {
        let sections = sections::read(reader, root);
        let (manifest, specs, map) = derive::groups(reader, &sections);
        (manifest, Some(specs), map, sections.deployment_span)
    };
    // A part that could not be read is missing from the manifest, which would mislead these checks.
    if !reader.has_errors() {
        reader.notes.extend(validate::whole(&manifest).into_iter().map(|fault| fault.at(anchor)));
    }
    reader.notes.extend(validate::services(&manifest, &map));
    (manifest, group_specs, map)
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The source holds secrets.
        f.debug_struct("Document").field("manifest", &self.manifest).finish_non_exhaustive()
    }
}
