//! Writes to stdout and stderr. `println!` would panic on a closed pipe.

use std::{
    fmt::Display,
    io::{self, Write},
};

use clap::ValueEnum;
use serde::Serialize;

use super::{colour, error::CliError};

// How a command prints its data.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

// How a command prints Kubernetes objects.
#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum ObjectFormat {
    #[default]
    Yaml,
    Json,
}

/// Prints `text`, and returns false if the reader has gone, as `head` does once it has what it wanted.
pub(crate) fn write_while_read(text: impl Display) -> Result<bool, CliError> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Prints `text`. With no reader the command goes on, so that its exit code still tells how it went.
pub(crate) fn text(text: impl Display) -> Result<(), CliError> {
    write_while_read(text).map(drop)
}

/// Prints `line` and a newline.
pub(crate) fn line(line: impl Display) -> Result<(), CliError> {
    text(format_args!("{line}\n"))
}

/// Prints a line on stderr. If that is closed there is nowhere left to say so.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints `value` as indented JSON.
pub(crate) fn json(value: &impl Serialize) -> Result<(), CliError> {
    line(serde_json::to_string_pretty(value).map_err(io::Error::other)?)
}

/// Prints `value` in `format`: as JSON, or as the text that `view` makes of it.
pub(crate) fn print<T: Serialize + ?Sized>(
    format: Format,
    value: &T,
    view: impl FnOnce(&T) -> String,
) -> Result<(), CliError> {
    if format == Format::Json { json(&value) } else { line(colour::for_stdout(view(value))) }
}

/// Replaces control characters, since a tenant's text must not be able to drive the operator's terminal.
pub(crate) fn sanitize(text: &str) -> String {
    let printable = |character: char| if character.is_control() && character != '\t' { '\u{fffd}' } else { character };
    text.chars().map(printable).collect()
}

/// Keeps a spreadsheet from running `text` as a formula.
pub(crate) fn spreadsheet_text(text: &str) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text.into() }
}

/// Writes rows as CSV.
pub(crate) fn csv<Row: IntoIterator<Item: AsRef<[u8]>>>(rows: impl IntoIterator<Item = Row>) -> io::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row)?;
    }
    String::from_utf8(writer.into_inner().map_err(csv::IntoInnerError::into_error)?).map_err(io::Error::other)
}

/// Gives `text`, or a dash for a cell that would be empty.
pub(crate) fn or_dash(text: &str) -> String {
    if text.is_empty() { "-" } else { text }.into()
}

/// Prints Kubernetes objects as YAML documents, or as a `v1` `List` in JSON.
pub(crate) fn objects(format: ObjectFormat, objects: &[impl Serialize]) -> Result<(), CliError> {
    match format {
        ObjectFormat::Json => json(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        ObjectFormat::Yaml => {
            let documents: Result<Vec<String>, _> = objects.iter().map(serde_saphyr::to_string).collect();
            text(documents.map_err(io::Error::other)?.join("---\n"))
        }
    }
}

/// Lays out facts, each as its name and its value, with the values in one column.
pub(crate) fn facts(facts: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let lines: Vec<String> =
        facts.into_iter().map(|(name, value)| format!("{:17}{value}", format!("{name}:"))).collect();
    lines.join("\n")
}

/// Quotes `text` for a shell, unless it needs no quotes.
pub(crate) fn shell_quoted(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
