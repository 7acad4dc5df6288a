//! `capacity` and `fit`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{
    Failure,
    connection::With,
    files,
    output::{self, table},
};
use crate::{
    client::proto::wire::{self, CapacityReply, Figures, FitReply, Levels},
    record::tuning,
    resources::amounts::{Unit, real, whole},
};

const BAR: i64 = 20;
/// Of the marks that go on past a full bar.
const MAX_OVERFLOW: i64 = 10;

#[derive(Subcommand)]
pub(super) enum CapacitySubcommand {
    /// Show what each node has, what is sold and what is free
    Capacity(With<Nodes>),
    /// Say whether a file would be admitted now, without deploying it; exit 1 if not
    Fit(With<Candidate>),
}

#[derive(Args)]
pub(super) struct Nodes {
    /// Show only these nodes, beside the totals
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',')]
    nodes: Vec<String>,
}

#[derive(Args)]
pub(super) struct Candidate {
    /// An SDL or a manifest; `-` reads stdin
    file: PathBuf,
    /// The group to place, if there are several
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
}

impl CapacitySubcommand {
    pub async fn run(self) -> Result<(), Failure> {
        match self {
            Self::Capacity(With { own: Nodes { nodes }, output, connection }) => {
                let mut reply = connection.inventory().await?.capacity(wire::CapacityRequest {}).await?.into_inner();
                if let Some(unknown) = nodes.iter().find(|name| reply.nodes.iter().all(|node| node.name != **name)) {
                    return Err(Failure::Refused(format!(
                        "there is no node {unknown}; `leasehold capacity` lists them"
                    )));
                }
                reply.nodes.retain(|node| nodes.is_empty() || nodes.contains(&node.name));
                output::either(output, &reply, capacity)
            }
            Self::Fit(With { own: Candidate { file, group }, output, connection }) => {
                let document = files::load(&file)?.source().into();
                let request =
                    wire::FitRequest { document, group: group.unwrap_or_default(), group_spec: String::new() };
                let reply = connection.inventory().await?.fit(request).await?.into_inner();
                output::either(output, &reply, fit)?;
                if reply.fits { Ok(()) } else { Err(Failure::Reported) }
            }
        }
    }
}

pub(super) fn amount(unit: &str, amount: i64) -> String {
    Unit::ALL.into_iter().find(|known| known.as_str() == unit).unwrap_or(Unit::Count).show(amount)
}

pub(super) fn percent(part: i64, all: i64) -> String {
    if all > 0 { format!("{:.0}%", 100.0 * real(part) / real(all)) } else { "-".into() }
}

/// A daemon sends only valid ones.
pub(super) fn levels(sent: Option<Levels>) -> tuning::Levels {
    sent.and_then(|sent| sent.try_into().ok()).unwrap_or_default()
}

/// The brackets are the node's size. What goes past them is more than it has.
fn bar(parts: &[(char, i64)], size: Option<i64>) -> String {
    let Some(size) = size.filter(|size| *size > 0) else { return String::new() };
    let (mut cells, mut sum) = (Vec::new(), 0);
    for (mark, part) in parts {
        sum += part;
        let length = whole(real(sum) / real(size) * real(BAR) + 0.5).clamp(0, BAR + MAX_OVERFLOW);
        cells.resize(cells.len().max(length.try_into().unwrap_or(0)), *mark);
    }
    let width = BAR.try_into().unwrap_or(0);
    let (inside, past): (String, String) = (cells.iter().take(width).collect(), cells.iter().skip(width).collect());
    format!("[{inside:.<width$}]{past} {}", percent(sum, size))
}

fn rows(name: String, resources: &[Figures]) -> impl Iterator<Item = [String; 11]> + '_ {
    let names = std::iter::once(name).chain(std::iter::repeat(String::new()));
    resources.iter().zip(names).map(|(f, name)| {
        let show = |value: Option<i64>| value.map_or("-".into(), |value| amount(&f.unit, value));
        let free =
            if f.free.is_some_and(|free| free < 0) { format!("{} (deficit)", show(f.free)) } else { show(f.free) };
        let [size, others, leased, requested, reserved, used] =
            [f.allocatable, Some(f.others), Some(f.leased), Some(f.requested), Some(f.reserved), f.used].map(show);
        let taken = bar(&[('o', f.others), ('#', f.requested), ('r', f.reserved)], f.allocatable);
        let exposed = bar(&[('o', f.others), ('=', f.leased)], f.allocatable);
        [name, f.resource.clone(), size, others, leased, requested, reserved, free, used, taken, exposed]
    })
}

/// A table of what each `part`, such as a node, has; and its legend.
pub(super) fn figures<'a>(part: &str, parts: impl Iterator<Item = (&'a str, &'a [Figures])>) -> String {
    let header = [
        part,
        "RESOURCE",
        "SIZE",
        "OTHERS",
        "LEASED",
        "REQUESTED",
        "RESERVED",
        "FREE",
        "IN USE",
        "TAKEN",
        "AT TENANTS' LIMITS",
    ];
    let table = table(header, parts.flat_map(|(name, resources)| rows(name.into(), resources)));
    format!("{table}\n\no others   # requested   r reserved   = leased   [ ] the physical size")
}

fn capacity(reply: &CapacityReply) -> String {
    let levels = levels(reply.levels);
    let (counted, left_out): (Vec<_>, Vec<_>) = reply.nodes.iter().partition(|node| node.obstacle.is_empty());
    let nodes = counted.iter().map(|node| (node.name.as_str(), node.resources.as_slice()));
    let mut lines = vec![
        format!("Commit levels: {}\n", levels),
        figures("NODE", nodes.chain([("total", reply.totals.as_slice())])),
    ];
    lines.extend(left_out.iter().map(|node| format!("Node {} does not count: it is {}.", node.name, node.obstacle)));
    lines.extend(reply.notes.iter().map(|note| format!("Note: {note}.")));
    if !reply.reservations.is_empty() {
        let gpus = |gpus: &[wire::Card]| gpus.iter().map(|gpu| gpu.gpu.as_str()).collect::<Vec<_>>().join(", ");
        let rows =
            reply.reservations.iter().map(|kept| [kept.order.clone(), kept.expires_at.clone(), gpus(&kept.cards)]);
        lines.push(format!("\n{}", table(["RESERVED FOR", "UNTIL", "GPUS"], rows)));
    }
    lines.join("\n")
}

fn fit(reply: &FitReply) -> String {
    let gpus = reply.cards.iter().map(|gpu| format!("  service {} gets {}", gpu.service, gpu.gpu));
    let shortfalls = reply.shortfalls.iter().map(|shortfall| match shortfall.service.as_str() {
        "" => format!("  {}", shortfall.message),
        service => format!("  service {service}: {}", shortfall.message),
    });
    let verdict = if reply.fits { "It fits." } else { "It does not fit:" };
    std::iter::once(verdict.into()).chain(gpus).chain(shortfalls).collect::<Vec<_>>().join("\n")
}
