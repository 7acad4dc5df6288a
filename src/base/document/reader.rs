//! Takes typed values out of a tree. A fault is noted and reading goes on, so a file shows all its errors at once.
//!
//! Most methods take an optional field, and treat `None` as an absent value that is no fault. That lets them be chained
//! after [`Fields::get`] and [`DocumentReader::require`].

use std::ops::RangeInclusive;

pub(crate) use super::field::{Field, Fields, Role};
use super::{
    pasted,
    scalar::{whole_number, yaml_boolean},
    tree::NodeValue,
};
use crate::base::{
    diagnostic::{Diagnostic, Span, quote},
    notes::Notes,
};

/// The fixes that only a file's format can give. Where one is `None`, the reader gives a general fix.
pub(crate) trait Hints {
    /// Shows how to write `field`, whose value has the wrong type.
    fn for_wrong_type(&self, field: Field<'_>) -> Option<String>;
    /// Shows how to add `key`, which the mapping `owner` lacks or has left empty.
    fn for_missing_key(&self, owner: Field<'_>, key: &str) -> Option<String>;
    /// Says what to do about `field`, whose key is none of the `known` ones of its `mapping`.
    fn for_unknown_key(&self, mapping: Fields<'_>, field: Field<'_>, known: &[&str]) -> Option<String>;
}

/// Reads values out of one file's tree, and collects the errors and warnings about them.
#[derive(Default)]
pub(crate) struct DocumentReader {
    /// The errors and warnings so far.
    pub notes: Notes,
    /// Whether keys match in any case, as they do for Go's JSON decoder.
    pub any_case: bool,
    pub hints: Option<&'static dyn Hints>,
}

impl DocumentReader {
    pub fn error(&mut self, span: Span, message: impl Into<String>, fix: impl Into<String>) {
        self.notes.push(Diagnostic::error(message, fix).at(span));
    }

    pub fn warn(&mut self, span: Span, message: impl Into<String>, fix: impl Into<String>) {
        self.notes.push(Diagnostic::warning(message, fix).at(span));
    }

    /// Runs `read`. If `is_unused`, what it reads affects nothing, so its errors are only warnings.
    pub fn lenient_if<T>(&mut self, is_unused: bool, read: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.notes.len();
        let value = read(self);
        if is_unused {
            self.notes.demote_from(before);
        }
        value
    }

    pub fn has_errors(&self) -> bool {
        self.notes.has_errors()
    }

    /// Notes that `field` is not of the `wanted` type.
    fn mistyped(&mut self, field: Field<'_>, wanted: &str, fix: &str) {
        let found = match field.value() {
            NodeValue::Null => "empty",
            NodeValue::Scalar { quoted: true, .. } => "quoted text",
            NodeValue::Scalar { .. } => "a single value",
            NodeValue::List(_) => "a list",
            NodeValue::Map(_) => "a mapping",
        };
        let fix = self.hints.and_then(|hints| hints.for_wrong_type(field)).unwrap_or_else(|| fix.into());
        self.error(field.key_span(), format!("{} must be {wanted}, but is {found}", field.name()), fix);
    }

    /// Reads a mapping whose keys are the author's own names.
    pub fn map<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> Fields<'n> {
        Fields { has_own_names: true, ..self.mapping(field) }
    }

    fn mapping<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> Fields<'n> {
        let none = Fields { owner: None, entries: &[], any_case: self.any_case, has_own_names: false };
        let Some(field) = field.into() else { return none };
        match field.value() {
            NodeValue::Map(entries) => Fields { owner: Some(field), entries, ..none },
            NodeValue::Null => Fields { owner: Some(field), ..none },
            _ => {
                self.mistyped(
                    field,
                    "a mapping",
                    if field.is_list() { "remove the `-` before its keys" } else { "write `key: value` lines" },
                );
                none
            }
        }
    }

