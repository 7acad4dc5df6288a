//! Reads the files that a command is given. The path `-` stands for stdin.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::{diagnostics, error::CliError, output};
use crate::{
    base::document::{MAX_FILE_BYTES, text},
    sdl::Document,
};

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// What messages call the file at `path`.
pub(crate) fn display_name(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".into() } else { path.display().to_string() }
}

/// Reads a file's bytes. It stops one byte past the size limit, which the parser then reports.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, CliError> {
    read_up_to(path, MAX_FILE_BYTES as u64)
}

/// Reads a file's bytes, and stops one byte past `max_bytes`.
pub(crate) fn read_up_to(path: &Path, max_bytes: u64) -> Result<Vec<u8>, CliError> {
    let limit = max_bytes + 1;
    let mut bytes = Vec::new();
    let result = if is_stdin(path) {
        io::stdin().take(limit).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };
    result.map_err(|source| CliError::Unreadable { path: display_name(path), source })?;
    Ok(bytes)
}

/// Reads a text file, and prints the diagnostics if it is not one.
pub(crate) fn read_text(path: &Path) -> Result<String, CliError> {
    text::decode(&read(path)?).map_err(|refusal| diagnostics::refuse(&display_name(path), &refusal))
}

/// Reads an SDL or a manifest, and prints the diagnostics if it is refused.
pub(crate) fn read_document(path: &Path) -> Result<Document, CliError> {
    Document::parse(&read(path)?).map_err(|refusal| diagnostics::refuse(&display_name(path), &refusal))
}

/// Asks a question on stderr, and reads from stdin whether the answer is yes.
pub(crate) fn agrees_to(question: &str) -> Result<bool, CliError> {
    output::note(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
