//! Holds orders, manifests and running leases to the list of blocks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::target::{Subject, Target};
use crate::{
    base::rejection::Rejection,
    lease::{Address, LeaseId},
    manifest::Group,
    observed::lease::{Leases, Observed},
    record::{
        blocks::{Block, BlockKind, BlocklistSpec},
        tenancy::DesiredState,
    },
    settings::Settings,
};

/// How the notice of a block begins. It tells the leases that a block has suspended, even once the block is gone.
const NOTICE_START: &str = "the provider has blocked the ";

impl Block {
    /// What a tenant is told: in a refusal, and as the reason of a suspension.
    pub fn notice(&self) -> String {
        format!("{NOTICE_START}{} {}: {}", self.kind.as_str(), self.value, self.reason)
    }
}

impl BlocklistSpec {
    /// Refuses an owner that is blocked.
    pub fn check_owner(&self, owner: &Address) -> Result<(), Rejection> {
        refuse(self.blocks.iter().find(|block| block.kind == BlockKind::Owner && block.value == owner.as_str()))
    }

    /// Refuses to run `group` as `lease`, if a block meets its owner, one of its images or one of its hosts.
    pub fn check_group(&self, lease: &LeaseId, group: &Group, settings: &Settings) -> Result<(), Rejection> {
        if self.blocks.is_empty() {
            return Ok(());
        }
        refuse(self.first_to_meet(&Subject::of_group(lease, group, settings)))
    }

    /// Refuses a lease that a block meets as it is.
    pub fn check_lease(&self, observed: &Observed) -> Result<(), Rejection> {
        refuse(Subject::of_lease(observed).and_then(|subject| self.first_to_meet(&subject)))
    }

    /// The oldest block that meets `subject`. One whose value was edited into nonsense meets nothing.
    pub fn first_to_meet(&self, subject: &Subject) -> Option<&Block> {
        let meets = |block: &&Block| {
            Target::parse(block.kind, &block.value).is_ok_and(|target| target.meets(subject).is_some())
        };
        self.blocks.iter().find(meets)
    }
}

fn refuse(block: Option<&Block>) -> Result<(), Rejection> {
    block.map_or(Ok(()), |block| Err(Rejection::Blocked(block.notice())))
}

/// An open lease that a block meets. It travels between replicas as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct MetLease {
    pub lease: LeaseId,
    /// The owner, the image or the host by which the block meets the lease.
    pub matched: String,
    /// Why it could not be suspended or resumed, if that was asked and has failed.
    pub problem: Option<String>,
    /// The generation of its record that has the command's effect, or 0 if it has none.
    pub generation: i64,
}

/// The leases that are not closed and that `target` meets, by id.
pub(crate) fn leases_met(target: &Target, leases: &Leases) -> Vec<MetLease> {
    let meet = |observed: &Arc<Observed>| {
        if observed.readable_record().is_some_and(|record| record.spec.state == DesiredState::Closed) {
            return None;
        }
        let matched = target.meets(&Subject::of_lease(observed)?)?.into();
        Some(MetLease { lease: observed.id()?, matched, problem: None, generation: 0 })
    };
    let mut met: Vec<MetLease> = leases.iter().filter_map(|(_, observed)| meet(observed)).collect();
    met.sort_by(|one, other| one.lease.cmp(&other.lease));
    met
}

/// Whether the lease is suspended, and by a block. Of several that meet it, only the first is in its reason.
pub(crate) fn is_suspended_by_a_block(observed: &Observed) -> bool {
    let record = observed.readable_record();
    record.is_some_and(|record| {
        record.spec.state == DesiredState::Suspended && record.spec.reason.starts_with(NOTICE_START)
    })
}
