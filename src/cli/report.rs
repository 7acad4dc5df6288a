//! Shows diagnostics: drawn by miette on a terminal, and as `file:line:column:` lines anywhere else.

use std::{
    fmt,
    io::{self, IsTerminal},
};

use miette::{
    GraphicalReportHandler, LabeledSpan, MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents,
};

use super::{Failure, output};
use crate::base::diagnostic::{Diagnostic, Refusal};

pub(super) fn show(file: &str, diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        let shown = Shown { file, diagnostic };
        let mut drawn = String::new();
        if io::stderr().is_terminal()
            && GraphicalReportHandler::new().with_width(110).render_report(&mut drawn, &shown).is_ok()
        {
            output::note(drawn);
        } else {
            let severity = if diagnostic.is_error() { "error" } else { "warning" };
            output::note(format_args!(
                "{}: {severity}: {}\n  help: {}",
                shown.place(),
                diagnostic.message(),
                diagnostic.fix()
            ));
        }
    }
}

pub(super) fn refuse(file: &str, refusal: &Refusal) -> Failure {
    show(file, refusal.diagnostics());
    Failure::Reported
}

/// A diagnostic whose whole source, as far as miette can tell, is its excerpt.
#[derive(Debug)]
struct Shown<'a> {
    file: &'a str,
    diagnostic: &'a Diagnostic,
}

impl Shown<'_> {
    fn place(&self) -> String {
        match self.diagnostic.position() {
            Some((line, column)) => format!("{}:{line}:{column}", self.file),
            None => self.file.into(),
        }
    }
}

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.diagnostic.excerpt.is_none() {
            write!(f, "{}: ", self.place())?;
        }
        f.write_str(self.diagnostic.message())
    }
}

impl std::error::Error for Shown<'_> {}

impl miette::Diagnostic for Shown<'_> {
    fn severity(&self) -> Option<miette::Severity> {
        Some(if self.diagnostic.is_error() { miette::Severity::Error } else { miette::Severity::Warning })
    }

    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        Some(Box::new(self.diagnostic.fix()))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let excerpt = self.diagnostic.excerpt.as_ref()?;
        Some(Box::new(std::iter::once(LabeledSpan::underline(excerpt.fault..excerpt.text.len()))))
    }
}

impl SourceCode for Shown<'_> {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let placed = self.diagnostic.excerpt.as_ref().zip(self.diagnostic.position());
        let (excerpt, (line, column)) = placed.ok_or(MietteError::OutOfBounds)?;
        let (text, whole) = (excerpt.text.as_bytes(), (0..excerpt.text.len()).into());
        Ok(Box::new(MietteSpanContents::new_named(self.file.into(), text, whole, line - 1, column - 1, 1)))
    }
}
