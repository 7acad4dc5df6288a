//! The errors and warnings that a check collects, with a bound on what they cost.

use std::fmt;

use super::diagnostic::{Diagnostic, ServicePart, Severity, did_you_mean, nearest, quote};

/// How many errors, and how many warnings, are kept. Far fewer are shown, but aliases can repeat one many times.
pub(crate) const MAX_KEPT_NOTES: usize = 10_000;
/// How many pairs of names one check compares to find misspellings.
const MAX_COMPARED_NAMES: usize = 10_000;

/// A list of diagnostics that drops what is past [`MAX_KEPT_NOTES`]. A file can have a fault in every other byte.
#[derive(Default)]
pub(crate) struct Notes {
    kept: Vec<Diagnostic>,
    errors: usize,
    compared_names: usize,
}

impl Notes {
    pub fn push(&mut self, note: Diagnostic) {
        self.add_all([note], |note| note);
    }

    /// Adds each of `notes` that there is room for, after passing it through `finish`.
    pub fn add_all(&mut self, notes: impl IntoIterator<Item = Diagnostic>, finish: impl Fn(Diagnostic) -> Diagnostic) {
        for note in notes {
            if self.count(note.severity()) < MAX_KEPT_NOTES {
                self.errors += usize::from(note.is_error());
                self.kept.push(finish(note));
            }
        }
    }

    fn count(&self, severity: Severity) -> usize {
        if severity == Severity::Error { self.errors } else { self.kept.len() - self.errors }
    }

    pub fn len(&self) -> usize {
        self.kept.len()
    }

    pub fn error_count(&self) -> usize {
        self.errors
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Turns the errors from position `start` on into warnings.
    pub fn demote_from(&mut self, start: usize) {
        let mut later = self.kept.split_off(start.min(self.kept.len()));
        self.errors -= later.iter().filter(|note| note.is_error()).count();
        later.iter_mut().for_each(Diagnostic::demote);
        self.extend(later);
    }

    /// Calls [`nearest`], until [`MAX_COMPARED_NAMES`] have been compared.
    pub fn nearest<'a>(&mut self, word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let affordable = candidates.into_iter().take_while(|_| {
            self.compared_names += 1;
            self.compared_names <= MAX_COMPARED_NAMES
        });
        nearest(word, affordable)
    }

    /// Writes a fix: "did you mean" if [`Self::nearest`] finds a candidate, and `otherwise` if not.
    pub fn suggest<'a>(
        &mut self,
        word: &str,
        candidates: impl IntoIterator<Item = &'a str>,
        otherwise: &str,
    ) -> String {
        self.nearest(word, candidates).map_or_else(|| otherwise.into(), did_you_mean)
    }

    pub fn into_vec(self) -> Vec<Diagnostic> {
        self.kept
    }
}

impl Extend<Diagnostic> for Notes {
    fn extend<T: IntoIterator<Item = Diagnostic>>(&mut self, notes: T) {
        self.add_all(notes, |note| note);
    }
}

/// Collects the diagnostics about one service, and names the service in each.
pub(crate) struct ServiceNotes<'a> {
    /// The service's index in its group.
    pub index: usize,
    pub name: &'a str,
    /// Where the diagnostics go.
    pub diagnostics: &'a mut Notes,
}

impl ServiceNotes<'_> {
    pub fn error(&mut self, part: ServicePart, message: impl fmt::Display, fix: impl Into<String>) {
        self.push(part, Diagnostic::error(self.about(message), fix));
    }

    pub fn warn(&mut self, part: ServicePart, message: impl fmt::Display, fix: impl Into<String>) {
        self.push(part, Diagnostic::warning(self.about(message), fix));
    }

    fn about(&self, message: impl fmt::Display) -> String {
        format!("service {}: {message}", quote(self.name))
    }

    fn push(&mut self, part: ServicePart, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic.about(self.index, part));
    }
}
