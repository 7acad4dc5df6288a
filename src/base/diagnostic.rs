//! Errors and warnings about a tenant's input. None holds an env value or a password.

use std::fmt;

use serde::Serialize;

/// Whether a [`Diagnostic`] refuses the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The input is refused.
    Error,
    /// The input is accepted, but probably does not mean what its author meant.
    Warning,
}

/// A range of bytes in a decoded file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
    /// Whether the text may be a secret, in which case no excerpt shows it.
    pub secret: bool,
}

impl Span {
    /// Makes an empty span at `offset`, which gives a diagnostic a line and a column but no excerpt.
    pub fn point(offset: usize) -> Self {
        Self { start: offset, end: offset, secret: true }
    }

    /// Marks the span as secret.
    pub fn hidden(self) -> Self {
        Self { secret: true, ..self }
    }
}

/// The part of a manifest's service that a diagnostic is about. Numbers index the manifest's lists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServicePart {
    Name,
    Image,
    Count,
    Command(usize),
    Arg(usize),
    Env(usize),
    Expose(usize),
    /// A host, by the index of its expose and then its own.
    Host(usize, usize),
    Cpu,
    Memory,
    Gpu,
    Volume(usize),
    Mount(usize),
    Permissions,
    Tee,
}

/// One line of the file, cut down to the part that is safe to show.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Excerpt {
    pub text: String,
    /// The byte of `text` at which the fault starts; it runs to the end.
    pub fault_start: usize,
}

/// One error or warning: the cause, the fix and, where there is a file, the place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    severity: Severity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) column: Option<usize>,
    message: String,
    fix: String,
    #[serde(skip)]
    pub(crate) span: Option<Span>,
    /// The index of the service in its group, and the part of it, that this is about.
    #[serde(skip)]
    pub(crate) subject: Option<(usize, ServicePart)>,
    #[serde(skip)]
    pub(crate) excerpt: Option<Excerpt>,
}

impl Diagnostic {
    pub(crate) fn error(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            line: None,
            column: None,
            message: message.into(),
            fix: fix.into(),
            span: None,
            subject: None,
            excerpt: None,
        }
    }

    pub(crate) fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message, fix) }
    }

    /// Ties the diagnostic to a range of its file.
    pub(crate) fn at(self, span: Span) -> Self {
        Self { span: Some(span), ..self }
    }

    /// Ties the diagnostic to a part of the service that has this index in its group.
    pub(super) fn about(self, service: usize, part: ServicePart) -> Self {
        Self { subject: Some((service, part)), ..self }
    }

    /// Turns an error into a warning.
    pub(crate) fn demote(&mut self) {
        self.severity = Severity::Warning;
    }

    pub(crate) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Whether this refuses the input.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// The cause.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it.
    pub fn fix(&self) -> &str {
        &self.fix
    }

    /// The line and the column in characters, both from 1.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.line.zip(self.column)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((line, column)) = self.position() {
            write!(f, "{line}:{column}: ")?;
        }
        write!(f, "{}; {}", self.message, self.fix)
    }
}

/// Refused input: at least one error, with the warnings found beside it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal(pub(crate) Vec<Diagnostic>);

impl Refusal {
    /// The errors and warnings.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.0
    }

    /// Refuses with all of `diagnostics` if one is an error. Otherwise returns them, as they are only warnings.
    pub(crate) fn unless_clean(diagnostics: Vec<Diagnostic>) -> Result<Vec<Diagnostic>, Self> {
        if diagnostics.iter().any(Diagnostic::is_error) { Err(Self(diagnostics)) } else { Ok(diagnostics) }
    }
}

impl From<Diagnostic> for Refusal {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors = self.0.iter().filter(|diagnostic| diagnostic.is_error());
        let lines: Vec<String> = errors.map(ToString::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Refusal {}

/// Makes someone else's text fit to print: short, without control characters, and cut after any `=`,
/// since a misplaced env entry can turn up anywhere in a file.
pub(crate) fn printable(text: &str) -> String {
    const MAX_SHOWN_CHARS: usize = 80;
    let mut shown = String::new();
    for (count, character) in text.chars().enumerate() {
        if count == MAX_SHOWN_CHARS || shown.ends_with('=') {
            shown.push('…');
            break;
        }
        if matches!(character, '"' | '\'' | '\\') {
            shown.push(character);
        } else {
            shown.extend(character.escape_debug());
        }
    }
    shown
}

/// Makes text [`printable`], and puts it in backticks.
pub(crate) fn quote(text: &str) -> String {
    format!("`{}`", printable(text))
}

/// A number with its noun, as in `1 node` and `2 nodes`.
pub(crate) fn counted(count: impl fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Finds the candidate that `word` is most likely a misspelling of. Case, `_` and `-` are ignored.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Both the word and the candidates may be a tenant's, so the work is bounded.
    const MAX_WORD_BYTES: usize = 64;
    const MAX_CANDIDATES: usize = 256;
    if word.len() > MAX_WORD_BYTES {
        return None;
    }
    let simplify = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let word = simplify(word);
    let max_distance = (word.len() / 3).min(3);
    candidates
        .into_iter()
        .take(MAX_CANDIDATES)
        .filter(|candidate| candidate.len() <= MAX_WORD_BYTES)
        .map(|candidate| (strsim::osa_distance(&word, &simplify(candidate)), candidate))
        .filter(|(distance, _)| *distance <= max_distance)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Writes a fix: "did you mean" if a candidate is near `word`, and `otherwise` if none is.
pub(crate) fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    nearest(word, candidates).map_or_else(|| otherwise.into(), did_you_mean)
}

pub(super) fn did_you_mean(near: &str) -> String {
    format!("did you mean {}?", quote(near))
}
