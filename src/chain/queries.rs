//! What the follower and the gateway ask of the chain. Each reply is checked to be about what was asked.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde_json::Value;

use super::{Chain, ChainError, nodes::ChainNode, replies};
use crate::{
    base::json::{at, items_at, number_at, text_at},
    lease::{Address, LeaseId, OrderId},
    manifest::GroupSpecs,
    market::facts::ChainLease,
};

/// A lease that is being reclaimed still runs.
pub(super) const OPEN_STATES: [&str; 2] = ["active", "reclaiming"];

type Query = Vec<(&'static str, String)>;

pub(crate) struct Deployment {
    /// The version of the manifest that its owner has agreed to.
    pub hash: Vec<u8>,
    pub specs: GroupSpecs,
    /// By gseq.
    pub group_names: BTreeMap<u32, String>,
}

fn bytes_at(value: &Value, path: &[&str]) -> Option<Vec<u8>> {
    BASE64.decode(text_at(value, path)?.as_bytes()).ok()
}

pub(super) fn id_query(order: &OrderId, provider: Option<&Address>) -> Query {
    let parts =
        order.to_string().split('/').map(Into::into).chain(provider.map(ToString::to_string)).collect::<Vec<_>>();
    ["id.owner", "id.dseq", "id.gseq", "id.oseq", "id.provider"].into_iter().zip(parts).collect()
}

/// A vesting or a module's account wraps an ordinary one.
pub(super) fn base_account(reply: &Value) -> &Value {
    let places: [&[&str]; 2] = [&["account", "base_account"], &["account", "base_vesting_account", "base_account"]];
    places
        .into_iter()
        .map(|place| at(reply, place))
        .find(|account| !account.is_null())
        .unwrap_or(at(reply, &["account"]))
}

impl Chain {
    pub(super) fn market(&self, route: &str) -> String {
        format!("/akash/market/{}/{route}", self.settings.market_version)
    }

    pub(super) fn deployment_request(&self, owner: &Address, dseq: u64) -> (String, Query) {
        let path = format!("/akash/deployment/{}/deployments/info", self.settings.deployment_version);
        (path, vec![("id.owner", owner.to_string()), ("id.dseq", dseq.to_string())])
    }

    async fn open_leases_at(
        &self,
        node: &ChainNode,
        filters: &[(&str, String)],
    ) -> Result<BTreeMap<LeaseId, ChainLease>, ChainError> {
        let mut open = BTreeMap::new();
        for state in OPEN_STATES {
            let query =
                [&[("filters.provider", self.provider.to_string()), ("filters.state", state.into())], filters].concat();
            let listed = node.list(&self.market("leases/list"), &query, "leases").await?;
            let ours = listed.iter().filter_map(replies::lease).filter(|lease| *lease.id.provider() == self.provider);
            open.extend(ours.filter(|lease| !lease.has_ended()).map(|lease| (lease.id.clone(), lease)));
        }
        Ok(open)
    }

    /// This provider's leases that have not ended. A lease that is missing from it may still be open.
    pub async fn open_leases(&self) -> Result<BTreeMap<LeaseId, ChainLease>, ChainError> {
        self.ask_current(|node| self.open_leases_at(node, &[])).await
    }

    pub async fn open_leases_of(&self, owner: &Address, dseq: u64) -> Result<Vec<LeaseId>, ChainError> {
        let filters = [("filters.owner", owner.to_string()), ("filters.dseq", dseq.to_string())];
        let open = self.ask(|node| self.open_leases_at(node, &filters)).await?;
        Ok(open.into_keys().filter(|id| id.owner() == owner && id.dseq() == dseq).collect())
    }

    async fn lease_at(&self, node: &ChainNode, id: &LeaseId) -> Result<Option<ChainLease>, ChainError> {
        let reply = node.get(&self.market("leases/info"), &id_query(&id.order(), Some(id.provider()))).await?;
        let read = |reply| replies::lease(&reply).filter(|found| found.id == *id);
        reply.map(|reply| read(reply).ok_or_else(|| node.error("it answered with another lease, or none"))).transpose()
    }

    /// An end costs a tenant its volumes, so the node is checked again, and must then say the same.
    async fn confirmed_lease_at(&self, node: &ChainNode, id: &LeaseId) -> Result<Option<ChainLease>, ChainError> {
        let lease = self.lease_at(node, id).await?;
        if !lease.as_ref().is_some_and(ChainLease::has_ended) {
            return Ok(lease);
        }
        node.check(&self.settings).await?.map_or(Ok(()), Err)?;
        self.lease_at(node, id).await
    }

    /// `None` if the node does not know it, which is not to say that it has ended.
    pub async fn lease(&self, id: &LeaseId) -> Result<Option<ChainLease>, ChainError> {
        self.ask_current(|node| self.confirmed_lease_at(node, id)).await
    }

    pub async fn deployment(&self, owner: &Address, dseq: u64) -> Result<Option<Deployment>, ChainError> {
        let (path, query) = &self.deployment_request(owner, dseq);
        let read = |reply: &Value| {
            let is_asked = query.iter().all(|(key, value)| {
                text_at(reply, &["deployment", "id", key.trim_start_matches("id.")]) == Some(value)
            });
            let groups = at(reply, &["groups"]).as_array().filter(|_| is_asked)?;
            let specs: Vec<&Value> =
                groups.iter().filter_map(|group| group.get("group_spec").or(group.get("spec"))).collect();
            let specs = GroupSpecs::parse(&serde_json::to_vec(&specs).ok()?)
                .ok()
                .filter(|specs| specs.0.len() == groups.len())?;
            let group_names = groups
                .iter()
                .zip(&specs.0)
                .map(|(group, spec)| (number_at(group, &["id", "gseq"]), spec.name.clone()))
                .collect();
            Some(Deployment { hash: bytes_at(reply, &["deployment", "hash"])?, specs, group_names })
        };
        self.ask(|node| async move {
            node.get(path, query)
                .await?
                .map(|reply| read(&reply).ok_or_else(|| node.error("its deployment is damaged")))
                .transpose()
        })
        .await
    }

    /// The account's secp256k1 key. A multisig has none, nor has an account that has never signed a transaction.
    pub async fn account_key(&self, address: &Address) -> Result<Option<Vec<u8>>, ChainError> {
        let path = format!("/cosmos/auth/v1beta1/accounts/{address}");
        let reply = self.ask(|node| node.get(&path, &[])).await?.unwrap_or_default();
        let key = at(base_account(&reply), &["pub_key"]);
        Ok(bytes_at(key, &["key"]).filter(|_| text_at(key, &["@type"]) == Some("/cosmos.crypto.secp256k1.PubKey")))
    }

    /// The owner's certificates that are not revoked, in PEM: all, or the one with this serial.
    pub async fn certificates(&self, owner: &Address, serial: Option<&str>) -> Result<Vec<Vec<u8>>, ChainError> {
        let mut query = vec![("filter.state", "valid".into()), ("filter.owner", owner.to_string())];
        query.extend(serial.map(|serial| ("filter.serial", serial.into())));
        let reply = self.ask(|node| node.get("/akash/cert/v1/certificates/list", &query)).await?.unwrap_or_default();
        let valid = items_at(&reply, &["certificates"]).iter().filter(|item| {
            serial.is_none_or(|serial| text_at(item, &["serial"]) == Some(serial))
                && text_at(item, &["certificate", "state"]) == Some("valid")
        });
        Ok(valid.filter_map(|item| bytes_at(item, &["certificate", "cert"])).collect())
    }
}
