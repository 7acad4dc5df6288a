//! `leasehold top`: shows what is leased, what is in use and what it pays.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use clap::Args;

use crate::{
    cli::common::{
        args::FilterArgs,
        colour,
        connection::{ClientArgs, is_transient},
        error::CliError,
        figures::{self, owner_and_sequences},
        output::{self, Format, or_dash},
        table::Table,
    },
    client::proto::wire::{TopReply, TopRequest, TopRow},
    resources::amounts::Unit,
};

const WATCH_PERIOD: Duration = Duration::from_secs(2);
/// Moves the cursor to the top, and clears the screen.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// The lines of a screen that are no rows: the header, the total, the notes and the cursor's.
const OTHER_LINES: u16 = 8;

// The arguments of `top`.
#[derive(Args)]
pub(crate) struct TopArgs {
    /// What a row stands for
    #[arg(long, value_name = "WHAT", default_value = "lease", value_parser = ["lease", "owner", "node"])]
    by: String,
    /// The column to sort by; cpu and memory are what is in use
    #[arg(long, value_name = "COLUMN", default_value = "cpu")]
    #[arg(value_parser = ["cpu", "memory", "leased-cpu", "leased-memory", "storage", "gpu", "income", "name"])]
    sort: String,
    /// Only the first rows [default: all, or with --watch those that fit the screen]
    #[arg(short = 'n', long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

pub(super) async fn run(ClientArgs { args, output, connection }: ClientArgs<TopArgs>) -> Result<(), CliError> {
    let mut operator = connection.connect().await?.operator();
    let redraws = args.watch && output == Format::Text && io::stdout().is_terminal();
    let request = || {
        let screen = if redraws { terminal_size::terminal_size() } else { None };
        let fitting = screen.map_or(0, |(_, height)| height.0.saturating_sub(OTHER_LINES).max(1).into());
        let limit = args.limit.unwrap_or(fitting);
        TopRequest { by: args.by.clone(), filter: Some(args.filter.request()), sort: args.sort.clone(), limit }
    };
    let mut reply = operator.top(request()).await?.into_inner();
    if !args.watch {
        return output::print(output, &reply, |reply| view(reply, &args.by));
    }
    let mut last_shown = String::new();
    loop {
        let shown = match output {
            Format::Json => format!("{}\n", serde_json::json!(reply)),
            Format::Text if redraws => format!("{CLEAR_SCREEN}{}\n", colour::for_stdout(view(&reply, &args.by))),
            Format::Text => format!("{}\n\n", view(&reply, &args.by)),
        };
        if shown != last_shown && !output::write_while_read(&shown)? {
            return Ok(());
        }
        last_shown = shown;
        tokio::time::sleep(WATCH_PERIOD).await;
        match operator.top(request()).await {
            Ok(latest) => reply = latest.into_inner(),
            Err(error) if is_transient(&error) => {
                reply.notes = vec![format!("this is out of date: {}", error.message())];
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn view(reply: &TopReply, by: &str) -> String {
    let left_out = match by {
        "owner" => ["LEASE", "NODE"],
        "node" => ["LEASE", "OWNER"],
        _ => ["NODE", "LEASES"],
    };
    let rows = reply.rows.iter().map(|row| {
        let (owner, sequences) = owner_and_sequences(&row.name);
        cells(&sequences, owner, if row.name.is_empty() { "(no pod)" } else { &row.name }, row)
    });
    let total =
        reply.total.iter().map(|total| cells("total", if by == "owner" { "total" } else { "" }, "total", total));
    let header = ["LEASE", "OWNER", "NODE", "LEASES", "PODS", "CPU", "MEMORY", "STORAGE", "GPU", "PRICE", "A MONTH"];
    let table = Table::new(header, rows.chain(total)).without(&left_out).optional(&["PODS", "STORAGE", "PRICE"]);

    let measured = if reply.measured_at.is_empty() { String::new() } else { format!(", at {}", reply.measured_at) };
    let mut lines =
        vec![format!("{table}\n"), format!("CPU and MEMORY are used/leased{measured}. PRICE is a block's.")];
    lines.extend(reply.notes.iter().map(|note| format!("Note: {note}.")));
    lines.join("\n")
}

fn cells(lease: &str, owner: &str, node: &str, row: &TopRow) -> [String; 11] {
    let leased = row.leased.clone().unwrap_or_default();
    let used_of = |unit: Unit, used: Option<i64>, leased: i64| {
        format!("{}/{}", or_dash(&used.map(|used| unit.show(used)).unwrap_or_default()), unit.show(leased))
    };
    [
        lease.into(),
        owner.into(),
        node.into(),
        row.leases.to_string(),
        row.pods.to_string(),
        used_of(Unit::Millicores, row.used_millicores, leased.millicores),
        used_of(Unit::Bytes, row.used_memory_bytes, leased.memory_bytes),
        Unit::Bytes.show(leased.storage_bytes),
        figures::gpus(&leased),
        figures::prices(&row.price),
        figures::money(&row.monthly_income),
    ]
}
