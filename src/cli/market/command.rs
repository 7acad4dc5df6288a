//! The commands under `market`, and those of them that call the daemon.

use clap::{Args, Subcommand};

use super::{
    funds::{self, BurnArgs, SendArgs},
    report::{self, ReportArgs, ReportFormat},
};
use crate::cli::common::{
    args::NoArgs,
    connection::ClientArgs,
    error::CliError,
    output::{self, or_dash},
    spending::SpendArgs,
    table::table,
};
use crate::client::proto::wire::{ExplainReply, ExplainRequest, MarketBid, MarketControl, MarketStatus, OrderDecision};

// The commands under `market`.
#[derive(Subcommand)]
pub(in crate::cli) enum MarketSubcommand {
    /// Show open bids, wins, earnings, locked deposits and the balance
    Status(ClientArgs<NoArgs>),
    /// Show income, fees and closes, by day or by owner
    Report(ClientArgs<ReportArgs, ReportFormat>),
    /// Say why an order got a bid or none, and at what price
    Explain(ClientArgs<ExplainArgs>),
    /// Make no new bids; closes and withdrawals go on
    Pause(ClientArgs<NoArgs>),
    /// Bid again
    Resume(ClientArgs<NoArgs>),
    /// Withdraw from every lease now
    Withdraw(ClientArgs<NoArgs>),
    /// Turn earned ACT into AKT, which pays fees and can be sent
    Burn(SpendArgs<BurnArgs>),
    /// Send AKT to another account
    Send(SpendArgs<SendArgs>),
}

// The arguments of `market explain`.
#[derive(Args)]
pub(in crate::cli) struct ExplainArgs {
    /// owner/dseq/gseq/oseq, or a dseq [default: the latest 1,000 orders]
    order: Option<String>,
}

impl MarketSubcommand {
    pub async fn run(self) -> Result<(), CliError> {
        let request = MarketControl {};
        let (format, reply, confirmation) = match self {
            Self::Report(command) => return report::run(command).await,
            Self::Explain(command) => return explain(command).await,
            Self::Burn(command) => return funds::burn(command).await,
            Self::Send(command) => return funds::send(command).await,
            Self::Status(ClientArgs { output, connection, .. }) => {
                (output, connection.connect().await?.market().status(request).await?, "")
            }
            Self::Pause(ClientArgs { output, connection, .. }) => {
                (output, connection.connect().await?.market().pause(request).await?, "No new bid is made.\n\n")
            }
            Self::Resume(ClientArgs { output, connection, .. }) => {
                (output, connection.connect().await?.market().resume(request).await?, "Bidding goes on.\n\n")
            }
            Self::Withdraw(ClientArgs { output, connection, .. }) => {
                (output, connection.connect().await?.market().withdraw(request).await?, "Withdrawals have begun.\n\n")
            }
        };
        output::print(format, reply.get_ref(), |status| format!("{confirmation}{}", status_view(status)))
    }
}

async fn explain(ClientArgs { args, output, connection }: ClientArgs<ExplainArgs>) -> Result<(), CliError> {
    let request = ExplainRequest { order: args.order.unwrap_or_default() };
    let reply = connection.connect().await?.market().explain(request).await?;
    output::print(output, reply.get_ref(), decisions_view)
}

fn decisions_view(reply: &ExplainReply) -> String {
    table(["ORDER", "OUTCOME", "PRICE", "WHY"], reply.decisions.iter().map(decision_row))
}

fn decision_row(decision: &OrderDecision) -> [String; 4] {
    let reason = decision.reason.replace('\n', "; ");
    [or_dash(&decision.order), or_dash(&decision.outcome), or_dash(&decision.price), or_dash(&reason)]
}

fn status_view(status: &MarketStatus) -> String {
    let listed = |amounts: &[String]| or_dash(&amounts.join(", "));
    let mut facts = vec![
        ("Bidding", format!("{}{}", status.bidding, if status.paused { ", paused" } else { "" })),
        ("Open orders", format!("{} at height {}", status.open_orders, or_dash(&status.height))),
        ("Open bids", status.bids.iter().filter(|bid| !bid.won).count().to_string()),
        ("Wins", status.wins.to_string()),
        ("Leases", format!("{}, paying {} a block", status.leases, listed(&status.income))),
        ("Earned", listed(&status.earned)),
        ("Locked", listed(&status.locked)),
        ("Balance", listed(&status.balance)),
        ("Fees, last hour", status.fees_last_hour.clone()),
        ("Withdrawals", if status.withdrawing { "under way".into() } else { or_dash(&status.withdrawn_at) }),
        ("In flight", or_dash(&status.pending)),
    ];
    facts.extend(status.closing.iter().map(|lease| ("Closing", lease.clone())));
    facts.extend(status.problems.iter().map(|problem| ("Problem", problem.clone())));

    let mut lines = vec![output::facts(facts)];
    if !status.bids.is_empty() {
        lines.push(format!("\n{}", table(["ORDER", "PRICE", "SINCE", "STATE"], status.bids.iter().map(bid_row))));
    }
    lines.join("\n")
}

fn bid_row(bid: &MarketBid) -> [String; 4] {
    let state = if bid.won { "won; no manifest yet" } else { "open" };
    [or_dash(&bid.order), or_dash(&bid.price), or_dash(&bid.since), state.into()]
}
