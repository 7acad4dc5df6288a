//! A YAML or JSON file as a tree that remembers where each value stood.
//!
//! `text` decodes the bytes, `yaml` and `json` build the tree within the limits below, and `reader`
//! takes typed values out of it while it collects every error.

mod json;
pub(crate) mod reader;
pub(crate) mod text;
mod yaml;

use std::{borrow::Cow, collections::HashSet, rc::Rc};

use reader::{Field, Reader};

use super::diagnostic::{Diagnostic, Refusal, Span};

/// The largest file, in bytes.
pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;
/// How deep lists and mappings may nest.
pub(crate) const MAX_NESTING_DEPTH: usize = 32;
/// The largest [`Node::weight`] of a file, and of the manifest made from it.
pub(crate) const MAX_EXPANSION_BYTES: usize = 4 << 20;
/// What a value weighs besides its text.
const NODE_WEIGHT: usize = 8;

#[derive(Clone)]
pub(crate) struct Node<'a> {
    pub span: Span,
    /// Roughly its size in bytes once every alias in it is written out.
    pub weight: usize,
    pub value: Value<'a>,
}

#[derive(Clone)]
pub(crate) enum Value<'a> {
    Null,
    /// Only a scalar that is not `quoted` can be a number or a boolean.
    Scalar {
        text: Cow<'a, str>,
        quoted: bool,
    },
    List(Rc<[Node<'a>]>),
    Map(Rc<[Entry<'a>]>),
}

#[derive(Clone)]
pub(crate) struct Entry<'a> {
    pub key: Cow<'a, str>,
    pub key_span: Span,
    pub node: Node<'a>,
}

impl<'a> Node<'a> {
    fn new(span: Span, value: Value<'a>) -> Self {
        let content = match &value {
            Value::Null => 0,
            Value::Scalar { text, .. } => text.len(),
            Value::List(items) => items.iter().map(|item| item.weight).sum(),
            Value::Map(entries) => entries.iter().map(|entry| entry.key.len() + entry.node.weight).sum(),
        };
        Self { span, weight: NODE_WEIGHT + content, value }
    }

    fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar { text, quoted } => {
                let typed =
                    text.parse::<serde_json::Value>().ok().filter(|it| !quoted && (it.is_number() || it.is_boolean()));
                typed.unwrap_or_else(|| text.as_ref().into())
            }
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => entries.iter().map(|entry| (entry.key.to_string(), entry.node.to_json())).collect(),
        }
    }
}

/// Parses `text` and hands its root to `interpret`. Gives the result and the warnings, or every error.
pub(crate) fn read<T>(
    text: &str,
    interpret: impl FnOnce(&mut Reader, Field<'_>) -> T,
) -> Result<(T, Vec<Diagnostic>), Refusal> {
    let mut reader = Reader::default();
    let root = parse(text, &mut reader.notes).map_err(|error| Refusal(text::place(text, vec![error])))?;
    let value = interpret(&mut reader, Field::root(&root));
    Ok((value, Refusal::unless_clean(text::place(text, reader.notes))?))
}

/// Faults that leave a usable tree, such as a repeated key, go to `notes`.
fn parse<'a>(text: &'a str, notes: &mut Vec<Diagnostic>) -> Result<Node<'a>, Diagnostic> {
    // YAML refuses some JSON (raw control characters, very long keys), so JSON has its own parser.
    match text.trim_start().as_bytes().first() {
        Some(b'[') => json::parse(text, notes),
        Some(b'{') if json::is_valid(text) => json::parse(text, notes),
        _ => yaml::parse(text, notes),
    }
}

fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::error(format!("the file nests more than {MAX_NESTING_DEPTH} levels deep"), "flatten it")
        .at(hidden(span))
}

fn hidden(span: Span) -> Span {
    Span { secret: true, ..span }
}

fn report_repeated_keys(entries: &[Entry<'_>], notes: &mut Vec<Diagnostic>) {
    // Nearly every mapping is small, and a scan of it is quicker than a set.
    const SCANNED: usize = 16;
    let mut seen = HashSet::new();
    for (index, entry) in entries.iter().enumerate() {
        let repeated = if entries.len() <= SCANNED {
            entries.iter().take(index).any(|earlier| earlier.key == entry.key)
        } else {
            !seen.insert(&entry.key)
        };
        if repeated {
            notes.push(Diagnostic::error("duplicate key in this mapping", "keep one of the two").at(entry.key_span));
        }
    }
}

/// Parses a small document into plain JSON, and stops at its first error. The error quotes nothing of the text.
pub(crate) fn parse_to_json(text: &str) -> Result<serde_json::Value, Diagnostic> {
    let mut notes = Vec::new();
    let root = parse(text, &mut notes)?;
    match notes.into_iter().find(Diagnostic::is_error) {
        Some(error) => Err(error),
        None => Ok(root.to_json()),
    }
}
