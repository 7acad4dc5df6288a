//! `market`.

use clap::{Args, Subcommand};

use super::{
    Failure,
    connection::With,
    output::{self, table},
};
use crate::client::proto::wire::{ExplainReply, ExplainRequest, MarketControl, MarketStatus};

#[derive(Subcommand)]
pub(super) enum MarketSubcommand {
    /// Show open bids, wins, earnings, locked deposits and the balance
    Status(With<Nothing>),
    /// Say why an order got a bid or none, and at what price
    Explain(With<Order>),
    /// Make no new bids; closes and withdrawals go on
    Pause(With<Nothing>),
    /// Bid again
    Resume(With<Nothing>),
    /// Withdraw from every lease now
    Withdraw(With<Nothing>),
}

#[derive(Args)]
pub(super) struct Nothing {}

#[derive(Args)]
pub(super) struct Order {
    /// owner/dseq/gseq/oseq, or a dseq [default: the latest 1,000 orders]
    order: Option<String>,
}

impl MarketSubcommand {
    pub async fn run(self) -> Result<(), Failure> {
        let with = match &self {
            Self::Explain(With { own, output, connection }) => {
                let request = ExplainRequest { order: own.order.clone().unwrap_or_default() };
                return output::either(
                    *output,
                    &connection.market().await?.explain(request).await?.into_inner(),
                    decisions,
                );
            }
            Self::Status(with) | Self::Pause(with) | Self::Resume(with) | Self::Withdraw(with) => with,
        };
        let (mut client, request) = (with.connection.market().await?, MarketControl {});
        let reply = match self {
            Self::Pause(_) => client.pause(request).await,
            Self::Resume(_) => client.resume(request).await,
            Self::Withdraw(_) => client.withdraw(request).await,
            _ => client.status(request).await,
        };
        output::either(with.output, &reply?.into_inner(), status)
    }
}

fn or_dash(text: &str) -> String {
    if text.is_empty() { "-" } else { text }.into()
}

fn decisions(reply: &ExplainReply) -> String {
    let rows = reply
        .decisions
        .iter()
        .map(|it| [&it.order, &it.outcome, &it.price, &it.reason.replace('\n', "; ")].map(|text| or_dash(text)));
    table(["ORDER", "OUTCOME", "PRICE", "WHY"], rows)
}

fn status(status: &MarketStatus) -> String {
    let listed = |amounts: &[String]| or_dash(&amounts.join(", "));
    let facts = [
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
    let more = status
        .closing
        .iter()
        .map(|id| ("Closing", id.clone()))
        .chain(status.problems.iter().map(|words| ("Problem", words.clone())));
    let mut lines: Vec<String> =
        facts.into_iter().chain(more).map(|(name, value)| format!("{:17}{value}", format!("{name}:"))).collect();
    if !status.bids.is_empty() {
        let rows = status.bids.iter().map(|bid| {
            [&*bid.order, &bid.price, &bid.since, if bid.won { "won; no manifest yet" } else { "open" }].map(or_dash)
        });
        lines.push(format!("\n{}", table(["ORDER", "PRICE", "SINCE", "STATE"], rows)));
    }
    lines.join("\n")
}
