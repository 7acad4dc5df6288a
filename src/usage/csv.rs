//! Reads a usage history from a CSV file, as `leasehold tune history` writes it or a spreadsheet has saved it again.

use std::collections::{BTreeMap, HashMap};

use ::csv::{ReaderBuilder, StringRecord};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use super::{
    reading::{BlockBuilder, Reading},
    schedule::Schedule,
};
use crate::{
    base::{
        diagnostic::{counted, quote},
        document::text,
    },
    record::usage::UsageBlock,
    resources::amounts::{bounded, nearest, to_float},
};

/// The columns that a file must have, in the order in which they are written.
pub(crate) const COLUMNS: [&str; 6] = ["time", "workload", "cpu_limit", "cpu_used", "memory_limit", "memory_used"];
pub(crate) const MAX_FILE_BYTES: usize = 1 << 30;

/// What spreadsheets put between cells.
const DELIMITERS: [u8; 3] = *b",;\t";
/// How many rows, such as a title, may stand above the header.
const MAX_ROWS_ABOVE_HEADER: usize = 20;
/// The most rows that Excel and LibreOffice keep of a file. They drop the rest, which is the latest use.
const SPREADSHEET_ROWS: u64 = 1 << 20;
/// The interval of a file in which no workload has two rows.
const DEFAULT_INTERVAL_SECONDS: i64 = 300;
/// The longest interval. With fewer rows than that, daily peaks would not show.
const MAX_INTERVAL_SECONDS: i64 = 3600;
/// How many times its limit a workload may seem to use. Rates overshoot a little, and more than this is a wrong unit.
const MAX_OVERSHOOT: f64 = 2.0;
/// The least memory that can be leased.
const MIN_MEMORY_LIMIT_BYTES: f64 = 1_048_576.0;

/// Why a file is refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CsvError {
    #[error("it is larger than the limit of 1 GiB; keep fewer days or fewer workloads")]
    TooLarge,
    #[error("it is not UTF-8 or UTF-16 text; unpack it if it is compressed, or save it as CSV in UTF-8")]
    NotText,
    #[error("its header lacks {}; the columns are {}", .missing.join(", "), COLUMNS.join(","))]
    Header { missing: Vec<&'static str> },
    #[error("its header has {column} twice; keep one")]
    RepeatedColumn { column: &'static str },
    #[error(
        "it has exactly {SPREADSHEET_ROWS} rows, so a spreadsheet has cut it short; use the file as it was exported"
    )]
    CutShort,
    #[error("it has a header and no rows")]
    NoRows,
    #[error(transparent)]
    Syntax(#[from] ::csv::Error),
    #[error("line {line}: {fault}")]
    Row { line: u64, fault: RowFault },
}

/// What is wrong with one row.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RowFault {
    #[error("it has {}, and the header has {expected}; remove the row, or any comma in a number", counted(.found, "cell"))]
    CellCount { found: usize, expected: usize },
    #[error("the time {} is not of the form 2027-01-31T12:00:00Z; format that column as text, or remove the row", quote(.text))]
    Time { text: String },
    #[error("it names no workload")]
    NoWorkload,
    #[error("{column} is {}; write a plain number of {unit}, with no unit and no thousands separator", quote(.text))]
    Number { column: &'static str, unit: &'static str, text: String },
    #[error("a limit is too small; write cpu_limit in cores, from 0.001, and memory_limit in bytes, from 1048576")]
    Limit,
    #[error("{column} is more than twice its limit; write both in the same unit")]
    OverLimit { column: &'static str },
    #[error("workload {} has other figures for the same time on line {other}; give each replica its own name", quote(.name))]
    Contradiction { name: String, other: u64 },
}

/// The numbers of one row. CPU is in millicores, and memory in bytes.
#[derive(Clone, Copy, PartialEq)]
struct Figures {
    cpu_limit: i64,
    memory_limit: i64,
    cpu_used: Option<f64>,
    memory_used: Option<f64>,
}

/// A row of one workload.
struct Row {
    /// In Unix seconds.
    time: i64,
    line: u64,
    figures: Figures,
}

