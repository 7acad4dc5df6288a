//! Encodes a transaction as the protobuf bytes that the chain takes.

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
    market::message::{DraftTransaction, Message, MessageBody, SignedTransaction},
    settings::gateway::ChainSettings,
};

/// The bytes to simulate a transaction with. They have no signature, so they can never be in a block.
pub(crate) fn for_simulation(draft: &DraftTransaction, wallet: &Wallet, chain: &ChainSettings) -> Vec<u8> {
    unsigned(draft, wallet, chain).encode_to_vec()
}

/// Signs a transaction with the provider's key.
pub(crate) fn sign(draft: &DraftTransaction, wallet: &Wallet, chain: &ChainSettings) -> SignedTransaction {
    let raw = unsigned(draft, wallet, chain);
    let document = tx::SignDoc {
        body_bytes: raw.body_bytes.clone(),
        auth_info_bytes: raw.auth_info_bytes.clone(),
        chain_id: chain.id.clone(),
        account_number: draft.account_number,
    };
    let signature = wallet.sign(&document.encode_to_vec());
    let bytes = tx::TxRaw { signatures: vec![signature], ..raw }.encode_to_vec();
    SignedTransaction { hash: HEXUPPER.encode(&Sha256::digest(&bytes)), bytes }
}

/// The transaction with one empty signature, as a simulation wants it.
fn unsigned(draft: &DraftTransaction, wallet: &Wallet, chain: &ChainSettings) -> tx::TxRaw {
    let messages = draft.messages.iter().map(|message| wire_message(message, &chain.market_version)).collect();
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
        amount: if draft.fee.amount.0 > 0 { vec![whole_coin(&draft.fee)] } else { Vec::new() },
        gas_limit: draft.gas,
        granter: draft.granter.as_ref().map(ToString::to_string).unwrap_or_default(),
    };
    tx::TxRaw {
        body_bytes: tx::TxBody { messages, timeout_height: draft.timeout_height }.encode_to_vec(),
        auth_info_bytes: tx::AuthInfo { signer_infos: vec![signer], fee: Some(fee) }.encode_to_vec(),
        signatures: vec![Vec::new()],
    }
}

/// Encodes one message for this `version` of the market module.
fn wire_message(Message { id, body }: &Message, version: &str) -> Any {
    let id = Some(LeaseId {
        owner: id.owner().to_string(),
        dseq: id.dseq(),
        gseq: id.gseq(),
        oseq: id.oseq(),
        provider: id.provider().to_string(),
        bseq: 0,
    });
    let (name, value) = match body {
        MessageBody::Bid { price, deposit, units, window } => {
            let offers = units
                .iter()
                .map(|(unit, count)| market::ResourceOffer { resources: Some(wire_resources(unit)), count: *count });
            let bid = market::MsgCreateBid {
                id,
                price: Some(tx::Coin { denom: price.denom.clone(), amount: price.amount.0.to_string() }),
                deposit: Some(market::Deposit {
                    amount: Some(whole_coin(deposit)),
                    sources: vec![market::deposit::Source::Balance.into()],
                }),
                resources_offer: offers.collect(),
                reclamation_window: if window.is_zero() { None } else { (*window).try_into().ok() },
            };
            ("MsgCreateBid", bid.encode_to_vec())
        }
        MessageBody::Close(reason) => {
            ("MsgCloseBid", market::MsgCloseBid { id, reason: *reason as i32 }.encode_to_vec())
        }
        // It has the same fields as a close.
        MessageBody::Reclaim(reason) => {
            ("MsgLeaseStartReclaim", market::MsgCloseBid { id, reason: *reason as i32 }.encode_to_vec())
        }
        MessageBody::Withdraw => ("MsgWithdrawLease", market::MsgWithdrawLease { id }.encode_to_vec()),
    };
    Any { type_url: format!("/akash.market.{version}.{name}"), value }
}

