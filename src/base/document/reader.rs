//! Typed values out of a tree. A fault is noted and reading goes on, so a file shows all its errors at once.

use super::{Entry, Node, Value, hidden};
use crate::base::diagnostic::{Diagnostic, Span, nearest, quote};

/// Keys under which nothing is ever quoted back.
const SECRET_KEYS: [&str; 5] = ["env", "credentials", "password", "command", "args"];

/// A value, with the key it stands under. A list's items share the list's key.
#[derive(Clone, Copy)]
pub(crate) struct Field<'n> {
    pub key: &'n str,
    key_span: Span,
    node: &'n Node<'n>,
    is_item: bool,
    secret: bool,
}

impl<'n> Field<'n> {
    pub(super) fn root(node: &'n Node<'n>) -> Self {
        Self { key: "", key_span: hidden(node.span), node, is_item: false, secret: false }
    }

    /// Where the value is; for a list, a mapping or a null, where its key is.
    pub fn span(self) -> Span {
        match self.node.value {
            Value::Scalar { .. } => Span { secret: self.secret, ..self.node.span },
            _ => self.key_span,
        }
    }

    pub fn key_span(self) -> Span {
        self.key_span
    }

    pub fn weight(self) -> usize {
        self.node.weight
    }

    pub fn is_null(self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    /// The text of a scalar written without quotes.
    pub fn bare(self) -> Option<&'n str> {
        match &self.node.value {
            Value::Scalar { text, quoted: false } => Some(text),
            _ => None,
        }
    }

    /// An unquoted number as JavaScript would print it back, which is what the TypeScript client computes with.
    pub fn as_javascript_number(self) -> Option<String> {
        let text = self.bare()?;
        whole_number(text).map(f64::from).or_else(|| text.parse().ok()).filter(|n| n.is_finite()).map(|n| n.to_string())
    }

    fn child(self, entry: &'n Entry<'n>) -> Self {
        let secret = self.secret || SECRET_KEYS.iter().any(|key| key.eq_ignore_ascii_case(&entry.key));
        let key_span = Span { secret: self.secret, ..entry.key_span };
        Self { key: &entry.key, key_span, node: &entry.node, is_item: false, secret }
    }

    fn item(self, node: &'n Node<'n>) -> Self {
        Self { key_span: hidden(node.span), node, is_item: true, ..self }
    }

    fn name(self) -> String {
        let name = if self.key.is_empty() { "the file".into() } else { quote(self.key) };
        if self.is_item { format!("an item of {name}") } else { name }
    }
}

/// A mapping's entries. One that was not a mapping reads as empty, and misses nothing.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'n> {
    owner: Option<Field<'n>>,
    entries: &'n [Entry<'n>],
    any_case: bool,
}

impl<'n> Fields<'n> {
    /// Every entry, null ones included.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Field<'n>> {
        self.owner.into_iter().flat_map(move |owner| self.entries.iter().map(move |entry| owner.child(entry)))
    }

    /// The value under `key`, null or not.
    pub fn entry(self, key: &str) -> Option<Field<'n>> {
        let entry = self.entries.iter().rfind(|entry| self.same(&entry.key, key))?;
        Some(self.owner?.child(entry))
    }

    /// The value under `key`. Null counts as absent.
    pub fn get(self, key: &str) -> Option<Field<'n>> {
        self.entry(key).filter(|field| !field.is_null())
    }

    fn same(self, written: &str, key: &str) -> bool {
        if self.any_case { written.eq_ignore_ascii_case(key) } else { written == key }
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    pub notes: Vec<Diagnostic>,
    /// Match keys in any case, as Go's JSON decoder does.
    pub any_case: bool,
}