/// The rows that have one name.
#[derive(Default)]
struct Workload {
    rows: Vec<Row>,
    /// The node in the last of them; empty if the file names none.
    node: String,
}

/// Where a file has its columns.
struct Layout {
    delimiter: u8,
    /// The index of the header among the file's rows.
    header_row: usize,
    /// The position of each of [`COLUMNS`].
    positions: [usize; 6],
    /// The position of the column `node`, if there is one.
    node: Option<usize>,
    /// How many cells the header has, up to its last that is not empty.
    width: usize,
}

/// Reads a file. The blocks come the newest first.
pub(crate) fn read(bytes: &[u8]) -> Result<Vec<UsageBlock>, CsvError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(CsvError::TooLarge);
    }
    let text = text::decode_any_size(bytes).ok_or(CsvError::NotText)?;
    let layout = Layout::find(&text)?;
    let mut reader = reader(&text, layout.delimiter);
    let mut record = StringRecord::new();
    for _ in 0..=layout.header_row {
        reader.read_record(&mut record)?;
    }
    let header = record.clone();

    let mut workloads = HashMap::<String, Workload>::new();
    while reader.read_record(&mut record)? {
        // Joining two files repeats the header.
        if filled_width(&record) == 0 || record == header {
            continue;
        }
        let line = record.position().map_or(0, ::csv::Position::line);
        let (name, row) = layout.row(&record, line).map_err(|fault| CsvError::Row { line, fault })?;
        let workload = match workloads.get_mut(name) {
            Some(workload) => workload,
            None => workloads.entry(name.into()).or_default(),
        };
        workload.rows.push(row);
        layout.node.and_then(|position| record.get(position)).unwrap_or_default().trim().clone_into(&mut workload.node);
    }
    if reader.position().record() == SPREADSHEET_ROWS {
        return Err(CsvError::CutShort);
    }
    let mut workloads = BTreeMap::from_iter(workloads);
    for (name, workload) in &mut workloads {
        sort_and_drop_repeats(name, &mut workload.rows)?;
    }
    into_blocks(workloads)
}

fn reader(text: &str, delimiter: u8) -> ::csv::Reader<&[u8]> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// How many cells `record` has, up to its last that is not empty.
fn filled_width(record: &StringRecord) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

impl Layout {
    /// Finds the row that names all the columns.
    fn find(text: &str) -> Result<Self, CsvError> {
        let mut fewest_missing = COLUMNS.to_vec();
        for delimiter in DELIMITERS {
            for (header_row, record) in reader(text, delimiter).records().take(MAX_ROWS_ABOVE_HEADER + 1).enumerate() {
                let record = record?;
                let names: Vec<String> =
                    record.iter().map(|name| name.trim().to_lowercase().replace(' ', "_")).collect();
                let count = |column: &str| names.iter().filter(|name| *name == column).count();
                let missing: Vec<_> = COLUMNS.into_iter().filter(|column| count(column) == 0).collect();
                if missing.is_empty() {
                    if let Some(column) = COLUMNS.into_iter().find(|column| count(column) > 1) {
                        return Err(CsvError::RepeatedColumn { column });
                    }
                    let positions = COLUMNS.map(|column| names.iter().position(|name| name == column).unwrap_or(0));
                    let node = names.iter().position(|name| name == "node");
                    return Ok(Self { delimiter, header_row, positions, node, width: filled_width(&record) });
                }
                if missing.len() < fewest_missing.len() {
                    fewest_missing = missing;
                }
            }
        }
        Err(CsvError::Header { missing: fewest_missing })
    }

