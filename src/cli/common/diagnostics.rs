//! Shows diagnostics: drawn by miette on a terminal, and as `file:line:column:` lines anywhere else.

use std::{
    fmt,
    io::{self, IsTerminal},
};

use miette::{
    GraphicalReportHandler, LabeledSpan, MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents,
};

use super::{error::CliError, output};
use crate::base::diagnostic::{Diagnostic, Refusal};

/// Prints the diagnostics of `file` on stderr.
pub(crate) fn show(file: &str, diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        let diagnostic = FileDiagnostic { file, diagnostic };
        output::note(diagnostic.drawn().unwrap_or_else(|| diagnostic.plain()));
    }
}

/// Prints why `file` is refused, and returns the error that says so.
pub(crate) fn refuse(file: &str, refusal: &Refusal) -> CliError {
    show(file, refusal.diagnostics());
    CliError::Reported
}

/// A diagnostic with its file's name. Its whole source, as far as miette can tell, is its excerpt.
#[derive(Debug)]
struct FileDiagnostic<'a> {
    file: &'a str,
    diagnostic: &'a Diagnostic,
}

impl FileDiagnostic<'_> {
    /// The diagnostic as miette draws it, if stderr is a terminal.
    fn drawn(&self) -> Option<String> {
        if !io::stderr().is_terminal() {
            return None;
        }
        let mut drawn = String::new();
        GraphicalReportHandler::new().with_width(110).render_report(&mut drawn, self).ok()?;
        Some(drawn)
    }

    /// The diagnostic in the form that editors and CI logs know.
    fn plain(&self) -> String {
        let severity = if self.diagnostic.is_error() { "error" } else { "warning" };
        format!("{}: {severity}: {}\n  help: {}", self.place(), self.diagnostic.message(), self.diagnostic.fix())
    }

    /// The file's name, with the line and column if they are known.
    fn place(&self) -> String {
        match self.diagnostic.position() {
            Some((line, column)) => format!("{}:{line}:{column}", self.file),
            None => self.file.into(),
        }
    }
}

impl fmt::Display for FileDiagnostic<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.diagnostic.excerpt.is_none() {
            write!(f, "{}: ", self.place())?;
        }
        f.write_str(self.diagnostic.message())
    }
}

impl std::error::Error for FileDiagnostic<'_> {}

impl miette::Diagnostic for FileDiagnostic<'_> {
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
        Some(Box::new(std::iter::once(LabeledSpan::underline(excerpt.fault_start..excerpt.text.len()))))
    }
}

impl SourceCode for FileDiagnostic<'_> {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let excerpt = self.diagnostic.excerpt.as_ref().ok_or(MietteError::OutOfBounds)?;
        let (line, column) = self.diagnostic.position().ok_or(MietteError::OutOfBounds)?;
        let text = excerpt.text.as_bytes();
        let whole = (0..text.len()).into();
        Ok(Box::new(MietteSpanContents::new_named(self.file.into(), text, whole, line - 1, column - 1, 1)))
    }
}
