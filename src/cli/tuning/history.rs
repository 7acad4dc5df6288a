//! `leasehold tune history`: prints the usage history as CSV.

use std::{io, time::Duration};

use clap::Args;
use jiff::Timestamp;

use crate::{
    base::time::{parse_duration, whole_seconds},
    cli::common::{
        connection::ClientArgs,
        error::CliError,
        output::{self, Format, spreadsheet_text},
    },
    client::{
        proto::wire::{self, UsageInterval, UsageRow},
        usage::describe_history,
    },
    daemon::usage::archive::{Archive, History, Source},
    settings::{usage::UsageSettings, value},
    usage::{csv::COLUMNS, schedule::Schedule},
};

/// The columns that `--wide` adds.
const WIDE_COLUMNS: [&str; 4] = ["node", "cpu_throttled", "oom_killed", "evicted"];

// The arguments of `tune history`.
#[derive(Args)]
pub(crate) struct HistoryArgs {
    /// Print each node's use, and not each replica's
    #[arg(long)]
    nodes: bool,
    /// Add the columns node, cpu_throttled, oom_killed and evicted
    #[arg(long)]
    wide: bool,
    /// Print only the last part, such as 24h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Read this Prometheus, and not the daemon
    #[arg(long, value_name = "URL", value_parser = value::url)]
    prometheus: Option<String>,
}

/// Gets the history that a Prometheus has, with no daemon.
pub(super) async fn from_prometheus(url: &str) -> Result<History, CliError> {
    let schedule = Schedule::every(UsageSettings::default().interval);
    Archive::default().history(Source::Prometheus(url), schedule, Timestamp::now()).await.map_err(CliError::command)
}

pub(super) async fn run(ClientArgs { args, output, connection }: ClientArgs<HistoryArgs>) -> Result<(), CliError> {
    let request = wire::UsageRequest { nodes: args.nodes, since_seconds: args.since.map_or(0, whole_seconds) };
    let mut printer = Printer { format: output, is_wide: args.wide, has_printed: false };
    if let Some(url) = &args.prometheus {
        for interval in describe_history(from_prometheus(url).await?.into_blocks(), request, Timestamp::now()) {
            if !printer.print(&interval)? {
                break;
            }
        }
    } else {
        let mut intervals = connection.connect().await?.tuner().usage(request).await?.into_inner();
        while let Some(interval) = intervals.message().await?
            && printer.print(&interval)?
        {}
    }
    if !printer.has_printed {
        output::note("There is no usage history for that time. `leasehold doctor` says whether use is measured.");
        if output == Format::Text {
            printer.print(&UsageInterval::default())?;
        }
    }
    Ok(())
}

/// Prints intervals as they come.
struct Printer {
    format: Format,
    is_wide: bool,
    has_printed: bool,
}

impl Printer {
    /// Prints `interval`, and returns false if the reader has gone.
    fn print(&mut self, interval: &UsageInterval) -> Result<bool, CliError> {
        let text = match self.format {
            Format::Json => serde_json::to_string(interval).map_err(io::Error::other)? + "\n",
            Format::Text => self.csv(interval)?,
        };
        self.has_printed = true;
        output::write_while_read(text)
    }

    /// The rows of `interval`, under the header if nothing is printed yet.
    fn csv(&self, interval: &UsageInterval) -> io::Result<String> {
        let width = COLUMNS.len() + if self.is_wide { WIDE_COLUMNS.len() } else { 0 };
        let header = COLUMNS.iter().chain(&WIDE_COLUMNS).take(width);
        let header = if self.has_printed { String::new() } else { output::csv([header])? };
        Ok(header + &output::csv(interval.rows.iter().map(|row| cells(&interval.time, row).into_iter().take(width)))?)
    }
}

fn cells(time: &str, row: &UsageRow) -> [String; 10] {
    fn if_known(figure: Option<impl ToString>) -> String {
        figure.map(|figure| figure.to_string()).unwrap_or_default()
    }
    [
        time.into(),
        spreadsheet_text(&row.workload),
        row.cpu_limit.to_string(),
        if_known(row.cpu_used),
        row.memory_limit.to_string(),
        if_known(row.memory_used),
        spreadsheet_text(&row.node),
        if_known(row.cpu_throttled),
        u8::from(row.oom_killed).to_string(),
        u8::from(row.evicted).to_string(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_and_a_figure_that_was_not_measured_stays_empty() {
        let row = UsageRow { workload: "=1+1,\"x\"".into(), cpu_limit: 0.5, memory_limit: 7, ..UsageRow::default() };
        let interval = UsageInterval { time: "2027-01-01T00:00:00Z".into(), rows: vec![row] };
        let printer = Printer { format: Format::Text, is_wide: false, has_printed: false };
        let expected = format!("{}\n2027-01-01T00:00:00Z,\"'=1+1,\"\"x\"\"\",0.5,,7,\n", COLUMNS.join(","));
        assert_eq!(printer.csv(&interval).unwrap(), expected);
    }
}
