//! Recognises what a chat window, a web page or a word processor has done to YAML that was copied from it.
//!
//! Such a file looks right and fails in misleading ways, often on a later line. So in a refused file, a mark that is
//! found here replaces the diagnostics, and in an accepted one it adds a warning. A mark that has caused no diagnostic, as
//! in a comment or a script, is left alone.

use crate::base::diagnostic::{Diagnostic, Span};

pub(super) const OPENING_CURLY_QUOTES: [char; 3] = ['“', '‘', '„'];
/// What word processors and web pages put in the place of a list's `-`.
const DASHES_AND_BULLETS: [char; 5] = ['–', '—', '−', '‑', '•'];

/// A trace of pasting on one line.
struct Mark {
    /// The line's number, from 1.
    line: usize,
    /// The byte of the file at which it stands.
    offset: usize,
    kind: MarkKind,
}

/// What pasting has put in the place of YAML's own punctuation. One fix mends all the marks of a kind.
#[derive(Clone, Copy, PartialEq)]
enum MarkKind {
    NoBreakSpace(char),
    Invisible(char),
    CurlyQuote,
    Dash(char),
}

impl Mark {
    /// Makes the error that names it.
    fn error(&self) -> Diagnostic {
        let error = match self.kind {
            MarkKind::NoBreakSpace(space) => {
                let message = "these are no-break spaces, which YAML does not read as spaces";
                Diagnostic::error(message, format!("replace each {} in the file with a plain space", code_point(space)))
            }
            MarkKind::Invisible(character) => {
                let fix = format!("remove each {} from the file", code_point(character));
                Diagnostic::error("there is an invisible character here", fix)
            }
            MarkKind::CurlyQuote => Diagnostic::error(CURLY_QUOTES, CURLY_QUOTES_FIX),
            MarkKind::Dash(dash) => {
                let fix = format!("replace each `{dash}` that starts a line with `-`");
                Diagnostic::error(format!("`{dash}` does not start a list's item"), fix)
            }
        };
        error.at(Span::point(self.offset))
    }
}

/// Makes the warning about a value that starts with one of [`OPENING_CURLY_QUOTES`].
pub(super) fn curly_quotes_are_kept() -> Diagnostic {
    Diagnostic::warning(CURLY_QUOTES, CURLY_QUOTES_FIX)
}

const CURLY_QUOTES: &str = "these are curly quotes, which YAML reads as a part of the text";
const CURLY_QUOTES_FIX: &str = "replace each in the file with a plain `\"` or `'`";

/// Names the mark that has probably caused a syntax error on line `error_line`, if there is one.
pub(super) fn explain_syntax_error(text: &str, error_line: usize) -> Option<Diagnostic> {
    let fence = lines(text).find(|(_, line)| line.starts_with("```") || line.starts_with("~~~"));
    if let Some((start, _)) = fence {
        let fix = "remove the two lines of the code fence, and any text before and after them";
        return Some(Diagnostic::error("this is a Markdown code fence, not YAML", fix).at(Span::point(start)));
    }
    // The parser takes a misread line for the start of a longer text, and stumbles on the next line that has content.
    let before_error = (1..error_line).zip(lines(text)).filter(|(_, (_, line))| has_content(line));
    let suspects = before_error.last().map_or(error_line, |(number, _)| number)..=error_line;
    let cause = marks(text).find(|mark| suspects.contains(&mark.line));
    cause.map(|cause| first_like(text, cause)).or_else(|| leading_prose(text))
}

/// Names the mark that has probably caused one of the errors among `found`, which have their lines.
pub(super) fn explain_errors(text: &str, found: &[Diagnostic]) -> Option<Diagnostic> {
    let has_error = |line| found.iter().any(|diagnostic| diagnostic.is_error() && diagnostic.line == Some(line));
    // A key that a mark has changed is only unknown, and the error is about the mapping above it.
    let has_any = |line| has_error(line - 1) || found.iter().any(|diagnostic| diagnostic.line == Some(line));
    let is_cause = |mark: &Mark| has_error(mark.line) || (mark.kind != MarkKind::CurlyQuote && has_any(mark.line));
    marks(text).find(is_cause).map(|cause| first_like(text, cause))
}

/// Names the mark that has probably caused one of the `warnings` about an accepted file, such as an unknown key.
pub(super) fn explain_warnings(text: &str, warnings: &[Diagnostic]) -> Option<Diagnostic> {
    if warnings.is_empty() {
        return None;
    }
    let has_warning = |line| warnings.iter().any(|warning| warning.line == Some(line));
    let mut cause = marks(text).find(|mark| mark.kind != MarkKind::CurlyQuote && has_warning(mark.line))?.error();
    cause.demote();
    Some(cause)
}

/// Returns the error at the file's first mark of the same kind as `cause`. Its fix is for them all.
fn first_like(text: &str, cause: Mark) -> Diagnostic {
    marks(text).find(|mark| mark.kind == cause.kind).unwrap_or(cause).error()
}

/// Finds text before the YAML, such as a chat window's "Copy code".
fn leading_prose(text: &str) -> Option<Diagnostic> {
    let (start, line) = lines(text).find(|(_, line)| has_content(line))?;
    let is_prose = line.starts_with(char::is_alphabetic) && !line.contains(':');
    let error = Diagnostic::error("this line is not YAML", "remove the text before the file's first key");
    is_prose.then(|| error.at(Span::point(start)))
}

/// Gives each line with the byte at which it starts.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |next_start, line| {
        let start = *next_start;
        *next_start += line.len();
        Some((start, line))
    })
}

fn has_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

fn marks(text: &str) -> impl Iterator<Item = Mark> {
    (1..).zip(lines(text)).filter(|(_, (_, line))| !line.is_ascii()).filter_map(|(number, (start, line))| {
        let (offset, kind) = first_mark(line)?;
        Some(Mark { line: number, offset: start + offset, kind })
    })
}

/// Finds a character that stands where YAML's own punctuation should, and gives its byte in `line` with its kind.
fn first_mark(line: &str) -> Option<(usize, MarkKind)> {
    let (offset, character) = line.char_indices().find(|(_, character)| !character.is_ascii())?;
    let before = line.get(..offset)?.trim_end();
    let starts_line = before.is_empty();
    let starts_value = starts_line || before.ends_with([':', '-', '[', '{', ',']);
    let may_be_in_text = before.contains(['#', '"', '\'', '=']);
    if !starts_value || may_be_in_text {
        return None;
    }
    let kind = if character.is_whitespace() {
        MarkKind::NoBreakSpace(character)
    } else if matches!(character, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}') {
        MarkKind::Invisible(character)
    } else if OPENING_CURLY_QUOTES.contains(&character) {
        MarkKind::CurlyQuote
    } else if starts_line && DASHES_AND_BULLETS.contains(&character) {
        MarkKind::Dash(character)
    } else {
        return None;
    };
    Some((offset, kind))
}

fn code_point(character: char) -> String {
    format!("U+{:04X}", u32::from(character))
}
