//! Reads a YAML or JSON file as a tree that remembers where each value stood.
//!
//! [`text`] decodes the bytes. [`yaml`] or [`json`] builds a [`tree`] within the [`limits`]. A [`reader`] takes typed
//! values out of the tree while it collects every error, and [`position`] gives each error its line and column.
//! [`pasted`] names the cause where copying from a chat window has spoilt the file.

mod field;
mod json;
mod limits;
mod pasted;
pub(crate) mod position;
pub(crate) mod reader;
pub(crate) mod scalar;
pub(crate) mod text;
mod tree;
mod yaml;

use field::Field;
pub(crate) use limits::{MAX_EXPANSION_BYTES, MAX_FILE_BYTES, VALUE_WEIGHT};
use reader::DocumentReader;
use tree::{TreeNode, WeightBudget};

use super::{
    diagnostic::{Diagnostic, Refusal},
    notes::Notes,
};

/// Parses `text` and hands its root to `interpret`. Returns the result with the warnings, or every error.
pub(crate) fn read<T>(
    text: &str,
    interpret: impl FnOnce(&mut DocumentReader, Field<'_>) -> T,
) -> Result<(T, Vec<Diagnostic>), Refusal> {
    read_within(text, WeightBudget::FOR_FILE, interpret)
}

/// Reads as [`read`] does, with no limit on the weight. It is for JSON from Kubernetes, which has a limit of its own.
pub(crate) fn read_stored<T>(
    json: &str,
    interpret: impl FnOnce(&mut DocumentReader, Field<'_>) -> T,
) -> Result<T, Refusal> {
    read_within(json, WeightBudget::UNLIMITED, interpret).map(|(value, _warnings)| value)
}

fn read_within<T>(
    text: &str,
    budget: WeightBudget,
    interpret: impl FnOnce(&mut DocumentReader, Field<'_>) -> T,
) -> Result<(T, Vec<Diagnostic>), Refusal> {
    let mut reader = DocumentReader::default();
    let root = parse(text, budget, &mut reader.notes).map_err(|error| Refusal(position::place(text, vec![error])))?;
    let value = interpret(&mut reader, Field::root(&root));
    match Refusal::unless_clean(position::place(text, reader.notes.into_vec())) {
        Ok(warnings) => match pasted::explain_warnings(text, &warnings) {
            Some(cause) => Ok((value, position::place(text, [vec![cause], warnings].concat()))),
            None => Ok((value, warnings)),
        },
        Err(refusal) => match pasted::explain_errors(text, refusal.diagnostics()) {
            Some(cause) => Err(Refusal(position::place(text, vec![cause]))),
            None => Err(refusal),
        },
    }
}

/// Parses a small document into plain JSON, and stops at its first error. The error quotes nothing of the text.
pub(crate) fn parse_to_json(text: &str) -> Result<serde_json::Value, Diagnostic> {
    let mut notes = Notes::default();
    let root = parse(text, WeightBudget::for_embedded(text), &mut notes)?;
    match notes.into_vec().into_iter().find(Diagnostic::is_error) {
        Some(error) => Err(error),
        None => Ok(root.to_json()),
    }
}

/// Builds the tree of `text`. Faults that leave a usable tree, such as a repeated key, go to `notes`.
fn parse<'a>(text: &'a str, budget: WeightBudget, notes: &mut Notes) -> Result<TreeNode<'a>, Diagnostic> {
    // YAML refuses some JSON (raw control characters, very long keys), so JSON has its own parser.
    match text.trim_start().as_bytes().first() {
        Some(b'[') => json::parse(text, budget, notes),
        Some(b'{') if json::is_valid(text) => json::parse(text, budget, notes),
        _ => yaml::parse(text, budget, notes),
    }
}
