//! `leasehold block` and `leasehold unblock`: refuse an owner, an image or a host, and take that back.

use clap::{Args, Subcommand};

use super::common::{
    args::NoArgs, connection::ClientArgs, error::CliError, figures::owner_and_sequences, input, output, table::Table,
};
use crate::{
    base::diagnostic::counted,
    client::proto::wire::{self, BlockReply, BlockedLease, ListBlocksReply},
    record::blocks::BlockKind,
};

/// Why a block has not had its whole effect.
#[derive(Debug, thiserror::Error)]
enum BlockError {
    #[error("nothing is blocked; answer y, or give --yes")]
    Declined,
    #[error("{} could not be suspended; the block is stored, and the table says why", counted(.0, "lease"))]
    NotSuspended(usize),
}

// The two commands, which stand at the top level.
#[derive(Subcommand)]
pub(super) enum BlocksSubcommand {
    /// Refuse an owner's orders and manifests, or the manifests with an image or a host
    #[command(subcommand)]
    Block(BlockSubcommand),
    /// Remove a block
    Unblock(ClientArgs<UnblockArgs>),
}

// The commands under `block`.
#[derive(Subcommand)]
pub(super) enum BlockSubcommand {
    /// Make no bid for this address, and refuse its manifests
    Owner(ClientArgs<BlockArgs>),
    /// Refuse manifests with this image, in any spelling; * stands for any text
    Image(ClientArgs<BlockArgs>),
    /// Refuse manifests with this hostname; *.DOMAIN covers a domain and all under it
    Host(ClientArgs<BlockArgs>),
    /// List the blocks
    List(ClientArgs<NoArgs>),
}

// The arguments of a command that adds a block.
#[derive(Args)]
pub(super) struct BlockArgs {
    /// The address, the image or the hostname
    value: String,
    /// Why; the tenant is told
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Also suspend the leases that it meets
    #[arg(long)]
    suspend: bool,
    /// Do not ask, although it meets leases
    #[arg(short, long)]
    yes: bool,
    /// Only show the leases that it meets
    #[arg(long)]
    dry_run: bool,
}

// The arguments of `unblock`.
#[derive(Args)]
pub(super) struct UnblockArgs {
    /// What the block is of
    #[arg(value_parser = BlockKind::ALL.map(BlockKind::as_str))]
    kind: String,
    /// The address, the image or the hostname
    value: String,
    /// Also resume the leases that it has suspended
    #[arg(long)]
    resume: bool,
}

impl BlocksSubcommand {
    pub async fn run(self) -> Result<(), CliError> {
        match self {
            Self::Block(BlockSubcommand::Owner(command)) => block(BlockKind::Owner, command).await,
            Self::Block(BlockSubcommand::Image(command)) => block(BlockKind::Image, command).await,
            Self::Block(BlockSubcommand::Host(command)) => block(BlockKind::Host, command).await,
            Self::Block(BlockSubcommand::List(ClientArgs { output, connection, .. })) => {
                let list = connection.connect().await?.blocks().list(wire::ListBlocksRequest {}).await?;
                output::print(output, list.get_ref(), list_view)
            }
            Self::Unblock(command) => unblock(command).await,
        }
    }
}

async fn block(
    kind: BlockKind,
    ClientArgs { args, output, connection }: ClientArgs<BlockArgs>,
) -> Result<(), CliError> {
    let BlockArgs { value, reason, suspend, yes, dry_run } = args;
    let request = wire::AddBlockRequest { kind: kind.as_str().into(), value, reason, suspend };
    let mut blocks = connection.connect().await?.blocks();
    let preview = blocks.preview(request.clone()).await?.into_inner();
    let meets = format!("The {} meets {}.", subject(&preview), counted(preview.leases.len(), "lease"));
    if dry_run {
        return output::print(output, &preview, |preview| with_leases(meets, &preview.leases));
    }
    if !yes && !preview.leases.is_empty() {
        output::note(with_leases(meets, &preview.leases));
        if !input::agrees_to(if suspend {
            "Block it, and suspend them?"
        } else {
            "Block it, and let these leases run on?"
        })? {
            return Err(CliError::command(BlockError::Declined));
        }
    }
    let reply = blocks.add(request).await?.into_inner();
    output::print(output, &reply, |reply| added_view(reply, suspend))?;
    match reply.leases.iter().filter(|lease| !lease.problem.is_empty()).count() {
        0 => Ok(()),
        failed => Err(CliError::command(BlockError::NotSuspended(failed))),
    }
}

async fn unblock(ClientArgs { args, output, connection }: ClientArgs<UnblockArgs>) -> Result<(), CliError> {
    let UnblockArgs { kind, value, resume } = args;
    let reply = connection.connect().await?.blocks().remove(wire::RemoveBlockRequest { kind, value, resume }).await?;
    output::print(output, reply.get_ref(), |reply| {
        let outcome = if reply.changed {
            "is no longer blocked"
        } else {
            "has no block of its own; `leasehold block list` shows each as it must be written"
        };
        let has_suspended = reply.leases.iter().any(|lease| lease.state == "Suspended");
        let hint = if has_suspended && reply.changed && !resume {
            " With --resume, the leases that it has suspended start again."
        } else {
            ""
        };
        with_leases(format!("The {} {outcome}.{hint}", subject(reply)), &reply.leases)
    })
}

/// The block's kind and its value, such as `host shop.example.com`.
fn subject(reply: &BlockReply) -> String {
    reply.block.as_ref().map(|block| format!("{} {}", block.kind, block.value)).unwrap_or_default()
}

fn added_view(reply: &BlockReply, suspend: bool) -> String {
    let outcome = if reply.changed { "is blocked" } else { "was blocked already" };
    let runs_on = !suspend && reply.leases.iter().any(|lease| lease.state != "Suspended");
    let hint = if runs_on { " These leases run on; --suspend stops them." } else { "" };
    let headline =
        format!("The {} {outcome}, and meets {}.{hint}", subject(reply), counted(reply.leases.len(), "lease"));
    with_leases(headline, &reply.leases)
}

/// `headline`, over a table of `leases` if there are any.
fn with_leases(headline: String, leases: &[BlockedLease]) -> String {
    if leases.is_empty() {
        return headline;
    }
    let rows = leases.iter().map(|lease| {
        let (owner, sequences) = owner_and_sequences(&lease.lease);
        [sequences, owner.into(), lease.state.clone(), lease.matched.clone(), lease.problem.clone()]
    });
    let mut table = Table::new(["LEASE", "OWNER", "STATE", "MATCH", "PROBLEM"], rows);
    if leases.iter().all(|lease| lease.lease.starts_with(&lease.matched)) {
        table = table.without(&["MATCH"]);
    }
    if leases.iter().all(|lease| lease.problem.is_empty()) {
        table = table.without(&["PROBLEM"]);
    }
    format!("{headline}\n\n{table}")
}

fn list_view(list: &ListBlocksReply) -> String {
    let rows = list
        .blocks
        .iter()
        .cloned()
        .map(|block| [block.kind, block.value, block.created_at, block.caller, block.reason]);
    Table::new(["KIND", "VALUE", "SINCE", "BY", "REASON"], rows)
        .with_whole_addresses()
        .optional(&["BY", "SINCE"])
        .to_string()
}
