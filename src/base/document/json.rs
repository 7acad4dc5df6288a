//! Parses JSON into a tree. Each raw value borrows from the text, so its address gives its span.

use std::{borrow::Cow, fmt};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    limits::MAX_NESTING_DEPTH,
    tree::{MapEntry, NodeValue, TreeNode, WeightBudget, report_repeated_keys, too_deep},
};
use crate::base::{
    diagnostic::{Diagnostic, Span},
    notes::Notes,
};

pub(super) fn is_valid(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok()
}

/// Builds the tree of a JSON text. Repeated keys go to `notes`.
pub(super) fn parse<'a>(text: &'a str, budget: WeightBudget, notes: &mut Notes) -> Result<TreeNode<'a>, Diagnostic> {
    let root = serde_json::from_str(text).map_err(|error| {
        let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        syntax_error(&error, line_start + error.column().saturating_sub(1))
    })?;
    JsonTreeBuilder { text, budget, notes }.value(root, 0)
}

fn syntax_error(error: &serde_json::Error, start: usize) -> Diagnostic {
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    Diagnostic::error(format!("not valid JSON: {cause}"), "check that the file is whole, and its commas and quotes")
        .at(Span::point(start))
}

/// Builds the nodes of one JSON text.
struct JsonTreeBuilder<'a, 'n> {
    /// The whole file, which every raw value is a slice of.
    text: &'a str,
    budget: WeightBudget,
    notes: &'n mut Notes,
}

impl<'a> JsonTreeBuilder<'a, '_> {
    /// Builds the node of a value, and pays for it.
    fn value(&mut self, raw: &'a RawValue, depth: usize) -> Result<TreeNode<'a>, Diagnostic> {
        let node = self.node(raw, depth)?;
        self.budget.spend_on(&node)?;
        Ok(node)
    }

    fn node(&mut self, raw: &'a RawValue, depth: usize) -> Result<TreeNode<'a>, Diagnostic> {
        let source = raw.get();
        let start = source.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        let span = Span { start, end: start + source.len(), secret: false };
        if depth > MAX_NESTING_DEPTH {
            return Err(too_deep(span));
        }
        let invalid = |error| syntax_error(&error, start);
        // As in YAML, a collection's span is its opening alone: its content may be secret.
        let opening = Span { end: start + 1, ..span };
        Ok(match source.as_bytes().first() {
            Some(b'[') => {
                let items = serde_json::from_str(source).map_err(invalid)?;
                TreeNode::new(opening, self.list(items, depth)?)
            }
            Some(b'{') => {
                let members = serde_json::Deserializer::from_str(source).deserialize_map(Members).map_err(invalid)?;
                TreeNode::new(opening, self.map(members, depth)?)
            }
            Some(b'"') => {
                TreeNode::new(span, NodeValue::Scalar { text: unquote(source).map_err(invalid)?, quoted: true })
            }
            Some(b'n') => TreeNode::new(span, NodeValue::Null),
            _ => TreeNode::new(span, NodeValue::Scalar { text: Cow::Borrowed(source), quoted: false }),
        })
    }

    fn list(&mut self, items: Vec<&'a RawValue>, depth: usize) -> Result<NodeValue<'a>, Diagnostic> {
        let items = items.into_iter().map(|item| self.value(item, depth + 1));
        Ok(NodeValue::List(items.collect::<Result<_, _>>()?))
    }

    fn map(&mut self, members: Vec<(&'a RawValue, &'a RawValue)>, depth: usize) -> Result<NodeValue<'a>, Diagnostic> {
        let mut entries = Vec::new();
        for (key, value) in members {
            let key = self.node(key, depth)?;
            // JSON's keys are always strings.
            if let NodeValue::Scalar { text, .. } = key.value {
                self.budget.spend(text.len(), key.span)?;
                entries.push(MapEntry { key: text, key_span: key.span, node: self.value(value, depth + 1)? });
            }
        }
        report_repeated_keys(&entries, self.notes);
        Ok(NodeValue::Map(entries.into()))
    }
}

/// Returns the content of a JSON string. It is copied only if it has escapes.
fn unquote(source: &str) -> serde_json::Result<Cow<'_, str>> {
    serde_json::from_str(source).map(Cow::Borrowed).or_else(|_| serde_json::from_str(source).map(Cow::Owned))
}

/// Collects an object's members in written order, repeats included.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Ok(members)
    }
}
