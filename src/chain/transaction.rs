//! A transaction's bytes.

use data_encoding::HEXUPPER;
use prost::Message as _;
use prost_types::Any;
use sha2::{Digest, Sha256};

use super::{
    wallet::Wallet,
    wire::{
        akash::{
            base::{attributes::v1 as attributes, resources::v1beta4 as base},
            market::{v1::LeaseId, v1beta5 as market},
        },
        cosmos::tx::v1beta1 as tx,
    },
};
use crate::{
    manifest::{
        money::Coin,
        resources::{Attribute, Resources},
    },
    market::message::{Body, Draft, Message, SignedTransaction},
    settings::gateway::ChainSettings,
};

fn whole(coin: &Coin) -> tx::Coin {
    tx::Coin { denom: coin.denom.clone(), amount: coin.amount.floor().to_string() }
}

fn resources(Resources { cpu, endpoints, gpu, id, memory, storage }: &Resources) -> base::Resources {
    let amount = |amount: u64| Some(base::ResourceValue { val: amount.to_string().into() });
    let listed = |all: &[Attribute]| {
        all.iter().cloned().map(|Attribute { key, value }| attributes::Attribute { key, value }).collect()
    };
    let volumes = storage.iter().map(|v| base::Storage {
        name: v.name.clone(),
        quantity: amount(v.size),
        attributes: listed(&v.attributes),
    });
    let endpoints =
        endpoints.iter().map(|e| base::Endpoint { kind: e.kind.cast_signed(), sequence_number: e.sequence_number });
    base::Resources {
        id: *id,
        cpu: Some(base::Cpu { units: amount(cpu.units), attributes: listed(&cpu.attributes) }),
        memory: Some(base::Memory { quantity: amount(memory.size), attributes: listed(&memory.attributes) }),
        storage: volumes.collect(),
        gpu: Some(base::Gpu { units: amount(gpu.units), attributes: listed(&gpu.attributes) }),
        endpoints: endpoints.collect(),
    }
}

fn pack(Message { id, body }: &Message, version: &str) -> Any {
    let (owner, provider) = (id.owner().to_string(), id.provider().to_string());
    let id = Some(LeaseId { owner, dseq: id.dseq(), gseq: id.gseq(), oseq: id.oseq(), provider, bseq: 0 });
    let (name, value) = match body {
        Body::Bid { price, deposit, units, window } => {
            let offers = units
                .iter()
                .map(|(unit, count)| market::ResourceOffer { resources: Some(resources(unit)), count: *count });
            let bid = market::MsgCreateBid {
                id,
                price: Some(tx::Coin { denom: price.denom.clone(), amount: price.amount.0.to_string() }),
                deposit: Some(market::Deposit {
                    amount: Some(whole(deposit)),
                    sources: vec![market::deposit::Source::Balance.into()],
                }),
                resources_offer: offers.collect(),
                reclamation_window: (*window).try_into().ok().filter(|_| !window.is_zero()),
            };
            ("MsgCreateBid", bid.encode_to_vec())
        }
        Body::Close(reason) => ("MsgCloseBid", market::MsgCloseBid { id, reason: *reason as i32 }.encode_to_vec()),
        Body::Reclaim(reason) => {
            ("MsgLeaseStartReclaim", market::MsgCloseBid { id, reason: *reason as i32 }.encode_to_vec())
        }
        Body::Withdraw => ("MsgWithdrawLease", market::MsgWithdrawLease { id }.encode_to_vec()),
    };
    Any { type_url: format!("/akash.market.{version}.{name}"), value }
}

/// With one empty signature, as a simulation wants it.
fn unsigned(draft: &Draft, wallet: &Wallet, chain: &ChainSettings) -> tx::TxRaw {
    let messages = draft.messages.iter().map(|message| pack(message, &chain.market_version)).collect();
    let signer = tx::SignerInfo {
        public_key: Some(Any {
            type_url: "/cosmos.crypto.secp256k1.PubKey".into(),
            value: tx::PubKey { key: wallet.public_key() }.encode_to_vec(),
        }),
        mode_info: Some(tx::ModeInfo {
            single: Some(tx::mode_info::Single { mode: tx::mode_info::SignMode::Direct.into() }),
        }),
        sequence: draft.sequence,
    };
    let fee = tx::Fee {
        // The chain refuses a coin of 0.
        amount: (draft.fee.amount.0 > 0).then(|| whole(&draft.fee)).into_iter().collect(),
        gas_limit: draft.gas,
        granter: draft.granter.as_ref().map(ToString::to_string).unwrap_or_default(),
    };
    tx::TxRaw {
        body_bytes: tx::TxBody { messages, timeout_height: draft.timeout_height }.encode_to_vec(),
        auth_info_bytes: tx::AuthInfo { signer_infos: vec![signer], fee: Some(fee) }.encode_to_vec(),
        signatures: vec![Vec::new()],
    }
}