    /// Reads a row, and gives it with the name of its workload.
    fn row<'a>(&self, record: &'a StringRecord, line: u64) -> Result<(&'a str, Row), RowFault> {
        if filled_width(record) > self.width || self.positions.iter().any(|position| *position >= record.len()) {
            return Err(RowFault::CellCount { found: record.len(), expected: self.width });
        }
        let [time, name, cpu_limit, cpu_used, memory_limit, memory_used] =
            self.positions.map(|position| record.get(position).unwrap_or_default().trim());
        let time = parse_time(time).ok_or_else(|| RowFault::Time { text: time.into() })?;
        if name.is_empty() {
            return Err(RowFault::NoWorkload);
        }
        let millicores = |column, text| Ok(self.number(column, "cores", text)?.map(|cores| cores * 1000.0));
        let cpu_limit = millicores("cpu_limit", cpu_limit)?.unwrap_or(0.0).round();
        let cpu_used = millicores("cpu_used", cpu_used)?;
        let memory_limit = self.number("memory_limit", "bytes", memory_limit)?.unwrap_or(0.0);
        let memory_used = self.number("memory_used", "bytes", memory_used)?;
        if cpu_limit < 1.0 || memory_limit < MIN_MEMORY_LIMIT_BYTES {
            return Err(RowFault::Limit);
        }
        for (column, used, limit) in [("cpu_used", cpu_used, cpu_limit), ("memory_used", memory_used, memory_limit)] {
            if used > Some(limit * MAX_OVERSHOOT) {
                return Err(RowFault::OverLimit { column });
            }
        }
        let [cpu_limit, memory_limit] = [cpu_limit, memory_limit].map(|limit| bounded(nearest(limit)));
        Ok((name, Row { time, line, figures: Figures { cpu_limit, memory_limit, cpu_used, memory_used } }))
    }

    /// Reads a cell with a number that is not negative. An empty cell has none.
    fn number(&self, column: &'static str, unit: &'static str, text: &str) -> Result<Option<f64>, RowFault> {
        if text.is_empty() {
            return Ok(None);
        }
        // A spreadsheet that writes decimal commas does not put commas between cells.
        let parsed = if self.delimiter == b',' { text.parse() } else { text.replacen(',', ".", 1).parse::<f64>() };
        match parsed {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok(Some(number)),
            _ => Err(RowFault::Number { column, unit, text: text.into() }),
        }
    }
}

/// Parses an ISO 8601 time to Unix seconds. One with no offset is in UTC.
fn parse_time(text: &str) -> Option<i64> {
    let time = text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?));
    time.ok().map(Timestamp::as_second)
}

fn sort_and_drop_repeats(name: &str, rows: &mut Vec<Row>) -> Result<(), CsvError> {
    rows.sort_by_key(|row| row.time);
    for [first, second] in rows.array_windows() {
        if first.time == second.time && first.figures != second.figures {
            let fault = RowFault::Contradiction { name: name.into(), other: first.line };
            return Err(CsvError::Row { line: second.line, fault });
        }
    }
    rows.dedup_by_key(|row| row.time);
    Ok(())
}

/// Puts each row in the interval that is nearest to its time. The interval is the usual time between a workload's rows.
fn into_blocks(workloads: BTreeMap<String, Workload>) -> Result<Vec<UsageBlock>, CsvError> {
    let origin =
        workloads.values().filter_map(|workload| Some(workload.rows.first()?.time)).min().ok_or(CsvError::NoRows)?;
    let pairs = workloads.values().flat_map(|workload| workload.rows.array_windows());
    let mut gaps: Vec<i64> = pairs.map(|[earlier, later]| later.time - earlier.time).collect();
    gaps.sort_unstable();
    let interval = gaps.get(gaps.len() / 2).map_or(DEFAULT_INTERVAL_SECONDS, |gap| MAX_INTERVAL_SECONDS.min(*gap));
    let schedule = Schedule { interval_seconds: interval.try_into().unwrap_or(1) };

    let mut blocks = BTreeMap::new();
    for (name, Workload { rows, node }) in workloads {
        let mut reading = Reading { name, node, ..Reading::default() };
        for Row { time, figures, .. } in rows {
            let Figures { cpu_limit, memory_limit, cpu_used, memory_used } = figures;
            reading = Reading { cpu_limit, memory_limit, cpu_used, memory_used, ..reading };
            let number = nearest(to_float(time - origin) / to_float(interval));
            let block = Schedule::block_of(number);
            let empty = || BlockBuilder::new(origin + schedule.start_of(block), schedule.interval_seconds);
            blocks.entry(block).or_insert_with(empty).add_workload(Schedule::slot_of(number), &reading);
        }
    }
    Ok(blocks.into_values().rev().map(|builder| builder.block()).collect())
}
