//! Lays out tables with no borders, within the width of the terminal.

use std::{fmt, io};

use comfy_table::{ContentArrangement, presets::NOTHING};

use super::output::sanitize;

/// The space between two columns, and the least of it in a table that is short of room.
const GAP: u16 = 3;
const NARROW_GAP: u16 = 2;
/// The width under which a column that may be cut is left out.
const MIN_CUT_WIDTH: usize = 16;
const ADDRESS_START: &str = "akash1";
const ADDRESS_CHARS: usize = 44;
/// How many of an address's first and last characters its short form has.
const SHORT_ADDRESS_CHARS: (usize, usize) = (10, 4);

/// Lays out a table, all of whose columns are always shown.
pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    Table::new(header, rows).to_string()
}

/// The number of columns of the terminal that stdout is. A pipe or a file has no limit.
fn terminal_width() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into())
}

/// One column: its heading, and then its cells.
#[derive(Clone)]
struct Column(Vec<String>);

impl Column {
    fn heading(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    fn width(&self) -> usize {
        self.0.iter().flat_map(|cell| cell.lines()).map(|line| line.chars().count()).max().unwrap_or(0)
    }
}

/// A table that gives way in a narrow terminal: it shortens addresses, then leaves columns out, and then wraps cells.
#[derive(Clone)]
pub(crate) struct Table {
    columns: Vec<Column>,
    /// The headings of the columns that may be left out, the first to go first.
    optional: &'static [&'static str],
    /// Whether the last column gets only the room that the others leave.
    cuts_last: bool,
    shortens_addresses: bool,
}

impl Table {
    pub fn new<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let mut columns = header.map(|heading| Column(vec![heading.into()]));
        for row in rows {
            for (column, cell) in columns.iter_mut().zip(row) {
                column.0.push(cell.lines().map(sanitize).collect::<Vec<_>>().join("\n"));
            }
        }
        Self { columns: columns.into(), optional: &[], cuts_last: false, shortens_addresses: true }
    }

    /// Leaves these columns out at any width.
    #[must_use]
    pub fn without(mut self, headings: &[&str]) -> Self {
        self.columns.retain(|column| !headings.contains(&column.heading()));
        self
    }

    /// Lets these columns be left out, in this order, until the table fits.
    #[must_use]
    pub fn optional(self, optional: &'static [&'static str]) -> Self {
        Self { optional, ..self }
    }

    /// Never shortens an address, as the command that it is copied to needs all of it.
    #[must_use]
    pub fn with_whole_addresses(self) -> Self {
        Self { shortens_addresses: false, ..self }
    }

    /// Cuts the last column's cells short, so that each row stays on one line.
    #[must_use]
    pub fn cutting_last(self) -> Self {
        Self { cuts_last: true, ..self }
    }

    /// The table as text, no wider than `width` if there is one.
    pub fn render(mut self, width: Option<usize>) -> String {
        let width = match width {
            Some(width) if self.width(GAP) > width => width,
            _ => return self.lay_out(GAP, None),
        };
        if self.shortens_addresses {
            for cell in self.columns.iter_mut().flat_map(|column| &mut column.0) {
                *cell = shorten_addresses(cell);
            }
        }
        let last = if self.cuts_last { self.columns.pop() } else { None };
        for heading in self.optional {
            if self.width(NARROW_GAP) > width {
                self = self.without(&[heading]);
            }
        }
        let room = width.saturating_sub(self.width(NARROW_GAP) + usize::from(NARROW_GAP));
        if let Some(Column(cells)) = last
            && room >= MIN_CUT_WIDTH
        {
            self.columns.push(Column(cells.iter().map(|cell| cut(cell, room)).collect()));
        }
        let gap = if self.width(GAP) > width { NARROW_GAP } else { GAP };
        self.lay_out(gap, Some(width))
    }

    fn width(&self, gap: u16) -> usize {
        let gaps = self.columns.len().saturating_sub(1) * usize::from(gap);
        self.columns.iter().map(Column::width).sum::<usize>() + gaps
    }

    fn lay_out(self, gap: u16, width: Option<usize>) -> String {
        let count = self.columns.len();
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING);
        if let Some(width) = width {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width.try_into().unwrap_or(u16::MAX));
        }
        let mut columns: Vec<_> = self.columns.into_iter().map(|column| column.0.into_iter()).collect();
        while let Some(row) = columns.iter_mut().map(Iterator::next).collect::<Option<Vec<String>>>()
            && !row.is_empty()
        {
            table.add_row(row);
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, if index + 1 < count { gap } else { 0 }));
        }
        table.trim_fmt()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.clone().render(terminal_width()))
    }
}

/// Shortens each account address in `text` to its ends. Commands take that form too.
fn shorten_addresses(text: &str) -> String {
    let (first, last) = SHORT_ADDRESS_CHARS;
    let shorten = |piece: &str| {
        let word = piece.trim_end_matches(|character: char| !character.is_ascii_alphanumeric());
        match (piece.get(..first), piece.get(ADDRESS_CHARS - last..)) {
            (Some(start), Some(end)) if word.len() == ADDRESS_CHARS && word.starts_with(ADDRESS_START) => {
                format!("{start}…{end}")
            }
            _ => piece.into(),
        }
    };
    text.split_inclusive(|character: char| !character.is_ascii_alphanumeric()).map(shorten).collect()
}

fn cut(text: &str, width: usize) -> String {
    if text.chars().count() <= width { text.into() } else { text.chars().take(width - 1).chain(['…']).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{lease::LeaseId, status::names::LeaseName};

    #[test]
    fn a_table_gives_way_step_by_step_and_never_passes_its_width() {
        let id = LeaseId::example();
        let row = [id.to_string(), "x".repeat(30), "a \u{1b}[2J message ".repeat(6)];
        let table = Table::new(["LEASE", "EXTRA", "MESSAGE"], [row]).optional(&["EXTRA"]);
        assert!(table.clone().render(None).contains(&id.to_string()));
        for table in [table.clone(), table.clone().cutting_last()] {
            for width in 40..250 {
                let text = table.clone().render(Some(width));
                assert!(text.lines().all(|line| line.chars().count() <= width), "at {width}:\n{text}");
                assert!(!text.contains('\u{1b}'));
            }
        }
        let narrow = table.cutting_last().render(Some(60));
        assert!(narrow.lines().count() == 2 && !narrow.contains("EXTRA") && narrow.ends_with('…'), "{narrow}");
        let printed = narrow.lines().nth(1).unwrap().split(' ').next().unwrap();
        assert!(printed.contains('…') && LeaseName::parse(printed).unwrap().fits_id(&id), "{printed}");
    }
}
