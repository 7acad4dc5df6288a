//! JSON to a tree. Each raw value borrows from the text, so its address gives its span.

use std::{borrow::Cow, fmt};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Entry, MAX_NESTING_DEPTH, Node, Value, report_repeated_keys, too_deep};
use crate::base::diagnostic::{Diagnostic, Span};

pub(super) fn is_valid(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok()
}

pub(super) fn parse<'a>(text: &'a str, notes: &mut Vec<Diagnostic>) -> Result<Node<'a>, Diagnostic> {
    let root = serde_json::from_str(text).map_err(|error| {
        let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        syntax_error(&error, line_start + error.column().saturating_sub(1))
    })?;
    node(text, root, 0, notes)
}

fn syntax_error(error: &serde_json::Error, start: usize) -> Diagnostic {
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    Diagnostic::error(format!("not valid JSON: {cause}"), "check that the file is whole, and its commas and quotes")
        .at(Span { start, end: start, secret: true })
}

fn node<'a>(
    text: &'a str,
    raw: &'a RawValue,
    depth: usize,
    notes: &mut Vec<Diagnostic>,
) -> Result<Node<'a>, Diagnostic> {
    let source = raw.get();
    let start = source.as_ptr().addr().saturating_sub(text.as_ptr().addr());
    let span = Span { start, end: start + source.len(), secret: false };
    if depth > MAX_NESTING_DEPTH {
        return Err(too_deep(span));
    }
    let invalid = |error| syntax_error(&error, start);
    // As in YAML, a collection's span is its opening alone: its content may be secret.
    let opening = Span { end: start + 1, ..span };
    Ok(match source.as_bytes().first() {
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(source).map_err(invalid)?;
            let items = items.into_iter().map(|item| node(text, item, depth + 1, notes));
            Node::new(opening, Value::List(items.collect::<Result<_, _>>()?))
        }
        Some(b'{') => {
            let mut entries = Vec::new();
            for (key, value) in serde_json::Deserializer::from_str(source).deserialize_map(Members).map_err(invalid)? {
                if let Node { span: key_span, value: Value::Scalar { text: key, .. }, .. } =
                    node(text, key, depth, notes)?
                {
                    entries.push(Entry { key, key_span, node: node(text, value, depth + 1, notes)? });
                }
            }
            report_repeated_keys(&entries, notes);
            Node::new(opening, Value::Map(entries.into()))
        }
        Some(b'"') => {
            let text = match serde_json::from_str(source) {
                Ok(unescaped) => Cow::Borrowed(unescaped),
                Err(_) => Cow::Owned(serde_json::from_str(source).map_err(invalid)?),
            };
            Node::new(span, Value::Scalar { text, quoted: true })
        }
        Some(b'n') => Node::new(span, Value::Null),
        _ => Node::new(span, Value::Scalar { text: Cow::Borrowed(source), quoted: false }),
    })
}

/// An object's members in written order, repeats included.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
