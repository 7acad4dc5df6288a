//! What the chain last said of a lease's deployment. All of it is public there.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{
    lease::{Address, LeaseId},
    manifest::money::{Coin, Decimal},
};

/// A deployment on chain, with its leases on every provider.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ChainFacts {
    /// The height at which `leases` were read.
    pub height: u64,
    /// The open leases, and those of this provider's that have ended.
    pub leases: Vec<LeaseOnChain>,
    /// The state and the groups. `None` until the deployment itself has been read.
    pub deployment: Option<DeploymentOnChain>,
    /// `None` until the escrow account has been read, and while it pays for no lease.
    pub funds: Option<Funds>,
    /// The records that have been read of the leases' providers.
    pub providers: BTreeMap<Address, Arc<ProviderOnChain>>,
}

impl ChainFacts {
    pub fn lease(&self, id: &LeaseId) -> Option<&LeaseOnChain> {
        self.leases.iter().find(|lease| lease.id == *id)
    }

    /// Whether the two give the lease `id` the same notices, leaving the estimate of a time aside.
    pub fn has_notices_of(&self, other: &Self, id: &LeaseId) -> bool {
        let low_funds = |facts: &Self| facts.funds.as_ref().map(|funds| funds.are_low.then_some(funds.last_height));
        self.lease(id) == other.lease(id) && low_funds(self) == low_funds(other)
    }
}

#[cfg(test)]
impl ChainFacts {
    /// The facts at `height` of a deployment whose one lease is being reclaimed, and whose funds are low.
    pub fn ending(id: &LeaseId, height: u64) -> Self {
        let price = Coin::new(Decimal::whole(2), "uact");
        let deadline = "2030-01-02T00:00:00Z".parse().unwrap();
        let lease = LeaseOnChain {
            id: id.clone(),
            state: "reclaiming".into(),
            has_ended: false,
            price: Some(price.clone()),
            reclamation: Some(Reclamation { deadline, reason: "manifest_timeout".into() }),
        };
        let funds = Funds {
            height,
            left: Coin::new(price.amount.times(1000 - height), "uact"),
            rate: price.amount,
            last_height: 1000,
            runs_out_at: Timestamp::from_second(1_893_459_600 + i64::try_from(height).unwrap()).ok(),
            are_low: true,
        };
        let attributes = [("region".into(), "eu".into())].into();
        let provider = ProviderOnChain { height, host_uri: "https://provider.test:8443".into(), attributes };
        let groups = vec![GroupOnChain { gseq: id.gseq(), name: "dc".into(), state: "open".into() }];
        Self {
            height,
            leases: vec![lease],
            deployment: Some(DeploymentOnChain { state: "active".into(), groups }),
            funds: Some(funds),
            providers: [(id.provider().clone(), provider.into())].into(),
        }
    }
}

/// A deployment's own state.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DeploymentOnChain {
    /// `active` or `closed`.
    pub state: String,
    pub groups: Vec<GroupOnChain>,
}

/// One group of a deployment.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GroupOnChain {
    pub gseq: u32,
    pub name: String,
    /// `open`, `paused`, `insufficient_funds` or `closed`.
    pub state: String,
}

/// One lease of a deployment.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct LeaseOnChain {
    pub id: LeaseId,
    /// The lease's state on chain, such as `active` or `reclaiming`.
    pub state: String,
    pub has_ended: bool,
    /// The price per block.
    pub price: Option<Coin>,
    pub reclamation: Option<Reclamation>,
}

/// A provider's notice that it will close a lease.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Reclamation {
    /// The time from which it may.
    pub deadline: Timestamp,
    /// The chain's word for the cause, such as `decommission`.
    pub reason: String,
}

/// What is left in a deployment's escrow account, on which all its leases draw.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Funds {
    /// The height at which the account was read.
    pub height: u64,
    /// What was left then, less what the leases had earned and not yet withdrawn.
    pub left: Coin,
    /// What all the leases together cost per block.
    pub rate: Decimal,
    /// The last block that is paid for.
    pub last_height: u64,
    /// When that block should come. `None` while the pace of the chain is not known.
    pub runs_out_at: Option<Timestamp>,
    /// Whether that is within `low-funds-notice`.
    pub are_low: bool,
}

/// A provider's record.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ProviderOnChain {
    /// The height at which it was read.
    pub height: u64,
    pub host_uri: String,
    pub attributes: BTreeMap<String, String>,
}
