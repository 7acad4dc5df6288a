//! Writes to stdout and stderr. `println!` would panic on a closed pipe.

use std::{
    fmt::Display,
    io::{self, Write},
};

use clap::ValueEnum;
use serde::Serialize;

use super::Failure;

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(super) enum ObjectFormat {
    #[default]
    Yaml,
    Json,
}

/// False if the reader has gone, as `head` does once it has what it wanted.
pub(super) fn offer(text: impl Display) -> Result<bool, Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// The command goes on with no reader, so that its exit code still tells how it went.
pub(super) fn text(text: impl Display) -> Result<(), Failure> {
    offer(text).map(drop)
}

pub(super) fn line(line: impl Display) -> Result<(), Failure> {
    text(format_args!("{line}\n"))
}

/// A line on stderr. If that is closed there is nowhere left to say so.
pub(super) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub(super) fn json(value: &impl Serialize) -> Result<(), Failure> {
    line(serde_json::to_string_pretty(value).map_err(io::Error::other)?)
}

/// `value` as JSON, or as `view` shows it.
pub(super) fn either<T: Serialize + ?Sized>(
    format: Format,
    value: &T,
    view: impl FnOnce(&T) -> String,
) -> Result<(), Failure> {
    if format == Format::Json { json(&value) } else { line(view(value)) }
}

pub(super) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// YAML documents, or a `v1` `List`.
pub(super) fn objects(format: ObjectFormat, objects: &[impl Serialize]) -> Result<(), Failure> {
    match format {
        ObjectFormat::Json => json(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        ObjectFormat::Yaml => {
            let documents: Result<Vec<String>, _> = objects.iter().map(serde_saphyr::to_string).collect();
            text(documents.map_err(io::Error::other)?.join("---\n"))
        }
    }
}