/// Encodes a coin in whole units, as fees and deposits are written.
fn whole_coin(coin: &Coin) -> tx::Coin {
    tx::Coin { denom: coin.denom.clone(), amount: coin.amount.floor().to_string() }
}

fn wire_resources(Resources { cpu, endpoints, gpu, id, memory, storage }: &Resources) -> base::Resources {
    let amount = |amount: u64| Some(base::ResourceValue { val: amount.to_string().into() });
    let volumes = storage.iter().map(|volume| base::Storage {
        name: volume.name.clone(),
        quantity: amount(volume.size),
        attributes: wire_attributes(&volume.attributes),
    });
    let endpoints = endpoints.iter().map(|endpoint| base::Endpoint {
        kind: endpoint.kind.cast_signed(),
        sequence_number: endpoint.sequence_number,
    });
    base::Resources {
        id: *id,
        cpu: Some(base::Cpu { units: amount(cpu.units), attributes: wire_attributes(&cpu.attributes) }),
        memory: Some(base::Memory { quantity: amount(memory.size), attributes: wire_attributes(&memory.attributes) }),
        storage: volumes.collect(),
        gpu: Some(base::Gpu { units: amount(gpu.units), attributes: wire_attributes(&gpu.attributes) }),
        endpoints: endpoints.collect(),
    }
}

fn wire_attributes(attributes: &[Attribute]) -> Vec<attributes::Attribute> {
    attributes.iter().cloned().map(|Attribute { key, value }| attributes::Attribute { key, value }).collect()
}

#[cfg(test)]
mod tests {
    use std::{path::PathBuf, time::Duration};

    use data_encoding::BASE64;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        capacity::reservation::group_spec,
        chain::replies::{
            market::IdJson,
            values::{self, Quoted, Seconds},
        },
        market::message::CloseReason,
    };

    fn number(text: &Value) -> u64 {
        values::read::<Quoted<u64>>(text).unwrap().0
    }

    /// The message that the corpus has as JSON.
    fn message(sent: &Value) -> Message {
        let reason = if sent["reason"] == "lease_closed_reason_decommission" {
            CloseReason::Decommission
        } else {
            CloseReason::ManifestTimeout
        };
        let body = match sent["@type"].as_str().unwrap().rsplit('.').next().unwrap() {
            "MsgCloseBid" => MessageBody::Close(reason),
            "MsgLeaseStartReclaim" => MessageBody::Reclaim(reason),
            "MsgWithdrawLease" => MessageBody::Withdraw,
            _ => {
                let offers = sent["resources_offer"].as_array().unwrap().iter();
                let units: Vec<Value> =
                    offers.map(|offer| json!({"resource": offer["resources"], "count": offer["count"]})).collect();
                let units = group_spec(&json!({"resources": units}).to_string()).unwrap().units;
                MessageBody::Bid {
                    price: values::coin(&sent["price"]).unwrap(),
                    deposit: values::coin(&sent["deposit"]["amount"]).unwrap(),
                    units: units.into_iter().map(|unit| (unit.resource, unit.count)).collect(),
                    window: values::read(&sent["reclamation_window"]).map_or(Duration::ZERO, |Seconds(window)| window),
                }
            }
        };
        Message { id: values::read(&sent["id"]).and_then(IdJson::lease_id).unwrap(), body }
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
            let draft = DraftTransaction {
                messages: case["tx"]["body"]["messages"].as_array().unwrap().iter().map(message).collect(),
                account_number: case["account_number"].as_u64().unwrap(),
                sequence: number(&auth["signer_infos"][0]["sequence"]),
                timeout_height: 0,
                gas: number(&auth["fee"]["gas_limit"]),
                fee: values::coin(&auth["fee"]["amount"][0]).unwrap(),
                granter: None,
            };
            let signed = sign(&draft, &wallet, &ChainSettings::default());
            assert_eq!(json!([BASE64.encode(&signed.bytes), signed.hash]), json!([case["tx_bytes"], case["txhash"]]));
        }
        assert_eq!(cases.len(), 5);
    }
}
