//! YAML events to a tree. Works below serde, which would stop at the first error and lose a
//! scalar's spelling (`1.50`).

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, ScanError, StrInput};

use super::{Entry, MAX_EXPANSION_BYTES, MAX_NESTING_DEPTH, Node, Value, hidden, report_repeated_keys, too_deep};
use crate::base::diagnostic::{Diagnostic, Span};

pub(super) fn parse<'a>(text: &'a str, notes: &mut Vec<Diagnostic>) -> Result<Node<'a>, Diagnostic> {
    let mut tree = Tree { text, events: Parser::new_from_str(text), anchors: HashMap::new(), expanded: 0, notes };
    let mut root = Node::new(Span::default(), Value::Null);
    loop {
        match tree.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(root),
            (Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. }, _) => {}
            (event, span) => match (tree.node(event, span, 0)?, &root.value) {
                (Node { value: Value::Null, .. }, _) => {}
                (node, Value::Null) => root = node,
                _ => {
                    let ignored = Diagnostic::warning("only the first YAML document is read", "remove this one");
                    tree.notes.push(ignored.at(hidden(span)));
                    return Ok(root);
                }
            },
        }
    }
}

struct Tree<'a, 'n> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Each anchored node with its height, so that aliases cannot nest past the limit.
    anchors: HashMap<usize, (Node<'a>, usize)>,
    /// The weight of all aliases so far.
    expanded: usize,
    notes: &'n mut Vec<Diagnostic>,
}

impl<'a> Tree<'a, '_> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Diagnostic> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, span_of(&span))),
            Some(Err(error)) => Err(self.syntax_error(&error)),
            None => Err(Diagnostic::error("the YAML ends too early", "check that the file is whole")),
        }
    }

    fn syntax_error(&self, error: &ScanError) -> Diagnostic {
        let start = error.marker().byte_offset().unwrap_or(self.text.len());
        let line = self.text.lines().nth(error.marker().line().saturating_sub(1)).unwrap_or_default();
        let fix = if line.contains('\t') || error.info().contains(" tab") {
            "indent with spaces, not tabs"
        } else if line.contains(['\u{a0}', '“', '”']) {
            "replace the no-break spaces or curly quotes on this line with plain ones"
        } else {
            "check the indentation here and on the line above, and quote any text that holds `: ` or ` #` or starts with a symbol"
        };
        Diagnostic::error(format!("not valid YAML: {}", error.info()), fix).at(Span { start, end: start, secret: true })
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node<'a>, Diagnostic> {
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
                let null = !quoted && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                if null { Value::Null } else { Value::Scalar { text: value, quoted } }
            }
            Event::SequenceStart { .. } => self.list(depth)?,
            Event::MappingStart { .. } => self.map(depth)?,
            _ => return Err(Diagnostic::error("not valid YAML: expected a value", "write one").at(hidden(span))),
        };
        let node = Node::new(span, value);
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (node.clone(), height(&node)));
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Node<'a>, Diagnostic> {
        let Some((node, height)) = self.anchors.get(&anchor) else {
            return Err(
                Diagnostic::error("this alias is inside its own anchor", "write the value out").at(hidden(span))
            );
        };
        self.expanded += node.weight;
        if self.expanded > MAX_EXPANSION_BYTES {
            let error = Diagnostic::error("the aliases expand to more than the limit of 4 MiB", "use fewer aliases");
            return Err(error.at(hidden(span)));
        }
        if depth + height > MAX_NESTING_DEPTH {
            return Err(too_deep(span));
        }
        Ok(node.clone())
    }

    fn list(&mut self, depth: usize) -> Result<Value<'a>, Diagnostic> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Value::List(items.into())),
                (event, span) => items.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value<'a>, Diagnostic> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (key, key_span) = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (event, span) => (self.node(event, span, depth + 1)?, span),
            };
            let (event, span) = self.next()?;
            let node = self.node(event, span, depth + 1)?;
            match key.value {
                Value::Scalar { text, quoted: false } if text == "<<" => self.merge(&node, &mut merged),
                Value::Scalar { text: key, .. } => entries.push(Entry { key, key_span, node }),
                Value::Null => entries.push(Entry { key: Cow::Borrowed("null"), key_span, node }),
                Value::List(_) | Value::Map(_) => {
                    let fix = "fill in any `{{ template }}` placeholder, or quote the text";
                    self.notes.push(Diagnostic::error("a key must be text", fix).at(hidden(key_span)));
                }
            }
        }
        report_repeated_keys(&entries, self.notes);
        if !merged.is_empty() {
            let mut taken: HashSet<Cow<'a, str>> = entries.iter().map(|entry| entry.key.clone()).collect();
            entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        }
        Ok(Value::Map(entries.into()))
    }

    fn merge(&mut self, source: &Node<'a>, merged: &mut Vec<Entry<'a>>) {
        match &source.value {
            Value::Map(entries) => merged.extend(entries.iter().cloned()),
            Value::List(sources) => sources.iter().for_each(|source| self.merge(source, merged)),
            _ => self.notes.push(Diagnostic::error("`<<` merges only mappings", "name one").at(hidden(source.span))),
        }
    }
}

fn height(node: &Node<'_>) -> usize {
    match &node.value {
        Value::List(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Value::Map(entries) => 1 + entries.iter().map(|entry| height(&entry.node)).max().unwrap_or(0),
        _ => 0,
    }
}

fn span_of(span: &granit_parser::Span) -> Span {
    let range = span.byte_range().unwrap_or_default();
    Span { start: range.start, end: range.end, secret: false }
}