    /// Reads a mapping with `known` keys. Others are ignored, with a warning.
    pub fn fields<'n>(&mut self, field: impl Into<Option<Field<'n>>>, known: &[&str]) -> Fields<'n> {
        let fields = self.mapping(field);
        for UnknownKey { field, span, name } in unknown_keys(fields, known) {
            let fix = self.fix_for_unknown_key(fields, field, known);
            self.warn(span, format!("unknown key {name} is ignored"), fix);
        }
        fields
    }

    /// Reads a mapping with `known` keys. Any other is an error.
    pub fn strict_fields<'n>(&mut self, field: impl Into<Option<Field<'n>>>, known: &[&str]) -> Fields<'n> {
        let fields = self.mapping(field);
        for UnknownKey { field, span, name } in unknown_keys(fields, known) {
            let fix = self.fix_for_unknown_key(fields, field, known);
            self.error(span, format!("unknown key {name} is not allowed here"), fix);
        }
        fields
    }

    fn fix_for_unknown_key(&mut self, mapping: Fields<'_>, unknown: Field<'_>, known: &[&str]) -> String {
        if let Some(hint) = self.hints.and_then(|hints| hints.for_unknown_key(mapping, unknown, known)) {
            return hint;
        }
        match self.notes.nearest(unknown.key, known.iter().copied()) {
            Some(near) if mapping.entry(near).is_some() => format!("remove it; `{near}` is there already"),
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("remove it or check its indentation; the keys here are {}", known.join(", ")),
        }
    }

    /// Returns the value under `key`, and notes an error if it is missing or null.
    pub fn require<'n>(&mut self, fields: Fields<'n>, key: &str) -> Option<Field<'n>> {
        let owner = fields.owner?;
        let written = fields.entry(key);
        if written.is_some_and(|field| !field.is_null()) {
            return written;
        }
        let form = self.hints.and_then(|hints| hints.for_missing_key(owner, key));
        if let Some(field) = written {
            let fix = form.map_or_else(|| "give it a value".into(), |form| format!("write {form}"));
            self.error(field.key_span(), format!("`{key}` is empty"), fix);
        } else {
            let fix = match fields.sibling_with(key) {
                Some(holder) => {
                    format!("move `{key}` to the left, in line with {}; it is indented under that", quote(holder))
                }
                None => format!("add {}, or check its indentation", form.unwrap_or_else(|| format!("`{key}`"))),
            };
            self.error(owner.key_span(), format!("{} is missing `{key}`", owner.name()), fix);
        }
        None
    }

    /// Reads a list's items, null ones included.
    pub fn list<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> Vec<Field<'n>> {
        let Some(field) = field.into() else { return Vec::new() };
        match field.value() {
            NodeValue::List(_) => return field.items().collect(),
            NodeValue::Null => {}
            _ => self.mistyped(field, "a list", "start each item with `- `"),
        }
        Vec::new()
    }

    /// Reads any scalar, as it was spelled.
    pub fn text<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> Option<&'n str> {
        let field = field.into()?;
        match field.value() {
            NodeValue::Scalar { text, quoted } => {
                if !quoted && text.starts_with(pasted::OPENING_CURLY_QUOTES) {
                    self.notes.push(pasted::curly_quotes_are_kept().at(field.span()));
                }
                return Some(text);
            }
            NodeValue::Null => {}
            _ => self.mistyped(field, "text", "put the whole of it in quotes"),
        }
        None
    }

    /// Reads any scalar into a `String`, which is empty if there is none.
    pub fn string<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> String {
        self.text(field).unwrap_or_default().into()
    }

    /// Reads a list of scalars, each with its span. Null items are dropped, with a warning.
    pub fn texts<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> Vec<(&'n str, Span)> {
        let items = self.list(field);
        for item in items.iter().filter(|item| item.is_null()) {
            self.warn(
                item.span(),
                format!("{} is empty or null, and is dropped", item.name()),
                "remove it, or put it in quotes",
            );
        }
        for item in items.iter().filter(|item| item.has_swallowed_next_item()) {
            let message = format!("{} goes on over the next line, whose `-` is read as text", item.name());
            self.warn(item.span(), message, "put each `-` of the list in the same column, after plain spaces");
        }
        items.into_iter().filter_map(|item| Some((self.text(item)?, item.span()))).collect()
    }

    /// Reads an unquoted whole number in `range`.
    pub fn number<'n>(&mut self, field: impl Into<Option<Field<'n>>>, range: RangeInclusive<u32>) -> Option<u32> {
        let field = field.into()?;
        let Some(text) = field.bare() else {
            self.mistyped(field, "a whole number", "write the number alone, without quotes");
            return None;
        };
        let number = whole_number(text).filter(|number| range.contains(number));
        if number.is_none() {
            let message = format!("{} must be a whole number from {} to {}", field.name(), range.start(), range.end());
            let hint = if whole_number(text).is_none() {
                self.hints.and_then(|hints| hints.for_wrong_type(field))
            } else {
                None
            };
            self.error(field.span(), message, hint.unwrap_or_else(|| "write one in that range".into()));
        }
        number
    }

    /// Reads a boolean, which is false when absent.
    pub fn flag<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> bool {
        let Some(field) = field.into() else { return false };
        let Some(text) = self.text(field) else { return false };
        yaml_boolean(text).unwrap_or_else(|| {
            self.error(field.span(), format!("{} must be true or false", field.name()), "write one of the two");
            false
        })
    }
}

/// A key that does not belong in its mapping.
struct UnknownKey<'n> {
    field: Field<'n>,
    span: Span,
    /// The key in quotes, or a stand-in if it may be part of a secret.
    name: String,
}

fn unknown_keys<'n>(fields: Fields<'n>, known: &'n [&str]) -> impl Iterator<Item = UnknownKey<'n>> {
    let is_unknown = move |field: &Field<'_>| !known.iter().any(|key| fields.is_same_key(field.key, key));
    fields.iter().filter(is_unknown).map(move |field| {
        let secret = fields.is_key_secret(field);
        UnknownKey {
            field,
            span: Span { secret, ..field.key_span() },
            name: if secret { "(not shown)".into() } else { quote(field.key) },
        }
    })
}
