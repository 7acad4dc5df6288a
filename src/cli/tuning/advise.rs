//! `leasehold tune advise`: asks the daemon for advice, or works it out from a file or a Prometheus.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use clap::{ArgGroup, Args};
use jiff::Timestamp;

use super::{advice_views, history, report};
use crate::{
    cli::common::{connection::ClientArgs, error::CliError, input, output},
    client::{proto::wire, usage::describe_advice},
    record::{autopilot::Risks, tuning::Levels},
    resources::amounts::{Amounts, Resource, quantity, round_down, to_float},
    settings::{
        commit::{CommitLevel, CommitLevels, Risk},
        usage::UsageSettings,
        value,
    },
    usage::{
        advice::{Advice, NodeSize, Question},
        csv::{self, CsvError},
        evidence::Evidence,
        income::MonthlyPrice,
        resource::Measured,
    },
};

const MAX_NODES: u16 = 10_000;
/// The least memory that a node is taken to have. A smaller size has lost its unit.
const MIN_NODE_MEMORY_BYTES: i64 = 64 << 20;

/// Why `tune advise` has failed.
#[derive(Debug, thiserror::Error)]
enum AdviseError {
    #[error("{path}: {source}")]
    History { path: String, source: CsvError },
    #[error("cannot write {}: {source}", .path.display())]
    Report { path: PathBuf, source: io::Error },
}

/// A node's size that cannot be read.
#[derive(Debug, thiserror::Error)]
enum SizeError {
    #[error("write a number of cores, such as 32 or 1500m")]
    Cpu,
    #[error("write a size of at least 64Mi with its unit, such as 128Gi")]
    Memory,
}

// The risks that the operator accepts.
#[derive(Args)]
pub(super) struct RiskArgs {
    /// How much of the time a sold-out node may want more CPU than it has [default: 1%]
    #[arg(long, value_name = "PERCENT", value_parser = Risk::parse)]
    pub cpu_risk: Option<Risk>,
    /// The same for memory [default: 0.01%]
    #[arg(long, value_name = "PERCENT", value_parser = Risk::parse)]
    pub memory_risk: Option<Risk>,
}

// The arguments of `tune advise`.
#[derive(Args)]
pub(crate) struct AdviseArgs {
    #[command(flatten)]
    risks: RiskArgs,
    /// What a core brings in a month [default: by the daemon's price scales, or 1.60 USD]
    #[arg(long, value_name = "AMOUNT", value_parser = MonthlyPrice::parse)]
    cpu_price: Option<MonthlyPrice>,
    /// What a GiB of memory brings in a month [default: by the daemon's price scales, or 0.80 USD]
    #[arg(long, value_name = "AMOUNT", value_parser = MonthlyPrice::parse)]
    memory_price: Option<MonthlyPrice>,
    /// Also write the advice as one HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    offline: OfflineArgs,
}

// What a daemon would know, for advice without one.
#[derive(Args)]
#[command(next_help_heading = "Without a daemon")]
#[command(group = ArgGroup::new("source").requires_all(["node_cpu", "node_memory"]))]
struct OfflineArgs {
    /// A CSV file as `tune history` prints it; `-` reads stdin
    #[arg(long, value_name = "FILE", group = "source")]
    history: Option<PathBuf>,
    /// A Prometheus that scrapes the cluster's kubelets
    #[arg(long, value_name = "URL", value_parser = value::url, group = "source")]
    prometheus: Option<String>,
    /// The cores that a node has for leases. With nodes of several sizes, ask for each and take the lowest levels
    #[arg(long, value_name = "N", value_parser = parse_cores, requires = "source")]
    node_cpu: Option<i64>,
    /// The memory that it has for leases, such as 128Gi
    #[arg(long, value_name = "SIZE", value_parser = parse_memory, requires = "source")]
    node_memory: Option<i64>,
    /// How many nodes there are, for the room and the income [default: as many as the history's workloads fill]
    #[arg(long, value_name = "COUNT", requires = "source")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_NODES)))]
    node_count: Option<u16>,
    /// The CPU level in effect [default: 1]
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse, requires = "source")]
    cpu_level: Option<CommitLevel>,
    /// The memory level in effect [default: 1]
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse, requires = "source")]
    memory_level: Option<CommitLevel>,
}

