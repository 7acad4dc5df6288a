//! What is asked of the chain. Each reply is checked to be about what was asked.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde_json::Value;

use super::{Chain, Error, nodes::Node};
use crate::{
    builder::object::{at, number_at, text_at},
    lease::{Address, LeaseId},
    manifest::GroupSpecs,
};

const PAGE: &str = "200";
const MOST_PAGES: usize = 1000;
/// A lease that is being reclaimed still runs.
const OPEN_STATES: [&str; 2] = ["active", "reclaiming"];

/// A lease's state, in the chain's word for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct State(pub String);

impl State {
    /// A state that we do not know is not an end.
    pub fn has_ended(&self) -> bool {
        matches!(self.0.as_str(), "closed" | "insufficient_funds")
    }
}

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

fn lease(item: &Value) -> Option<(LeaseId, State)> {
    let id = at(item, &["lease", "id"]);
    let [owner, dseq, provider] = ["owner", "dseq", "provider"].map(|field| text_at(id, &[field]).unwrap_or_default());
    let id = format!("{owner}/{dseq}/{}/{}/{provider}", number_at(id, &["gseq"]), number_at(id, &["oseq"]));
    Some((id.parse().ok()?, State(text_at(item, &["lease", "state"])?.into())))
}

impl Chain {
    async fn open_leases_at(&self, node: &Node, filters: &[(&str, &str)]) -> Result<BTreeMap<LeaseId, State>, Error> {
        let (path, mut open) = (format!("/akash/market/{}/leases/list", self.settings.market_version), BTreeMap::new());
        for state in OPEN_STATES {
            let mut key = String::new();
            for page in 0.. {
                let mut query = vec![
                    ("filters.provider", self.provider.as_str()),
                    ("filters.state", state),
                    ("pagination.limit", PAGE),
                ];
                query.extend(filters.iter().copied().chain((page > 0).then_some(("pagination.key", key.as_str()))));
                let reply = node.get(&path, &query).await?.unwrap_or_default();
                let items =
                    at(&reply, &["leases"]).as_array().ok_or_else(|| node.error("its list of leases is damaged"))?;
                open.extend(
                    items
                        .iter()
                        .filter_map(lease)
                        .filter(|(id, state)| *id.provider() == self.provider && !state.has_ended()),
                );
                match text_at(&reply, &["pagination", "next_key"]).filter(|next| !next.is_empty()) {
                    None => break,
                    Some(next) if next == key || page >= MOST_PAGES => {
                        return Err(node.error("its list of leases does not end"));
                    }
                    Some(next) => key = next.into(),
                }
            }
        }
        Ok(open)
    }

    /// This provider's leases that have not ended. A lease that is missing from it may still be open.
    pub async fn open_leases(&self) -> Result<BTreeMap<LeaseId, State>, Error> {
        self.ask_current(|node| self.open_leases_at(node, &[])).await
    }

    pub async fn open_leases_of(&self, owner: &Address, dseq: u64) -> Result<Vec<LeaseId>, Error> {
        let number = dseq.to_string();
        let filters = [("filters.owner", owner.as_str()), ("filters.dseq", &number)];
        let open = self.ask(|node| self.open_leases_at(node, &filters)).await?;
        Ok(open.into_keys().filter(|id| id.owner() == owner && id.dseq() == dseq).collect())
    }

    async fn lease_at(&self, node: &Node, id: &LeaseId) -> Result<Option<State>, Error> {
        let [dseq, gseq, oseq] = [id.dseq(), id.gseq().into(), id.oseq().into()].map(|number| number.to_string());
        let query = [
            ("id.owner", id.owner().as_str()),
            ("id.dseq", &dseq),
            ("id.gseq", &gseq),
            ("id.oseq", &oseq),
            ("id.provider", id.provider().as_str()),
        ];
        let Some(reply) =
            node.get(&format!("/akash/market/{}/leases/info", self.settings.market_version), &query).await?
        else {
            return Ok(None);
        };
        let (_, state) = lease(&reply)
            .filter(|(found, _)| found == id)
            .ok_or_else(|| node.error("it answered with another lease, or none"))?;
        Ok(Some(state))
    }

    /// An end costs a tenant its volumes, so the node is checked again, and must then say the same.
    async fn confirmed_lease_at(&self, node: &Node, id: &LeaseId) -> Result<Option<State>, Error> {
        let state = self.lease_at(node, id).await?;
        if !state.as_ref().is_some_and(State::has_ended) {
            return Ok(state);
        }
        node.check(&self.settings).await?.map_or(Ok(()), Err)?;
        self.lease_at(node, id).await
    }

    /// `None` if the node does not know it, which is not to say that it has ended.
    pub async fn lease(&self, id: &LeaseId) -> Result<Option<State>, Error> {
        self.ask_current(|node| self.confirmed_lease_at(node, id)).await
    }

    pub async fn deployment(&self, owner: &Address, dseq: u64) -> Result<Option<Deployment>, Error> {
        let (path, dseq) =
            (format!("/akash/deployment/{}/deployments/info", self.settings.deployment_version), dseq.to_string());
        let query = [("id.owner", owner.as_str()), ("id.dseq", &dseq)];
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
        let (path, query) = (&path, &query);
        self.ask(|node| async move {
            node.get(path, query)
                .await?
                .map(|reply| read(&reply).ok_or_else(|| node.error("its deployment is damaged")))
                .transpose()
        })
        .await
    }

    /// The account's secp256k1 key. A multisig has none, nor has an account that has never signed a transaction.
    pub async fn account_key(&self, address: &Address) -> Result<Option<Vec<u8>>, Error> {
        let path = format!("/cosmos/auth/v1beta1/accounts/{address}");
        let reply = self.ask(|node| node.get(&path, &[])).await?.unwrap_or_default();
        let places: [&[&str]; 3] =
            [&["account"], &["account", "base_account"], &["account", "base_vesting_account", "base_account"]];
        let keys = places.into_iter().map(|place| at(at(&reply, place), &["pub_key"]));
        Ok(keys
            .filter(|key| text_at(key, &["@type"]) == Some("/cosmos.crypto.secp256k1.PubKey"))
            .find_map(|key| bytes_at(key, &["key"])))
    }

    /// In PEM. `None` if there is no such certificate, or it is revoked.
    pub async fn certificate(&self, owner: &Address, serial: &str) -> Result<Option<Vec<u8>>, Error> {
        let query = [("filter.state", "valid"), ("filter.owner", owner.as_str()), ("filter.serial", serial)];
        let reply = self.ask(|node| node.get("/akash/cert/v1/certificates/list", &query)).await?.unwrap_or_default();
        let listed = crate::builder::object::items_at(&reply, &["certificates"]).iter();
        let mut valid = listed.filter(|item| {
            text_at(item, &["serial"]) == Some(serial) && text_at(item, &["certificate", "state"]) == Some("valid")
        });
        Ok(valid.find_map(|item| bytes_at(item, &["certificate", "cert"])))
    }
}
