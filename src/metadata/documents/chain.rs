//! What a pod may know from the chain, all of which is public there.

use crate::{
    lease::{Address, LeaseId},
    metadata::wire,
    observed::chain::{ChainFacts, Funds, LeaseOnChain},
};

pub(super) fn lease_id(id: &LeaseId) -> wire::LeaseId {
    wire::LeaseId {
        owner: id.owner().to_string(),
        dseq: id.dseq().to_string(),
        gseq: id.gseq(),
        oseq: id.oseq(),
        provider: id.provider().to_string(),
    }
}

/// A lease's document with only what the chain gives of it.
pub(super) fn lease(id: &LeaseId, facts: Option<&ChainFacts>) -> wire::Lease {
    let Some((facts, lease)) = facts.and_then(|facts| Some((facts, facts.lease(id)?))) else {
        return wire::Lease::default();
    };
    let price = lease.price.as_ref();
    wire::Lease {
        chain_state: Some(lease.state.clone()),
        price: price.map(|price| wire::Price { denom: price.denom.clone(), amount: price.amount.to_string() }),
        height: Some(facts.height),
        funds: facts.funds.as_ref().map(funds),
        ..wire::Lease::default()
    }
}

fn funds(funds: &Funds) -> wire::Funds {
    wire::Funds {
        denom: funds.left.denom.clone(),
        amount: funds.left.amount.to_string(),
        height: funds.height,
        rate: funds.rate.to_string(),
        runs_out_height: funds.last_height,
        runs_out_at: funds.runs_out_at.map(|time| time.to_string()),
    }
}

/// The deployment of the lease `id`. Until the chain has been read, that is only its name.
pub(super) fn deployment(id: &LeaseId, facts: Option<&ChainFacts>) -> wire::Deployment {
    let named = wire::Deployment { owner: id.owner().to_string(), dseq: id.dseq().to_string(), ..Default::default() };
    let Some((facts, deployment)) = facts.and_then(|facts| Some((facts, facts.deployment.as_ref()?))) else {
        return named;
    };
    let groups = deployment.groups.iter();
    let describe = |lease: &LeaseOnChain| wire::DeploymentLease {
        id: Some(lease_id(&lease.id)),
        group: groups
            .clone()
            .find(|group| group.gseq == lease.id.gseq())
            .map(|group| group.name.clone())
            .unwrap_or_default(),
        state: lease.state.clone(),
        own: lease.id == *id,
        provider: Some(provider(lease.id.provider(), Some(facts))),
    };
    wire::Deployment {
        state: Some(deployment.state.clone()),
        height: Some(facts.height),
        leases: facts.leases.iter().filter(|lease| !lease.has_ended).map(describe).collect(),
        groups: groups
            .map(|group| wire::Group { gseq: group.gseq, name: group.name.clone(), state: group.state.clone() })
            .collect(),
        ..named
    }
}

pub(super) fn provider(address: &Address, facts: Option<&ChainFacts>) -> wire::Provider {
    let record = facts.and_then(|facts| facts.providers.get(address));
    wire::Provider {
        address: address.to_string(),
        host_uri: record.map(|record| record.host_uri.clone()),
        attributes: record.map(|record| record.attributes.clone()).unwrap_or_default(),
        height: record.map(|record| record.height),
    }
}
