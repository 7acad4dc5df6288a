//! What an operator may ask of the list of blocks, and what that does to the list and to leases.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::{
    rules::{self, MetLease},
    target::{Subject, Target},
};
use crate::{
    base::{rejection::Rejection, time::floor_to_second},
    observed::lease::Observed,
    record::{
        audit::Actor,
        blocks::{Block, BlockKind, BlocklistSpec},
        format::FORMAT,
    },
};

/// The most blocks that the list has. With their reasons, they must fit in one Kubernetes object.
const MAX_BLOCKS: usize = 1000;
/// The longest reason. With the block's value it must fit in the reason of a suspension.
const MAX_REASON_CHARS: usize = 200;

/// A change of one block. It travels between replicas as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct BlockCommand {
    pub kind: BlockKind,
    /// The address, the pattern or the host, as the operator wrote it.
    pub value: String,
    pub action: BlockAction,
    pub actor: Actor,
}

/// What a [`BlockCommand`] does.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BlockAction {
    /// Adds the block or replaces its reason, and may `suspend` the leases that it meets.
    Add { reason: String, suspend: bool },
    /// Removes the block, and may `resume` the leases that it meets and that a block has suspended.
    Remove { resume: bool },
}

/// A command that is decided, and not stored yet.
pub(crate) struct BlockChange {
    pub target: Target,
    /// The list as the command leaves it.
    pub list: BlocklistSpec,
    /// The block that is added or removed. One that was not in the list has no reason.
    pub block: Block,
}

/// What a command has done. It travels between replicas as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BlockOutcome {
    pub block: Block,
    /// Whether the list has changed.
    pub changed: bool,
    pub leases: Vec<MetLease>,
}

/// What a command asks of one lease that its block meets.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Consequence {
    Suspend {
        reason: String,
    },
    Resume,
    /// It stays suspended, as another block with this notice meets it.
    StillBlocked(String),
}

impl BlockCommand {
    /// The change that the command makes to the `old` list.
    pub fn decide(&self, old: &BlocklistSpec, now: Timestamp) -> Result<BlockChange, Rejection> {
        let target = Target::parse(self.kind, &self.value)?;
        let mut list = old.clone();
        let mut block = Block {
            kind: self.kind,
            value: target.to_string(),
            reason: String::new(),
            caller: self.actor.clone(),
            created_at: Time(floor_to_second(now)),
        };
        let place = list.blocks.iter().position(|known| known.kind == block.kind && known.value == block.value);
        let existing = place.map(|place| list.blocks.remove(place));
        match (&self.action, existing) {
            (BlockAction::Add { reason, .. }, Some(existing)) if existing.reason == reason.trim() => {
                return Ok(BlockChange { target, list: old.clone(), block: existing });
            }
            (BlockAction::Add { reason, .. }, _) => {
                block.reason = checked_reason(reason)?;
                if list.blocks.len() >= MAX_BLOCKS {
                    return Err(Rejection::Conflict(format!(
                        "the list has its limit of {MAX_BLOCKS} blocks; remove some with `leasehold unblock`"
                    )));
                }
                list.blocks.push(block.clone());
                list.format = FORMAT;
            }
            (BlockAction::Remove { .. }, existing) => block = existing.unwrap_or(block),
        }
        Ok(BlockChange { target, list, block })
    }

    /// What the command asks of a lease that its block meets, once `change` is stored.
    pub fn consequence(&self, change: &BlockChange, observed: &Observed) -> Option<Consequence> {
        match self.action {
            BlockAction::Add { suspend: true, .. } => Some(Consequence::Suspend { reason: change.block.notice() }),
            BlockAction::Remove { resume: true } if rules::is_suspended_by_a_block(observed) => {
                let other = change.list.first_to_meet(&Subject::of_lease(observed)?);
                Some(other.map_or(Consequence::Resume, |other| Consequence::StillBlocked(other.notice())))
            }
            BlockAction::Add { .. } | BlockAction::Remove { .. } => None,
        }
    }
}

fn checked_reason(reason: &str) -> Result<String, Rejection> {
    let reason = reason.trim();
    if reason.is_empty() || reason.chars().count() > MAX_REASON_CHARS || reason.contains(char::is_control) {
        return Err(Rejection::Invalid(format!(
            "a block needs a reason, which its tenant is told: one line of up to {MAX_REASON_CHARS} characters"
        )));
    }
    Ok(reason.into())
}
