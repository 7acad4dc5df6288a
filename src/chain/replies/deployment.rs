//! The reply to `deployments/info`: a deployment's groups, and its escrow account.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::Value;

use super::values::{Base64Bytes, CoinJson, Items, Lenient, Quoted, read};
use crate::{
    base::json::text_at,
    lease::Address,
    manifest::{GroupSpecs, money::Coins},
    observed::chain::{DeploymentOnChain, GroupOnChain},
};

/// What a tenant has put on chain, which its manifest must match.
pub(crate) struct ChainDeployment {
    /// The version of the manifest that its owner has agreed to.
    pub hash: Vec<u8>,
    pub specs: GroupSpecs,
    /// The name of each group, by gseq.
    pub group_names: BTreeMap<u32, String>,
}

#[derive(Deserialize)]
struct DeploymentReply {
    deployment: DeploymentJson,
    groups: Vec<GroupJson>,
}

#[derive(Deserialize)]
struct DeploymentJson {
    id: DeploymentIdJson,
    hash: Base64Bytes,
    state: Lenient<String>,
}

#[derive(Deserialize)]
struct DeploymentIdJson {
    owner: String,
    dseq: String,
}

#[derive(Deserialize)]
struct GroupJson {
    id: Lenient<GroupIdJson>,
    state: Lenient<String>,
    #[serde(default, deserialize_with = "present")]
    group_spec: Option<Value>,
    /// The other name of `group_spec`, which counts only if that is missing.
    #[serde(default, deserialize_with = "present")]
    spec: Option<Value>,
}

#[derive(Deserialize)]
struct GroupIdJson {
    gseq: u32,
}

/// Reads a field as `Some` even if it is null.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// Reads the reply, which must be about the deployment that was asked for.
fn reply_about(reply: &Value, owner: &Address, dseq: u64) -> Option<DeploymentReply> {
    read::<DeploymentReply>(reply)
        .filter(|reply| reply.deployment.id.owner == owner.as_str() && reply.deployment.id.dseq == dseq.to_string())
}

/// Reads the states of the deployment and of its groups. A group with no id is left out.
pub(in crate::chain) fn states(reply: &Value, owner: &Address, dseq: u64) -> Option<DeploymentOnChain> {
    let DeploymentReply { deployment, groups } = reply_about(reply, owner, dseq)?;
    let read_group = |group: GroupJson| {
        let spec = group.group_spec.or(group.spec).unwrap_or_default();
        Some(GroupOnChain {
            gseq: group.id.intact()?.gseq,
            name: text_at(&spec, &["name"]).unwrap_or_default().into(),
            state: group.state.intact().unwrap_or_default(),
        })
    };
    let groups = groups.into_iter().filter_map(read_group).collect();
    Some(DeploymentOnChain { state: deployment.state.intact().unwrap_or_default(), groups })
}

/// Reads what a manifest must match. One damaged group makes it all damaged.
pub(in crate::chain) fn deployment(reply: &Value, owner: &Address, dseq: u64) -> Option<ChainDeployment> {
    let DeploymentReply { deployment, groups } = reply_about(reply, owner, dseq)?;
    let mut gseqs = Vec::new();
    let mut specs = Vec::new();
    for group in groups {
        gseqs.push(group.id.intact().map_or(0, |id| id.gseq));
        specs.push(group.group_spec.or(group.spec)?);
    }
    let specs = GroupSpecs::parse(&serde_json::to_vec(&specs).ok()?).ok()?;
    if specs.0.len() != gseqs.len() {
        return None;
    }
    let group_names = gseqs.into_iter().zip(specs.0.iter().map(|spec| spec.name.clone())).collect();
    Some(ChainDeployment { hash: deployment.hash.0, specs, group_names })
}

/// A deployment's escrow account.
pub(in crate::chain) struct EscrowAccount {
    /// The height at which it was last settled.
    pub settled_at: u64,
    /// What it held then, without the denominations in which it is overdrawn.
    pub funds: Coins,
    /// How many groups the deployment has, each of which may have a lease.
    pub group_count: usize,
}

#[derive(Deserialize)]
struct EscrowReply {
    escrow_account: EscrowAccountJson,
    groups: Items<IgnoredAny>,
}

#[derive(Deserialize)]
struct EscrowAccountJson {
    id: EscrowIdJson,
    state: EscrowStateJson,
}

#[derive(Deserialize)]
struct EscrowIdJson {
    /// The deployment, as `owner/dseq`.
    xid: String,
}

#[derive(Deserialize)]
struct EscrowStateJson {
    settled_at: Quoted<u64>,
    funds: Items<CoinJson>,
}

/// Reads the escrow account, which must be that of the deployment that was asked for.
pub(in crate::chain) fn escrow_account(reply: &Value, owner: &Address, dseq: u64) -> Option<EscrowAccount> {
    let EscrowReply { escrow_account: EscrowAccountJson { id, state }, groups } = read(reply)?;
    if id.xid != format!("{owner}/{dseq}") {
        return None;
    }
    Some(EscrowAccount { settled_at: state.settled_at.0, funds: state.funds.into(), group_count: groups.0.len() })
}
