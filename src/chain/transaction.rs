//! Encodes a transaction as the protobuf bytes that the chain takes.

use data_encoding::HEXUPPER;
use prost::Message as _;
use prost_types::Any;
use sha2::{Digest, Sha256};

use super::{
    messages::{WireMessage, whole_coin},
    wallet::Wallet,
    wire::cosmos::tx::v1beta1 as tx,
};
use crate::{
    market::message::{DraftTransaction, SignedTransaction},
    settings::gateway::ChainSettings,
};

/// The bytes to simulate a transaction with. They have no signature, so they can never be in a block.
pub(crate) fn for_simulation(
    draft: &DraftTransaction<impl WireMessage>,
    wallet: &Wallet,
    chain: &ChainSettings,
) -> Vec<u8> {
    unsigned(draft, wallet, chain).encode_to_vec()
}

/// Signs a transaction with the provider's key.
pub(crate) fn sign(
    draft: &DraftTransaction<impl WireMessage>,
    wallet: &Wallet,
    chain: &ChainSettings,
) -> SignedTransaction {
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
fn unsigned(draft: &DraftTransaction<impl WireMessage>, wallet: &Wallet, chain: &ChainSettings) -> tx::TxRaw {
    let messages = draft.messages.iter().map(|message| message.encode(chain)).collect();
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
        body_bytes: tx::TxBody { messages, memo: draft.memo.clone(), timeout_height: draft.timeout_height }
            .encode_to_vec(),
        auth_info_bytes: tx::AuthInfo { signer_infos: vec![signer], fee: Some(fee) }.encode_to_vec(),
        signatures: vec![Vec::new()],
    }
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
        market::message::{CloseReason, Message, MessageBody},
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
                memo: String::new(),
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