pub(crate) fn for_simulation(draft: &Draft, wallet: &Wallet, chain: &ChainSettings) -> Vec<u8> {
    unsigned(draft, wallet, chain).encode_to_vec()
}

pub(crate) fn sign(draft: &Draft, wallet: &Wallet, chain: &ChainSettings) -> SignedTransaction {
    let raw = unsigned(draft, wallet, chain);
    let document = tx::SignDoc {
        body_bytes: raw.body_bytes.clone(),
        auth_info_bytes: raw.auth_info_bytes.clone(),
        chain_id: chain.id.clone(),
        account_number: draft.account_number,
    };
    let bytes = tx::TxRaw { signatures: vec![wallet.sign(&document.encode_to_vec())], ..raw }.encode_to_vec();
    SignedTransaction { hash: HEXUPPER.encode(&Sha256::digest(&bytes)), bytes }
}

#[cfg(test)]
mod tests {
    use std::{path::PathBuf, time::Duration};

    use serde_json::{Value, json};

    use super::*;
    use crate::{capacity::reservation::group_spec, chain::replies, market::message::CloseReason};

    fn message(sent: &Value) -> Message {
        let reason = if sent["reason"] == "lease_closed_reason_decommission" {
            CloseReason::Decommission
        } else {
            CloseReason::ManifestTimeout
        };
        let body = match sent["@type"].as_str().unwrap().rsplit('.').next().unwrap() {
            "MsgCloseBid" => Body::Close(reason),
            "MsgLeaseStartReclaim" => Body::Reclaim(reason),
            "MsgWithdrawLease" => Body::Withdraw,
            _ => {
                let offers = sent["resources_offer"].as_array().unwrap().iter();
                let units: Vec<Value> =
                    offers.map(|offer| json!({"resource": offer["resources"], "count": offer["count"]})).collect();
                let units = group_spec(&json!({"resources": units}).to_string()).unwrap().units;
                Body::Bid {
                    price: replies::coin(&sent["price"]).unwrap(),
                    deposit: replies::coin(&sent["deposit"]["amount"]).unwrap(),
                    units: units.into_iter().map(|unit| (unit.resource, unit.count)).collect(),
                    window: replies::duration(&sent["reclamation_window"]).unwrap_or(Duration::ZERO),
                }
            }
        };
        Message { id: replies::lease_id(&sent["id"]).unwrap(), body }
    }

    #[test]
    #[ignore = "needs LEASEHOLD_CORPUS; scripts/test runs it when that is set"]
    fn the_corpus_transactions_are_made_byte_for_byte() {
        let read = |file| {
            std::fs::read_to_string(PathBuf::from(std::env::var("LEASEHOLD_CORPUS").unwrap()).join(file)).unwrap()
        };
        let wallet = Wallet::from_mnemonic(&read("jwt/mnemonic"), 1).unwrap();
        let cases: Vec<Value> = serde_json::from_str(&read("chain/transactions.json")).unwrap();
        for case in &cases {
            let auth = &case["tx"]["auth_info"];
            let draft = Draft {
                messages: case["tx"]["body"]["messages"].as_array().unwrap().iter().map(message).collect(),
                account_number: case["account_number"].as_u64().unwrap(),
                sequence: replies::count(&auth["signer_infos"][0]["sequence"]).unwrap(),
                timeout_height: 0,
                gas: replies::count(&auth["fee"]["gas_limit"]).unwrap(),
                fee: replies::coin(&auth["fee"]["amount"][0]).unwrap(),
                granter: None,
            };
            let signed = sign(&draft, &wallet, &ChainSettings::default());
            assert_eq!(
                json!([data_encoding::BASE64.encode(&signed.bytes), signed.hash]),
                json!([case["tx_bytes"], case["txhash"]])
            );
        }
        assert_eq!(cases.len(), 5);
    }
}
