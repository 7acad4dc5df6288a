//! `leasehold capacity` and `leasehold fit`: show what the cluster has, and whether a file would be admitted.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::common::{connection::ClientArgs, error::CliError, figures, input, output, table::table};
use crate::client::proto::wire::{self, CapacityReply, FitReply};

/// `--node` names a node that the cluster does not have.
#[derive(Debug, thiserror::Error)]
#[error("there is no node {name}; `leasehold capacity` lists them")]
struct UnknownNode {
    name: String,
}

// The two commands, which stand at the top level.
#[derive(Subcommand)]
pub(super) enum CapacitySubcommand {
    /// Show what each node has, what is sold and what is free
    Capacity(ClientArgs<CapacityArgs>),
    /// Say whether a file would be admitted now, without deploying it; exit 1 if not
    Fit(ClientArgs<FitArgs>),
}

// The arguments of `capacity`.
#[derive(Args)]
pub(super) struct CapacityArgs {
    /// Show only these nodes, beside the totals
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',')]
    nodes: Vec<String>,
}

// The arguments of `fit`.
#[derive(Args)]
pub(super) struct FitArgs {
    /// An SDL or a manifest; `-` reads stdin
    file: PathBuf,
    /// The group to place, if there are several
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
}

impl CapacitySubcommand {
    pub async fn run(self) -> Result<(), CliError> {
        match self {
            Self::Capacity(command) => capacity(command).await,
            Self::Fit(command) => fit(command).await,
        }
    }
}

async fn capacity(ClientArgs { args, output, connection }: ClientArgs<CapacityArgs>) -> Result<(), CliError> {
    let mut reply = connection.connect().await?.inventory().capacity(wire::CapacityRequest {}).await?.into_inner();
    if let Some(name) = args.nodes.iter().find(|name| reply.nodes.iter().all(|node| node.name != **name)) {
        return Err(CliError::command(UnknownNode { name: name.clone() }));
    }
    if !args.nodes.is_empty() {
        reply.nodes.retain(|node| args.nodes.contains(&node.name));
    }
    output::print(output, &reply, capacity_view)
}

async fn fit(ClientArgs { args, output, connection }: ClientArgs<FitArgs>) -> Result<(), CliError> {
    let document = input::read_document(&args.file)?.source().into();
    let request = wire::FitRequest { document, group: args.group.unwrap_or_default(), group_spec: String::new() };
    let reply = connection.connect().await?.inventory().fit(request).await?.into_inner();
    output::print(output, &reply, fit_view)?;
    if reply.fits { Ok(()) } else { Err(CliError::Reported) }
}

fn capacity_view(reply: &CapacityReply) -> String {
    let (counted, left_out): (Vec<_>, Vec<_>) =
        reply.nodes.iter().partition(|node| node.is_counted || node.obstacle.is_empty());
    let nodes = counted.iter().map(|node| (node.name.as_str(), node.resources.as_slice()));
    // The total of one node would repeat its rows. It is kept where it has more, such as storage classes and node ports.
    let only_node = if let [only] = counted.as_slice() { only.resources.as_slice() } else { &[] };
    let totals: Vec<_> = reply.totals.iter().filter(|total| !only_node.contains(total)).cloned().collect();
    let mut lines = vec![
        format!("Commit levels: {}\n", figures::commit_levels(reply.levels)),
        figures::capacity_table("NODE", nodes.chain([("total", totals.as_slice())])),
    ];
    if !reply.room.is_empty() {
        let row = |room: &wire::Room| {
            [room.resource.clone(), figures::amount(&room.unit, room.free), figures::amount(&room.unit, room.leasable)]
        };
        lines.push(format!("\n{}", table(["ROOM TO SELL", "AS REQUESTED", "AS LEASED"], reply.room.iter().map(row))));
    }
    let unsold = counted.iter().filter(|node| !node.obstacle.is_empty());
    lines.extend(unsold.map(|node| format!("Node {} has nothing for sale: it is {}.", node.name, node.obstacle)));
    lines.extend(left_out.iter().map(|node| format!("Node {} does not count: it is {}.", node.name, node.obstacle)));
    lines.extend(reply.notes.iter().map(|note| format!("Note: {note}.")));
    if !reply.reservations.is_empty() {
        let rows = reply.reservations.iter().map(reservation_row);
        lines.push(format!("\n{}", table(["RESERVED FOR", "UNTIL", "GPUS"], rows)));
    }
    lines.join("\n")
}

fn reservation_row(reservation: &wire::Reservation) -> [String; 3] {
    let gpus: Vec<&str> = reservation.cards.iter().map(|choice| choice.gpu.as_str()).collect();
    [reservation.order.clone(), reservation.expires_at.clone(), gpus.join(", ")]
}

fn fit_view(reply: &FitReply) -> String {
    let verdict = if reply.fits { "It fits." } else { "It does not fit:" };
    let mut lines = vec![verdict.to_owned()];
    lines.extend(reply.cards.iter().map(|choice| format!("  service {} gets {}", choice.service, choice.gpu)));
    lines.extend(reply.shortfalls.iter().map(|shortfall| match shortfall.service.as_str() {
        "" => format!("  {}", shortfall.message),
        service => format!("  service {service}: {}", shortfall.message),
    }));
    lines.join("\n")
}
