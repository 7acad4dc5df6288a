//! The `Blocks` service, which lists and changes the owners, images and hosts that the provider refuses.

use tonic::{Request, Response};

use super::{
    access::ApiCaller,
    reply::{Reply, time},
};
use crate::{
    base::{diagnostic::quote, rejection::Rejection},
    blocks::{
        command::{BlockAction, BlockCommand, BlockOutcome},
        rules::MetLease,
    },
    client::proto::wire,
    daemon::{reader::Reader, writer::Writer},
    lease::LeaseNamespace,
    record::blocks::{Block, BlockKind},
    status::summary::LeaseState,
};

/// The operator API's `Blocks` service.
pub(super) struct BlocksService {
    pub reader: Reader,
    pub writer: Writer,
}

impl From<Block> for wire::Block {
    fn from(Block { kind, value, reason, caller, created_at }: Block) -> Self {
        Self { kind: kind.as_str().into(), value, reason, caller: caller.to_string(), created_at: time(&created_at) }
    }
}

fn parse_kind(text: &str) -> Result<BlockKind, Rejection> {
    let found = BlockKind::ALL.into_iter().find(|kind| kind.as_str() == text);
    found.ok_or_else(|| Rejection::Invalid(format!("a block is of an owner, an image or a host, not {}", quote(text))))
}

fn add_command(request: Request<wire::AddBlockRequest>) -> Result<BlockCommand, Rejection> {
    let actor = ApiCaller::of(&request).actor;
    let wire::AddBlockRequest { kind, value, reason, suspend } = request.into_inner();
    Ok(BlockCommand { kind: parse_kind(&kind)?, value, action: BlockAction::Add { reason, suspend }, actor })
}

impl BlocksService {
    fn reply(&self, BlockOutcome { block, changed, leases }: BlockOutcome) -> Response<wire::BlockReply> {
        let describe = |MetLease { lease, matched, problem, .. }| {
            let state = LeaseState::observed(&self.reader.index().lease(&LeaseNamespace::of(&lease)));
            let state = state.map(LeaseState::as_str).unwrap_or_default().into();
            wire::BlockedLease { lease: lease.to_string(), state, matched, problem: problem.unwrap_or_default() }
        };
        let leases = leases.into_iter().map(describe).collect();
        Response::new(wire::BlockReply { block: Some(block.into()), changed, leases })
    }
}

#[tonic::async_trait]
impl wire::blocks_server::Blocks for BlocksService {
    async fn list(&self, _: Request<wire::ListBlocksRequest>) -> Reply<wire::ListBlocksReply> {
        self.reader.wait_until_synced().await?;
        let blocks = self.reader.blocklist()?.spec.blocks.iter().cloned().map(Into::into).collect();
        Ok(Response::new(wire::ListBlocksReply { blocks }))
    }

    async fn preview(&self, request: Request<wire::AddBlockRequest>) -> Reply<wire::BlockReply> {
        Ok(self.reply(self.reader.preview_block(add_command(request)?).await?))
    }

    async fn add(&self, request: Request<wire::AddBlockRequest>) -> Reply<wire::BlockReply> {
        Ok(self.reply(self.writer.change_block(add_command(request)?).await?))
    }

    async fn remove(&self, request: Request<wire::RemoveBlockRequest>) -> Reply<wire::BlockReply> {
        let actor = ApiCaller::of(&request).actor;
        let wire::RemoveBlockRequest { kind, value, resume } = request.into_inner();
        let command = BlockCommand { kind: parse_kind(&kind)?, value, action: BlockAction::Remove { resume }, actor };
        Ok(self.reply(self.writer.change_block(command).await?))
    }
}
