//! From a file's bytes to its text, and from a span of the text to a line, a column and an excerpt.

use super::MAX_FILE_BYTES;
use crate::base::diagnostic::{Diagnostic, Excerpt, Refusal, Severity, Span, printable};

/// How many errors, and how many warnings, one file reports.
const MAX_REPORTED: usize = 100;

/// Decodes UTF-8 or UTF-16, drops a byte-order mark and turns every line ending into `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Refusal> {
    if bytes.len() > MAX_FILE_BYTES {
        let fix = "move large content into the image, or fetch it when the container starts";
        return Err(Diagnostic::error("the file is larger than the limit of 1 MiB", fix).into());
    }
    let decoded = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => Ok(text.to_owned()),
            Err(_) => Err(bytes.utf8_chunks().next().map(|chunk| chunk.valid().to_owned()).unwrap_or_default()),
        },
    };
    decoded.map(normalise).map_err(|readable| {
        let readable = normalise(readable);
        let end = Span { start: readable.len(), end: readable.len(), secret: true };
        let error = Diagnostic::error("the file is not UTF-8 or UTF-16 text", "save it as UTF-8").at(end);
        Refusal(place(&readable, vec![error]))
    })
}

/// The text, or as the error the part before the first fault.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let Ok(character) = character else { return Err(text) };
        text.push(character);
    }
    if odd.is_empty() { Ok(text) } else { Err(text) }
}

fn normalise(mut text: String) -> String {
    let marks = text.len() - text.trim_start_matches('\u{feff}').len();
    text.drain(..marks);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

/// Puts `diagnostics` in file order, without repeats, and gives each its line, column and excerpt.
pub(crate) fn place(text: &str, mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let start = |diagnostic: &Diagnostic| diagnostic.span.map_or(usize::MAX, |span| span.start);
    diagnostics.sort_by(|a, b| (start(a), a.message()).cmp(&(start(b), b.message())));
    diagnostics.dedup_by(|a, b| (start(a), a.message()) == (start(b), b.message()));
    keep_first(&mut diagnostics, Severity::Error);
    keep_first(&mut diagnostics, Severity::Warning);

    let (mut counted, mut line, mut line_start) = (0, 1, 0);
    for diagnostic in &mut diagnostics {
        let Some(span) = diagnostic.span else { continue };
        let start = text.floor_char_boundary(span.start);
        for (offset, _) in text.get(counted..start).unwrap_or_default().match_indices('\n') {
            (line, line_start) = (line + 1, counted + offset + 1);
        }
        counted = start;
        let before = text.get(line_start..start).unwrap_or_default();
        diagnostic.line = Some(line);
        diagnostic.column = Some(before.chars().count() + 1);
        diagnostic.excerpt =
            text.get(start..span.end).filter(|_| !span.secret).and_then(|fault| excerpt(before, fault));
    }
    diagnostics
}

fn keep_first(diagnostics: &mut Vec<Diagnostic>, severity: Severity) {
    let mut count = 0;
    diagnostics.retain(|diagnostic| {
        count += usize::from(diagnostic.severity() == severity);
        diagnostic.severity() != severity || count <= MAX_REPORTED
    });
    if count > MAX_REPORTED {
        let noun = if severity == Severity::Error { "errors" } else { "warnings" };
        let message = format!("{} more {noun} are not shown", count - MAX_REPORTED);
        diagnostics.push(Diagnostic::warning(message, "mend those above and check again"));
    }
}

/// Shows the fault and the key before it. The rest of the line could hold a secret.
fn excerpt(before: &str, fault: &str) -> Option<Excerpt> {
    let fault = printable(fault.lines().next().filter(|line| !line.is_empty())?);
    let lead = before.trim_start_matches([' ', '-']).trim_end();
    let is_key = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let harmless = before.len() <= 80 && (lead.is_empty() || lead.strip_suffix(':').is_some_and(is_key));
    let before = if harmless { before } else { "… " };
    Some(Excerpt { text: format!("{before}{fault}"), fault: before.len() })
}
