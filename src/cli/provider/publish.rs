//! `leasehold provider publish`: shows how the record on chain differs from the settings and the cluster, and updates it.

use clap::Args;
use serde_json::json;

use crate::{
    cli::common::{
        error::CliError,
        output,
        spending::{Proposal, SpendArgs},
    },
    cluster::client::{ConnectError, KubeClient, KubeError, ResourceType},
    observed::node::Node,
    provider::{
        hardware::Hardware,
        record::{self, Change},
    },
    settings::Settings,
};

/// Why the cluster's GPUs and storage are not known.
#[derive(Debug, thiserror::Error)]
enum NodesError {
    #[error(
        "no cluster to read the GPUs and storage from; give --kubeconfig, or --no-cluster to leave them as they are: {0}"
    )]
    NoCluster(#[from] ConnectError),
    #[error("cannot list the nodes; give --kubeconfig, or --no-cluster to leave the GPUs and storage as they are: {0}")]
    Api(#[from] KubeError),
}

// The arguments of `provider publish`.
#[derive(Args)]
pub(in crate::cli) struct PublishArgs {
    /// Do not read the cluster, and leave the record's GPUs and storage as they are
    #[arg(long)]
    no_cluster: bool,
}

pub(super) async fn run(command: SpendArgs<PublishArgs>) -> Result<(), CliError> {
    let (args, spender) = command.open()?;
    let published = spender.chain().record().await.map_err(CliError::command)?;
    let hardware = if args.no_cluster { None } else { hardware(&spender.settings).await.map_err(CliError::command)? };
    let update = record::update(published.as_ref(), &spender.settings, hardware.as_ref()).map_err(CliError::command)?;
    let Some(update) = update else {
        return spender.conclude_unsent(json!({"changes": []}), "The record on chain is up to date.");
    };
    let verb = if update.is_new { "creates" } else { "updates" };
    let lines: Vec<String> = update.changes.iter().flat_map(diff_lines).collect();
    let description = format!("This {verb} the record of {}:\n\n{}\n", spender.chain().provider, lines.join("\n"));
    spender
        .spend(Proposal { message: (&update).into(), description, details: json!({"changes": update.changes}) })
        .await
}

async fn hardware(settings: &Settings) -> Result<Option<Hardware>, NodesError> {
    let client = KubeClient::connect(&settings.daemon).await?;
    let nodes: Vec<Node> =
        client.list_all(&ResourceType::NODE.collection(None), "").await?.iter().map(Node::read).collect();
    let hardware = Hardware::of(&nodes);
    if hardware.is_none() {
        output::note(
            "warning: no node has the label akash.network=true, so the record's GPUs and storage stay as they are",
        );
    }
    if hardware.as_ref().is_some_and(|hardware| hardware.may_be_partial) {
        output::note(
            "warning: a node is cordoned or not ready and may lack its labels, so no GPU or storage class is removed",
        );
    }
    Ok(hardware)
}

/// A change as a line for the value that goes, and one for the value that comes.
fn diff_lines(Change { field, from, to }: &Change) -> impl Iterator<Item = String> {
    let sides = [('-', from), ('+', to)].into_iter();
    sides.filter_map(move |(sign, value)| {
        Some(format!("{sign} {}: {}", field.escape_debug(), value.as_ref()?.escape_debug()))
    })
}
