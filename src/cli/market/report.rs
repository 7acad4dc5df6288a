//! `leasehold market report`: shows income, fees and closes by day and by owner.

use std::{collections::BTreeSet, io};

use clap::{Args, ValueEnum};

use crate::{
    cli::common::{
        connection::ClientArgs,
        error::CliError,
        figures::money,
        output::{self, Format, or_dash, spreadsheet_text},
        table::Table,
    },
    client::proto::wire::{ReportReply, ReportRequest, ReportRow},
    manifest::money::{Coin, Coins},
};

const CSV_COLUMNS: [&str; 9] =
    ["day", "owner", "denom", "income", "unpaid", "fees", "opened", "closed", "close_reasons"];

// How `market report` prints its data.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(in crate::cli) enum ReportFormat {
    #[default]
    Text,
    Json,
    Csv,
}

// The arguments of `market report`.
#[derive(Args)]
pub(in crate::cli) struct ReportArgs {
    /// What a row stands for
    #[arg(long, value_name = "WHAT", default_value = "day", value_parser = ["day", "owner", "day-and-owner"])]
    by: String,
    /// Only this day: YYYY-MM-DD, today or yesterday
    #[arg(long, value_name = "DAY", conflicts_with_all = ["from", "to"])]
    day: Option<String>,
    /// The first day [default: 29 days before the last]
    #[arg(long, value_name = "DAY")]
    from: Option<String>,
    /// The last day [default: today]
    #[arg(long, value_name = "DAY")]
    to: Option<String>,
    /// Only this owner's leases
    #[arg(long, value_name = "ADDRESS")]
    owner: Option<String>,
}

pub(super) async fn run(
    ClientArgs { args, output, connection }: ClientArgs<ReportArgs, ReportFormat>,
) -> Result<(), CliError> {
    let ReportArgs { by, day, from, to, owner } = args;
    let request = ReportRequest {
        from: from.or(day.clone()).unwrap_or_default(),
        to: to.or(day).unwrap_or_default(),
        by: by.clone(),
        owner: owner.unwrap_or_default(),
    };
    let reply = connection.connect().await?.market().report(request).await?.into_inner();
    match output {
        ReportFormat::Text => output::print(Format::Text, &reply, |reply| view(reply, &by)),
        ReportFormat::Json => output::json(&reply),
        ReportFormat::Csv => output::text(csv(&reply)?),
    }
}

fn closed(row: &ReportRow) -> u32 {
    row.closes.iter().map(|closes| closes.count).sum()
}

fn close_reasons(row: &ReportRow) -> String {
    row.closes.iter().map(|closes| format!("{} {}", closes.reason, closes.count)).collect::<Vec<_>>().join(", ")
}

fn view(reply: &ReportReply, by: &str) -> String {
    let cells = |day: &str, owner: &str, row: &ReportRow| {
        let [income, unpaid, fees] = [&row.income, &row.unpaid, &row.fees].map(|amounts| money(amounts));
        [
            day.into(),
            owner.into(),
            income,
            unpaid,
            fees,
            row.opened.to_string(),
            closed(row).to_string(),
            close_reasons(row),
        ]
    };
    let rows = reply.rows.iter().map(|row| cells(&row.day, &or_dash(&row.owner), row));
    let total = reply.total.iter().map(|total| cells("total", if by == "owner" { "total" } else { "" }, total));
    let mut left_out = match by {
        "day" => vec!["OWNER"],
        "owner" => vec!["DAY"],
        _ => Vec::new(),
    };
    if reply.rows.iter().all(|row| row.unpaid.is_empty()) {
        left_out.push("UNPAID");
    }
    let header = ["DAY", "OWNER", "INCOME", "UNPAID", "FEES", "OPENED", "CLOSED", "CLOSE REASONS"];
    let table = Table::new(header, rows.chain(total)).without(&left_out).optional(&["CLOSE REASONS", "OPENED"]);

    let days = if reply.from == reply.to {
        format!("On {}", reply.from)
    } else {
        format!("From {} to {}", reply.from, reply.to)
    };
    let books = if reply.kept_since.is_empty() {
        "The daemon has not begun its books yet.".into()
    } else {
        format!("The books run from {} to {}.", reply.kept_since, reply.counted_until)
    };
    format!("{table}\n\n{days}, in days of UTC{}.\n{books}", reply.utc_offset)
}

/// The report with a line for each denomination of each row, in exact amounts. A row's counts are on its first line.
fn csv(reply: &ReportReply) -> io::Result<String> {
    let mut lines = vec![CSV_COLUMNS.map(String::from)];
    for row in &reply.rows {
        let [income, unpaid, fees] = [&row.income, &row.unpaid, &row.fees]
            .map(|amounts| amounts.iter().filter_map(|amount| amount.parse::<Coin>().ok()).collect::<Coins>());
        let mut denoms: BTreeSet<&str> =
            [&income, &unpaid, &fees].into_iter().flat_map(|coins| coins.0.keys()).map(String::as_str).collect();
        if denoms.is_empty() {
            denoms.insert("");
        }
        for (index, denom) in denoms.into_iter().enumerate() {
            let counted = if index == 0 { row } else { &ReportRow::default() };
            lines.push([
                spreadsheet_text(&row.day),
                spreadsheet_text(&row.owner),
                spreadsheet_text(denom),
                income.amount_of(denom).to_string(),
                unpaid.amount_of(denom).to_string(),
                fees.amount_of(denom).to_string(),
                counted.opened.to_string(),
                closed(counted).to_string(),
                spreadsheet_text(&close_reasons(counted)),
            ]);
        }
    }
    output::csv(lines)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::proto::wire::Closes;

    #[test]
    fn the_csv_has_exact_amounts_each_count_once_and_no_formula() {
        let row = ReportRow {
            day: "2027-01-01".into(),
            owner: "@SUM(A1)".into(),
            income: vec!["1.000000000000000001uact".into()],
            fees: vec!["2500uakt".into()],
            opened: 2,
            closes: vec![Closes { reason: "=cmd|\"x\"".into(), count: 1 }, Closes { reason: "owner".into(), count: 3 }],
            ..ReportRow::default()
        };
        assert_eq!(
            csv(&ReportReply { rows: vec![row], ..ReportReply::default() }).unwrap(),
            "day,owner,denom,income,unpaid,fees,opened,closed,close_reasons\n\
             2027-01-01,'@SUM(A1),uact,1.000000000000000001,0,0,2,4,\"'=cmd|\"\"x\"\" 1, owner 3\"\n\
             2027-01-01,'@SUM(A1),uakt,0,0,2500,0,0,\n"
        );
    }
}
