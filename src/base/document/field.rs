//! Views of a tree that know each value's key, and whether it may be quoted back.

use super::{
    scalar::whole_number,
    tree::{MapEntry, NodeValue, TreeNode},
};
use crate::base::diagnostic::{Span, quote};

/// Keys under which nothing is ever quoted back.
const SECRET_KEYS: [&str; 5] = ["env", "credentials", "password", "command", "args"];

/// A value, with the key it stands under. A list's items share the list's key.
#[derive(Clone, Copy)]
pub(crate) struct Field<'n> {
    pub key: &'n str,
    key_span: Span,
    node: &'n TreeNode<'n>,
    /// Whether it is an item of a list.
    is_item: bool,
    /// Whether it stands under one of the [`SECRET_KEYS`], at any depth.
    secret: bool,
}

impl<'n> Field<'n> {
    pub(super) fn root(node: &'n TreeNode<'n>) -> Self {
        Self { key: "", key_span: node.span.hidden(), node, is_item: false, secret: false }
    }

    /// Returns where the value is; for a list, a mapping or a null, where its key is.
    pub fn span(self) -> Span {
        match self.node.value {
            NodeValue::Scalar { .. } => Span { secret: self.secret, ..self.node.span },
            _ => self.key_span,
        }
    }

    /// Returns where the key is; for a list's item, where the item is.
    pub fn key_span(self) -> Span {
        self.key_span
    }

    /// Returns the value's [weight](TreeNode::weight).
    pub fn weight(self) -> usize {
        self.node.weight
    }

    pub fn is_null(self) -> bool {
        matches!(self.node.value, NodeValue::Null)
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.value, NodeValue::List(_))
    }

    /// Returns the text of a scalar that is written without quotes.
    pub fn bare(self) -> Option<&'n str> {
        match &self.node.value {
            NodeValue::Scalar { text, quoted: false } => Some(text),
            _ => None,
        }
    }

    /// Returns an unquoted number as JavaScript would print it back, which is what the TypeScript client computes with.
    pub fn as_javascript_number(self) -> Option<String> {
        let text = self.bare()?;
        let number = whole_number(text).map(f64::from).or_else(|| text.parse().ok())?;
        number.is_finite().then(|| number.to_string())
    }

    pub(super) fn value(self) -> &'n NodeValue<'n> {
        &self.node.value
    }

    /// Makes the field of one of this mapping's entries.
    fn child(self, entry: &'n MapEntry<'n>) -> Self {
        let secret = self.secret || SECRET_KEYS.iter().any(|key| key.eq_ignore_ascii_case(&entry.key));
        let key_span = Span { secret: self.secret, ..entry.key_span };
        Self { key: &entry.key, key_span, node: &entry.node, is_item: false, secret }
    }

    /// Makes the field of one of this list's items.
    pub(super) fn item(self, node: &'n TreeNode<'n>) -> Self {
        Self { key_span: node.span.hidden(), node, is_item: true, ..self }
    }

    /// Returns what a message calls this field.
    pub(super) fn name(self) -> String {
        let name = if self.key.is_empty() { "the file".into() } else { quote(self.key) };
        if self.is_item { format!("an item of {name}") } else { name }
    }
}

/// A mapping's entries. A value that was not a mapping reads as empty, and no key is reported missing from it.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'n> {
    /// The mapping itself, or `None` if it is absent or is no mapping.
    pub(super) owner: Option<Field<'n>>,
    pub(super) entries: &'n [MapEntry<'n>],
    /// Whether keys match in any case.
    pub(super) any_case: bool,
}

impl<'n> Fields<'n> {
    /// Returns every entry, null ones included.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Field<'n>> {
        self.entries.iter().filter_map(move |entry| Some(self.owner?.child(entry)))
    }

    /// Returns the value under `key`, null or not. Of repeated keys the last counts.
    pub fn entry(self, key: &str) -> Option<Field<'n>> {
        let entry = self.entries.iter().rfind(|entry| self.is_same_key(&entry.key, key))?;
        Some(self.owner?.child(entry))
    }

    /// Returns the value under `key`. Null counts as absent.
    pub fn get(self, key: &str) -> Option<Field<'n>> {
        self.entry(key).filter(|field| !field.is_null())
    }

    pub(super) fn is_same_key(self, written: &str, key: &str) -> bool {
        if self.any_case { written.eq_ignore_ascii_case(key) } else { written == key }
    }

    /// Whether the key of `field`, one of these entries, may be part of a secret.
    pub(super) fn is_key_secret(self, field: Field<'_>) -> bool {
        // An unquoted password with a comma in it splits into a value and a stray key.
        field.key_span.secret || (field.is_null() && self.has_unquoted_secret())
    }

    fn has_unquoted_secret(self) -> bool {
        // This is asked for each unknown key, so searching a large mapping would take quadratic time.
        const MAX_SEARCHED_ENTRIES: usize = 64;
        self.entries.len() <= MAX_SEARCHED_ENTRIES
            && SECRET_KEYS.iter().any(|key| self.get(key).and_then(Field::bare).is_some())
    }
}