fn parse_cores(text: &str) -> Result<i64, SizeError> {
    quantity(text, 1000).filter(|millicores| *millicores > 0).ok_or(SizeError::Cpu)
}

fn parse_memory(text: &str) -> Result<i64, SizeError> {
    quantity(text.trim_end_matches('B'), 1).filter(|bytes| *bytes >= MIN_NODE_MEMORY_BYTES).ok_or(SizeError::Memory)
}

pub(super) async fn run(ClientArgs { args, output, connection }: ClientArgs<AdviseArgs>) -> Result<(), CliError> {
    let advice = if let Some(path) = &args.offline.history {
        args.advise_from(read_file(path)?, None, Vec::new())
    } else if let Some(url) = &args.offline.prometheus {
        let history = history::from_prometheus(url).await?;
        let notes = Vec::from_iter(history.note());
        args.advise_from(Evidence::gather(history.into_blocks().rev()), Some(Timestamp::now()), notes)
    } else {
        connection.connect().await?.tuner().advise(args.request()).await?.into_inner()
    };
    output::print(output, &advice, advice_views::advice)?;
    if let Some(path) = args.report {
        let written = fs::write(&path, report::page(&advice));
        written.map_err(|source| CliError::command(AdviseError::Report { path: path.clone(), source }))?;
        output::note(format_args!("Wrote {}.", path.display()));
    }
    Ok(())
}

fn read_file(path: &Path) -> Result<Evidence, CliError> {
    let blocks = csv::read(&input::read_up_to(path, csv::MAX_FILE_BYTES as u64)?);
    let refusal = |source| CliError::command(AdviseError::History { path: input::display_name(path), source });
    Ok(Evidence::gather(blocks.map_err(refusal)?.into_iter()))
}

impl AdviseArgs {
    fn request(&self) -> wire::AdviceRequest {
        wire::AdviceRequest {
            cpu_risk: self.risks.cpu_risk.map(f64::from),
            memory_risk: self.risks.memory_risk.map(f64::from),
            cpu_price: self.cpu_price.map(|price| price.amount),
            memory_price: self.memory_price.map(|price| price.amount),
        }
    }

    /// The advice that a daemon would give on `evidence`, for the nodes that the arguments describe.
    fn advise_from(&self, evidence: Evidence, now: Option<Timestamp>, notes: Vec<String>) -> wire::Advice {
        let offline = &self.offline;
        let given = Levels { cpu: offline.cpu_level, memory: offline.memory_level, ..Levels::default() };
        let levels = given.over(CommitLevels::default());
        let size = Amounts::default()
            .with(Resource::Cpu, offline.node_cpu.unwrap_or_default())
            .with(Resource::Memory, offline.node_memory.unwrap_or_default());
        let count = offline.node_count.unwrap_or_else(|| nodes_filled(&evidence, size, &levels));
        let question = Question {
            nodes: vec![NodeSize { name: None, capacity: size, for_sale: size }; count.into()],
            risks: Risks {
                cpu: self.risks.cpu_risk.unwrap_or(Risk::DEFAULT_FOR_CPU),
                memory: self.risks.memory_risk.unwrap_or(Risk::DEFAULT_FOR_MEMORY),
            },
            levels,
            min_history: UsageSettings::default().min_history,
            now,
        };
        let price_of = |resource: Measured| {
            resource.pick(self.cpu_price, self.memory_price).unwrap_or(MonthlyPrice::usual(resource))
        };
        describe_advice(&Advice::from_evidence(evidence, &question), price_of, notes)
    }
}

/// How many nodes of `size` it takes to hold the most that was ever leased, at these `levels`.
fn nodes_filled(evidence: &Evidence, size: Amounts, levels: &CommitLevels) -> u16 {
    let mut nodes = 1.0_f64;
    for resource in Measured::ALL {
        let per_node = to_float(size.get(resource.resource())) * f64::from(resource.level(levels));
        for moment in &resource.pick(&evidence.cpu, &evidence.memory).moments {
            nodes = nodes.max((moment.leased / per_node).ceil());
        }
    }
    round_down(nodes).try_into().unwrap_or(MAX_NODES).min(MAX_NODES)
}
