//! Views of a tree that know each value's key, and whether it may be quoted back.

use super::{
    scalar::whole_number,
    tree::{MapEntry, NodeValue, TreeNode},
};
use crate::base::diagnostic::{Span, quote};

/// Keys under which nothing is ever quoted back.
const SECRET_KEYS: [&str; 5] = ["env", "credentials", "password", "command", "args"];

/// How many entries of a mapping are searched to word one diagnostic. Searching all for each would take quadratic time.
const MAX_SEARCHED_ENTRIES: usize = 64;

/// How a value stands in its parent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role<'n> {
    /// It is under one of the format's own keys, or it is the whole file.
    Keyed,
    /// It is an item of a list.
    Item,
    /// It is under a name of the author's, in the mapping whose key is `section`.
    Named { section: &'n str },
}

/// A value, with the key it stands under. A list's items share the list's key.
#[derive(Clone, Copy)]
pub(crate) struct Field<'n> {
    pub key: &'n str,
    key_span: Span,
    node: &'n TreeNode<'n>,
    pub role: Role<'n>,
    /// Whether it stands under one of the [`SECRET_KEYS`], at any depth.
    secret: bool,
}

impl<'n> Field<'n> {
    pub(super) fn root(node: &'n TreeNode<'n>) -> Self {
        Self { key: "", key_span: node.span.hidden(), node, role: Role::Keyed, secret: false }
    }

    /// Returns where the value is; for a list, a mapping or a null, where its key is.
    pub fn span(self) -> Span {
        match self.node.value {
            NodeValue::Scalar { ref text, .. } => Span { secret: self.secret || has_login(text), ..self.node.span },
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

    pub fn is_mapping(self) -> bool {
        matches!(self.node.value, NodeValue::Map(_))
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.value, NodeValue::List(_))
    }

    /// Returns the text of a scalar, quoted or not.
    pub fn scalar(self) -> Option<&'n str> {
        match &self.node.value {
            NodeValue::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Returns the entries of a mapping. Any other value has none, which is not noted as a fault.
    pub fn entries(self) -> Fields<'n> {
        let entries = if let NodeValue::Map(entries) = &self.node.value { &entries[..] } else { &[] };
        Fields { owner: Some(self), entries, any_case: false, has_own_names: false }
    }

    /// Returns the items of a list. Any other value has none, which is not noted as a fault.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let items = if let NodeValue::List(items) = &self.node.value { &items[..] } else { &[] };
        items.iter().map(move |node| Self { key_span: node.span.hidden(), node, role: Role::Item, ..self })
    }

    /// Returns the text of a scalar that is written without quotes.
    pub fn bare(self) -> Option<&'n str> {
        match &self.node.value {
            NodeValue::Scalar { text, quoted: false } => Some(text),
            _ => None,
        }
    }

    /// Whether it is unquoted text of several lines with a lone dash in it, as when the next item is indented too far.
    pub(super) fn has_swallowed_next_item(self) -> bool {
        let written_bytes = self.node.span.end.saturating_sub(self.node.span.start);
        self.bare()
            .is_some_and(|text| text.len() < written_bytes && text.split(char::is_whitespace).any(|word| word == "-"))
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
    fn child(self, entry: &'n MapEntry<'n>, is_own_name: bool) -> Self {
        let secret = self.secret || SECRET_KEYS.iter().any(|key| key.eq_ignore_ascii_case(&entry.key));
        let key_span = Span { secret: self.secret, ..entry.key_span };
        let role = if is_own_name { Role::Named { section: self.key } } else { Role::Keyed };
        Self { key: &entry.key, key_span, node: &entry.node, role, secret }
    }

    /// Returns what a message calls this field.
    pub(super) fn name(self) -> String {
        let name = if self.key.is_empty() { "the file".into() } else { quote(self.key) };
        if self.role == Role::Item { format!("an item of {name}") } else { name }
    }
}

/// Whether `text` has a password before a host, as in `user:password@registry`. An image's digest is none.
fn has_login(text: &str) -> bool {
    text.split_once('@').is_some_and(|(before, after)| before.contains(':') && !after.starts_with("sha"))
}

/// A mapping's entries. A value that was not a mapping reads as empty, and no key is reported missing from it.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'n> {
    /// The mapping itself, or `None` if it is absent or is no mapping.
    pub(super) owner: Option<Field<'n>>,
    pub(super) entries: &'n [MapEntry<'n>],
    /// Whether keys match in any case.
    pub(super) any_case: bool,
    /// Whether the keys are names of the author's, such as those of services.
    pub(super) has_own_names: bool,
}

impl<'n> Fields<'n> {
    /// Returns every entry, null ones included.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Field<'n>> {
        self.entries.iter().filter_map(move |entry| Some(self.owner?.child(entry, self.has_own_names)))
    }

    /// Whether the value that was read is a mapping or null. If not, its fault has been noted.
    pub fn is_readable(self) -> bool {
        self.owner.is_some()
    }

    /// Returns the value under `key`, null or not. Of repeated keys the last counts.
    pub fn entry(self, key: &str) -> Option<Field<'n>> {
        let entry = self.entries.iter().rfind(|entry| self.is_same_key(&entry.key, key))?;
        Some(self.owner?.child(entry, self.has_own_names))
    }

    /// Returns the value under `key`. Null counts as absent.
    pub fn get(self, key: &str) -> Option<Field<'n>> {
        self.entry(key).filter(|field| !field.is_null())
    }

    /// Returns the key of an entry under which `key` stands, where too deep an indentation has put it.
    pub(super) fn sibling_with(self, key: &str) -> Option<&'n str> {
        let mut last_few = self.iter().rev().take(MAX_SEARCHED_ENTRIES);
        let holder = last_few
            .find(|entry| entry.entries().iter().rev().take(MAX_SEARCHED_ENTRIES).any(|inner| inner.key == key))?;
        (!holder.secret).then_some(holder.key)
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
        self.entries.len() <= MAX_SEARCHED_ENTRIES
            && SECRET_KEYS.iter().any(|key| self.get(key).and_then(Field::bare).is_some())
    }
}
