//! Parses YAML into a tree. It works on the parser's events, below serde, which would stop at the first error and lose
//! a scalar's spelling (`1.50`).

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, ScanError, StrInput};

use super::{
    limits::{MAX_NESTING_DEPTH, VALUE_WEIGHT},
    pasted,
    tree::{MapEntry, NodeValue, TreeNode, WeightBudget, report_repeated_keys, too_deep},
};
use crate::base::{
    diagnostic::{Diagnostic, Span},
    notes::Notes,
};

/// Builds the tree of the first document in `text` that is not empty. Faults that leave a usable tree go to `notes`.
pub(super) fn parse<'a>(text: &'a str, budget: WeightBudget, notes: &mut Notes) -> Result<TreeNode<'a>, Diagnostic> {
    let mut builder =
        YamlTreeBuilder { text, events: Parser::new_from_str(text), anchors: HashMap::new(), budget, notes };
    let mut root = TreeNode::new(Span::default(), NodeValue::Null);
    loop {
        let (event, span) = builder.next()?;
        let document = match event {
            Event::StreamEnd { .. } => return Ok(root),
            Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. } => continue,
            event => builder.node(event, span, 0)?,
        };
        if matches!(document.value, NodeValue::Null) {
            continue;
        }
        if !matches!(root.value, NodeValue::Null) {
            let ignored = Diagnostic::warning("only the first YAML document is read", "remove this one");
            builder.notes.push(ignored.at(span.hidden()));
            return Ok(root);
        }
        root = document;
    }
}

/// Builds the nodes of one YAML text from its events.
struct YamlTreeBuilder<'a, 'n> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Each anchored node with its height, so that aliases cannot nest past the limit.
    anchors: HashMap<usize, (TreeNode<'a>, usize)>,
    budget: WeightBudget,
    notes: &'n mut Notes,
}

impl<'a> YamlTreeBuilder<'a, '_> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Diagnostic> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, span_of(&span))),
            Some(Err(error)) => Err(self.syntax_error(&error)),
            None => Err(Diagnostic::error("the YAML ends too early", "check that the file is whole")),
        }
    }

    /// Describes a syntax error, with a fix that is guessed from what its line holds.
    fn syntax_error(&self, error: &ScanError) -> Diagnostic {
        if let Some(explained) = pasted::explain_syntax_error(self.text, error.marker().line()) {
            return explained;
        }
        let start = error.marker().byte_offset().unwrap_or(self.text.len());
        let line = self.text.lines().nth(error.marker().line().saturating_sub(1)).unwrap_or_default();
        let fix = if line.contains('\t') || error.info().contains(" tab") {
            "indent with spaces, not tabs"
        } else if is_unquoted_variable(line) {
            "put the whole item in single quotes, as in `- 'NAME={a: b}'`"
        } else {
            "check the indentation here and on the line above, and quote any text that holds `: ` or ` #` or starts with a symbol"
        };
        Diagnostic::error(format!("not valid YAML: {}", error.info()), fix).at(Span::point(start))
    }

    /// Builds the node that starts with `event`, and remembers it if it has an anchor.
    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<TreeNode<'a>, Diagnostic> {
        if depth > MAX_NESTING_DEPTH {
            return Err(too_deep(span));
        }
        let anchor = event.anchor_id();
        let value = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, span, depth),
            Event::Scalar { value, style, tag, .. } => {
                let quoted = match tag.as_ref().and_then(|tag| tag.core_suffix()) {
                    Some(kind) => kind == "str",
                    None => !matches!(style, ScalarStyle::Plain { .. }),
                };
                let is_null = !quoted && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                if is_null { NodeValue::Null } else { NodeValue::Scalar { text: value, quoted } }
            }
            Event::SequenceStart { .. } => self.list(depth)?,
            Event::MappingStart { .. } => self.map(depth)?,
            _ => return Err(Diagnostic::error("not valid YAML: expected a value", "write one").at(span.hidden())),
        };
        let node = TreeNode::new(span, value);
        self.budget.spend_on(&node)?;
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (node.clone(), node.height()));
        }
        Ok(node)
    }

    /// Returns the node that an alias stands for, if writing it out keeps within the limits.
    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<TreeNode<'a>, Diagnostic> {
        let Some((node, height)) = self.anchors.get(&anchor) else {
            return Err(
                Diagnostic::error("this alias is inside its own anchor", "write the value out").at(span.hidden())
            );
        };
        self.budget.spend(node.weight, span)?;
        if depth + height > MAX_NESTING_DEPTH {
            return Err(too_deep(span));
        }
        Ok(node.clone())
    }

    fn list(&mut self, depth: usize) -> Result<NodeValue<'a>, Diagnostic> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(NodeValue::List(items.into())),
                (event, span) => items.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<NodeValue<'a>, Diagnostic> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        loop {
            let (key, key_span) = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (event, span) => (self.node(event, span, depth + 1)?, span),
            };
            // A key was paid for as a value, but it weighs only its text.
            self.budget.refund(VALUE_WEIGHT);
            let (event, span) = self.next()?;
            let node = self.node(event, span, depth + 1)?;
            match key.value {
                NodeValue::Scalar { text, quoted: false } if text == "<<" => self.merge(&node, &mut merged),
                NodeValue::Scalar { text: key, .. } => entries.push(MapEntry { key, key_span, node }),
                NodeValue::Null => entries.push(MapEntry { key: Cow::Borrowed("null"), key_span, node }),
                NodeValue::List(_) | NodeValue::Map(_) => {
                    let fix = "fill in any `{{ template }}` placeholder, or quote the text";
                    self.notes.push(Diagnostic::error("a key must be text", fix).at(key_span.hidden()));
                }
            }
        }
        report_repeated_keys(&entries, self.notes);
        if !merged.is_empty() {
            add_missing_keys(&mut entries, merged);
        }
        Ok(NodeValue::Map(entries.into()))
    }

    /// Collects in `merged` the entries that a `<<` key brings in, from one mapping or a list of them.
    fn merge(&mut self, source: &TreeNode<'a>, merged: &mut Vec<MapEntry<'a>>) {
        match &source.value {
            NodeValue::Map(entries) => merged.extend(entries.iter().cloned()),
            NodeValue::List(sources) => sources.iter().for_each(|source| self.merge(source, merged)),
            _ => self.notes.push(Diagnostic::error("`<<` merges only mappings", "name one").at(source.span.hidden())),
        }
    }
}

/// Adds the `merged` entries whose keys are new: a mapping's own keys win, and then the earlier merged ones.
fn add_missing_keys<'a>(entries: &mut Vec<MapEntry<'a>>, merged: Vec<MapEntry<'a>>) {
    let mut taken: HashSet<Cow<'a, str>> = entries.iter().map(|entry| entry.key.clone()).collect();
    for entry in merged {
        if taken.insert(entry.key.clone()) {
            entries.push(entry);
        }
    }
}

/// Whether `line` is a list's item of the form `- NAME=value`.
fn is_unquoted_variable(line: &str) -> bool {
    let name = line.trim_start().strip_prefix("- ").and_then(|item| item.split_once('=')).map(|(name, _)| name);
    let has_yaml_symbols = line.contains(['{', '[']) || line.contains(": ");
    has_yaml_symbols && name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}

fn span_of(span: &granit_parser::Span) -> Span {
    let range = span.byte_range().unwrap_or_default();
    Span { start: range.start, end: range.end, secret: false }
}
