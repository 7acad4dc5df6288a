//! The tree that both parsers build. It borrows its text from the file where it can.

use std::{borrow::Cow, collections::HashSet, rc::Rc};

use serde_json::Value;

use super::limits::{MAX_EXPANSION_BYTES, MAX_NESTING_DEPTH, VALUE_WEIGHT};
use crate::base::{
    diagnostic::{Diagnostic, Span},
    notes::Notes,
};

/// A value, and where it stands in the file.
#[derive(Clone)]
pub(super) struct TreeNode<'a> {
    pub span: Span,
    /// The bytes of its keys and text, and [`VALUE_WEIGHT`] for each value in it, once every alias is written out.
    pub weight: usize,
    pub value: NodeValue<'a>,
}

/// What a [`TreeNode`] holds. Lists and mappings are shared, so a YAML alias does not copy them.
#[derive(Clone)]
pub(super) enum NodeValue<'a> {
    Null,
    /// Text as it was spelled. Only a scalar that is not `quoted` can be a number or a boolean.
    Scalar {
        text: Cow<'a, str>,
        quoted: bool,
    },
    List(Rc<[TreeNode<'a>]>),
    Map(Rc<[MapEntry<'a>]>),
}

/// One key of a mapping, with its value.
#[derive(Clone)]
pub(super) struct MapEntry<'a> {
    pub key: Cow<'a, str>,
    pub key_span: Span,
    pub node: TreeNode<'a>,
}

impl<'a> TreeNode<'a> {
    pub fn new(span: Span, value: NodeValue<'a>) -> Self {
        let content = match &value {
            NodeValue::Null => 0,
            NodeValue::Scalar { text, .. } => text.len(),
            NodeValue::List(items) => items.iter().map(|item| item.weight).sum(),
            NodeValue::Map(entries) => entries.iter().map(|entry| entry.key.len() + entry.node.weight).sum(),
        };
        Self { span, weight: VALUE_WEIGHT + content, value }
    }

    /// Counts the levels of lists and mappings from this node down. A scalar has none.
    pub fn height(&self) -> usize {
        match &self.value {
            NodeValue::List(items) => 1 + items.iter().map(Self::height).max().unwrap_or(0),
            NodeValue::Map(entries) => 1 + entries.iter().map(|entry| entry.node.height()).max().unwrap_or(0),
            NodeValue::Null | NodeValue::Scalar { .. } => 0,
        }
    }

    /// Converts to JSON. An unquoted scalar becomes a number or a boolean if JSON would read it as one.
    pub fn to_json(&self) -> Value {
        match &self.value {
            NodeValue::Null => Value::Null,
            NodeValue::Scalar { text, quoted: true } => text.as_ref().into(),
            NodeValue::Scalar { text, quoted: false } => match text.parse() {
                Ok(typed @ (Value::Number(_) | Value::Bool(_))) => typed,
                _ => text.as_ref().into(),
            },
            NodeValue::List(items) => items.iter().map(Self::to_json).collect(),
            NodeValue::Map(entries) => {
                entries.iter().map(|entry| (entry.key.to_string(), entry.node.to_json())).collect()
            }
        }
    }
}

/// What a parser may still add to the weight of its tree.
pub(super) struct WeightBudget {
    left: usize,
    /// What is said of a text that passes it.
    refusal: &'static str,
}

impl WeightBudget {
    pub const FOR_FILE: Self = Self {
        left: MAX_EXPANSION_BYTES,
        refusal: "the file and its aliases expand to more than the limit of 4 MiB, at 32 bytes a value besides the text",
    };
    /// The budget of a stored manifest. An earlier release may have accepted it under other limits, and it must still open.
    pub const UNLIMITED: Self = Self { left: usize::MAX, ..Self::FOR_FILE };

    /// The budget of a document that is one value of a file, and so one of many: about twice what its text can weigh
    /// without aliases, and some to spare.
    pub fn for_embedded(text: &str) -> Self {
        const SPARE_WEIGHT: usize = 32 << 10;
        Self { left: VALUE_WEIGHT * text.len() + SPARE_WEIGHT, refusal: "its aliases expand to too much" }
    }

    /// Takes `weight` from the budget for the value at `span`, or refuses the text.
    pub fn spend(&mut self, weight: usize, span: Span) -> Result<(), Diagnostic> {
        let refuse = || Diagnostic::error(self.refusal, "use fewer list items, keys and aliases").at(span.hidden());
        self.left = self.left.checked_sub(weight).ok_or_else(refuse)?;
        Ok(())
    }

    /// Gives `weight` back to the budget.
    pub fn refund(&mut self, weight: usize) {
        self.left += weight;
    }

    /// Pays for a node that has just been parsed. Its items and keys have been paid for one by one.
    pub fn spend_on(&mut self, node: &TreeNode<'_>) -> Result<(), Diagnostic> {
        let is_scalar = matches!(node.value, NodeValue::Scalar { .. });
        self.spend(if is_scalar { node.weight } else { VALUE_WEIGHT }, node.span)
    }
}

/// Makes the error for a value that lies deeper than [`MAX_NESTING_DEPTH`].
pub(super) fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::error(format!("the file nests more than {MAX_NESTING_DEPTH} levels deep"), "flatten it")
        .at(span.hidden())
}

/// Notes an error for each key that an earlier entry has too.
pub(super) fn report_repeated_keys(entries: &[MapEntry<'_>], notes: &mut Notes) {
    // Nearly every mapping is small, and a scan of it is quicker than a set.
    const MAX_SCANNED_ENTRIES: usize = 16;
    let mut seen = HashSet::new();
    for (index, entry) in entries.iter().enumerate() {
        let is_repeated = if entries.len() <= MAX_SCANNED_ENTRIES {
            entries.iter().take(index).any(|earlier| earlier.key == entry.key)
        } else {
            !seen.insert(&entry.key)
        };
        if is_repeated {
            notes.push(Diagnostic::error("duplicate key in this mapping", "keep one of the two").at(entry.key_span));
        }
    }
}