impl Reader {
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
        self.notes.iter_mut().skip(before).filter(|_| is_unused).for_each(Diagnostic::demote);
        value
    }

    pub fn has_errors(&self) -> bool {
        self.notes.iter().any(Diagnostic::is_error)
    }

    fn mistyped(&mut self, field: Field<'_>, wanted: &str, fix: &str) {
        let found = match field.node.value {
            Value::Null => "empty",
            Value::Scalar { quoted: true, .. } => "quoted text",
            Value::Scalar { .. } => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        };
        self.error(field.key_span, format!("{} must be {wanted}, but is {found}", field.name()), fix);
    }

    /// A mapping whose keys are the author's own names.
    pub fn map<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> Fields<'n> {
        let none = Fields { owner: None, entries: &[], any_case: self.any_case };
        let Some(field) = field.into() else { return none };
        match &field.node.value {
            Value::Map(entries) => Fields { owner: Some(field), entries, ..none },
            Value::Null => Fields { owner: Some(field), ..none },
            _ => {
                self.mistyped(field, "a mapping", "write `key: value` lines under it, without `-`");
                none
            }
        }
    }

    /// A mapping with `known` keys. Others are ignored, with a warning.
    pub fn fields<'n>(&mut self, field: impl Into<Option<Field<'n>>>, known: &[&str]) -> Fields<'n> {
        let fields = self.map(field);
        self.notes.extend(
            unknown_keys(fields, known)
                .map(|(span, key, fix)| Diagnostic::warning(format!("unknown key {key} is ignored"), fix).at(span)),
        );
        fields
    }

    /// A mapping with `known` keys and no others.
    pub fn strict_fields<'n>(&mut self, field: impl Into<Option<Field<'n>>>, known: &[&str]) -> Fields<'n> {
        let fields = self.map(field);
        self.notes.extend(
            unknown_keys(fields, known).map(|(span, key, fix)| {
                Diagnostic::error(format!("unknown key {key} is not allowed here"), fix).at(span)
            }),
        );
        fields
    }

    pub fn require<'n>(&mut self, fields: Fields<'n>, key: &str) -> Option<Field<'n>> {
        let owner = fields.owner?;
        match fields.entry(key) {
            Some(field) if !field.is_null() => return Some(field),
            Some(field) => self.error(field.key_span, format!("`{key}` is empty"), "give it a value"),
            None => self.error(
                owner.key_span,
                format!("{} is missing `{key}`", owner.name()),
                format!("add `{key}`, or check its indentation"),
            ),
        }
        None
    }

    /// A list's items, null ones included.
    pub fn list<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> Vec<Field<'n>> {
        let Some(field) = field.into() else { return Vec::new() };
        match &field.node.value {
            Value::List(items) => return items.iter().map(|item| field.item(item)).collect(),
            Value::Null => {}
            _ if field.key == "env" => self.mistyped(field, "a list", "write each variable as `- NAME=value`"),
            _ => self.mistyped(field, "a list", "start each item with `- `"),
        }
        Vec::new()
    }

    /// Any scalar, as it was spelled.
    pub fn text<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> Option<&'n str> {
        let field = field.into()?;
        match &field.node.value {
            Value::Scalar { text, .. } => return Some(text),
            Value::Null => {}
            _ => self.mistyped(field, "text", "put the whole of it in quotes"),
        }
        None
    }

    /// [`Self::text`], or the empty string.
    pub fn string<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> String {
        self.text(field).unwrap_or_default().into()
    }

    /// A list of scalars, each with its place. Null items vanish.
    pub fn texts<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> Vec<(&'n str, Span)> {
        let items = self.list(field);
        for item in items.iter().filter(|item| item.is_null()) {
            self.warn(
                item.span(),
                format!("{} is empty or null, and is dropped", item.name()),
                "remove it, or put it in quotes",
            );
        }
        items.into_iter().filter_map(|item| Some((self.text(item)?, item.span()))).collect()
    }

    /// An unquoted whole number in `range`.
    pub fn number<'n>(
        &mut self,
        field: impl Into<Option<Field<'n>>>,
        range: std::ops::RangeInclusive<u32>,
    ) -> Option<u32> {
        let field = field.into()?;
        let Some(text) = field.bare() else {
            self.mistyped(field, "a whole number", "write the number alone, without quotes");
            return None;
        };
        let number = whole_number(text).filter(|number| range.contains(number));
        if number.is_none() {
            let message = format!("{} must be a whole number from {} to {}", field.name(), range.start(), range.end());
            self.error(field.span(), message, "write one in that range");
        }
        number
    }

    /// A boolean; false when absent.
    pub fn flag<'n>(&mut self, field: impl Into<Option<Field<'n>>>) -> bool {
        let Some(field) = field.into() else { return false };
        let Some(text) = self.text(field) else { return false };
        yaml_boolean(text).unwrap_or_else(|| {
            self.error(field.span(), format!("{} must be true or false", field.name()), "write one of the two");
            false
        })
    }
}

/// YAML 1.1's booleans, which the Go client takes.
pub(crate) fn yaml_boolean(text: &str) -> Option<bool> {
    let any = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if any(["true", "yes", "on", "y"]) { Some(true) } else { any(["false", "no", "off", "n"]).then_some(false) }
}

/// A whole number in any spelling that YAML has for one, `80.0` and `1e3` included.
pub(crate) fn whole_number(text: &str) -> Option<u32> {
    text.parse().ok().or_else(|| {
        let digits = text.trim_start_matches('+').replace('_', "");
        let radix =
            [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find_map(|(p, r)| Some((digits.strip_prefix(p)?, r)));
        match radix {
            Some((digits, radix)) => u32::from_str_radix(digits, radix).ok(),
            None => digits.parse::<f64>().ok()?.to_string().parse().ok(),
        }
    })
}

/// Each unknown key's place, name and fix.
fn unknown_keys<'n>(fields: Fields<'n>, known: &'n [&str]) -> impl Iterator<Item = (Span, String, String)> {
    // Docker Compose's keys, which people bring along, and what the SDL has in their place.
    const HABITS: [(&str, &str); 9] = [
        ("environment", "env"),
        ("cmd", "command"),
        ("entrypoint", "command"),
        ("ports", "expose"),
        ("volumes", "params"),
        ("depends_on", "dependencies"),
        ("depends-on", "dependencies"),
        ("protocol", "proto"),
        ("replicas", "count"),
    ];
    let beside_bare_secret = move || {
        SECRET_KEYS.iter().any(|key| fields.entries.len() <= 64 && fields.get(key).and_then(Field::bare).is_some())
    };
    fields.iter().filter(move |field| !known.iter().any(|key| fields.same(field.key, key))).map(move |field| {
        let habit = HABITS.iter().find(|(habit, ours)| *habit == field.key && known.contains(ours));
        let fix = match habit.map(|(_, ours)| *ours).or_else(|| nearest(field.key, known.iter().copied())) {
            Some("dependencies") => "did you mean `dependencies`? Neither orders the start: services must retry".into(),
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("remove it or check its indentation; the keys here are {}", known.join(", ")),
        };
        // An unquoted password with a comma in it splits into a value and a stray key.
        let secret = field.key_span.secret || (field.is_null() && beside_bare_secret());
        (Span { secret, ..field.key_span }, if secret { "(not shown)".into() } else { quote(field.key) }, fix)
    })
}
