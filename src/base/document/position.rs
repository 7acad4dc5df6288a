//! Turns a diagnostic's span into a line, a column and an excerpt that is safe to show.

use crate::base::{
    diagnostic::{Diagnostic, Excerpt, Severity, printable},
    notes::MAX_KEPT_NOTES,
};

/// How many errors, and how many warnings, one file reports.
const MAX_REPORTED: usize = 100;
/// The most of a line that an excerpt shows before the fault.
const MAX_LEAD_BYTES: usize = 80;

/// Puts `diagnostics` in file order, without repeats, and gives each its line, column and excerpt.
pub(crate) fn place(text: &str, mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let is_complete =
        |severity| diagnostics.iter().filter(|found| found.severity() == severity).count() < MAX_KEPT_NOTES;
    let has_all_errors = is_complete(Severity::Error);
    let has_all_warnings = is_complete(Severity::Warning);
    diagnostics.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
    diagnostics.dedup_by(|a, b| sort_key(a) == sort_key(b));
    let hidden_errors = keep_first(&mut diagnostics, Severity::Error);
    let hidden_warnings = keep_first(&mut diagnostics, Severity::Warning);
    diagnostics.extend(not_shown(hidden_errors, has_all_errors, "errors"));
    diagnostics.extend(not_shown(hidden_warnings, has_all_warnings, "warnings"));

    // They are in order, so one pass over the text counts the lines for all of them.
    let mut counted_to = 0;
    let mut line = 1;
    let mut line_start = 0;
    for diagnostic in &mut diagnostics {
        let Some(span) = diagnostic.span else { continue };
        let start = text.floor_char_boundary(span.start);
        for (offset, _) in text.get(counted_to..start).unwrap_or_default().match_indices('\n') {
            line += 1;
            line_start = counted_to + offset + 1;
        }
        counted_to = start;
        let before = text.get(line_start..start).unwrap_or_default();
        diagnostic.line = Some(line);
        diagnostic.column = Some(before.chars().count() + 1);
        diagnostic.excerpt =
            if span.secret { None } else { text.get(start..span.end).and_then(|fault| excerpt(before, fault)) };
    }
    diagnostics
}

/// Orders diagnostics by where they start. Those with no span come last.
fn sort_key(diagnostic: &Diagnostic) -> (usize, &str) {
    (diagnostic.span.map_or(usize::MAX, |span| span.start), diagnostic.message())
}

/// Keeps the first [`MAX_REPORTED`] diagnostics of one severity, and returns how many it has dropped.
fn keep_first(diagnostics: &mut Vec<Diagnostic>, severity: Severity) -> usize {
    let mut indices = (0..).zip(diagnostics.iter()).filter(|(_, diagnostic)| diagnostic.severity() == severity);
    let Some((first_hidden, _)) = indices.nth(MAX_REPORTED) else { return 0 };
    diagnostics.extract_if(first_hidden.., |diagnostic| diagnostic.severity() == severity).count()
}

/// The warning that there are more errors or warnings than are shown. It has their number if all were counted.
fn not_shown(hidden: usize, is_exact: bool, noun: &str) -> Option<Diagnostic> {
    let number = match (hidden, is_exact) {
        (0, true) => return None,
        (_, true) => hidden.to_string(),
        (_, false) => "many".into(),
    };
    Some(Diagnostic::warning(format!("{number} more {noun} are not shown"), "mend those above and check again"))
}

/// Cuts a line down to the fault and the key before it. The rest of the line could hold a secret.
fn excerpt(before: &str, fault: &str) -> Option<Excerpt> {
    let fault = printable(fault.lines().next().filter(|line| !line.is_empty())?);
    let before = if is_safe_to_show(before) { before } else { "… " };
    Some(Excerpt { text: format!("{before}{fault}"), fault_start: before.len() })
}

/// Whether the start of a line is short, and holds no more than indentation, list dashes and one plain key.
fn is_safe_to_show(before: &str) -> bool {
    let lead = before.trim_start_matches([' ', '-']).trim_end();
    let is_key = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    before.len() <= MAX_LEAD_BYTES && (lead.is_empty() || lead.strip_suffix(':').is_some_and(is_key))
}
