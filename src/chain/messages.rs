//! Encodes each message that the provider signs.

use prost::Message as _;
use prost_types::Any;

use super::wire::{
    akash::{
        base::{attributes::v1 as attributes, resources::v1beta4 as base},
        bme::v1 as bme,
        cert::v1 as cert,
        market::{v1::LeaseId, v1beta5 as market},
        provider::v1beta4 as provider,
    },
    cosmos::{bank::v1beta1 as bank, tx::v1beta1 as tx},
};
use crate::{
    lease::Address,
    manifest::{
        money::Coin,
        resources::{Attribute, Resources},
    },
    market::message::{Message, MessageBody},
    provider::{message::AccountMessage, record::ProviderRecord},
    settings::gateway::ChainSettings,
};

/// A message that a transaction can carry.
pub(crate) trait WireMessage {
    /// The message as the chain takes it.
    fn encode(&self, chain: &ChainSettings) -> Any;
}

impl WireMessage for Message {
    fn encode(&self, chain: &ChainSettings) -> Any {
        market_message(self, &chain.market_version)
    }
}

impl WireMessage for AccountMessage {
    fn encode(&self, chain: &ChainSettings) -> Any {
        let owner = chain.provider.as_ref().map(Address::to_string).unwrap_or_default();
        let (name, value) = match self {
            Self::CreateRecord(record) => ("akash.provider.v1beta4.MsgCreateProvider", record_message(owner, record)),
            Self::UpdateRecord(record) => ("akash.provider.v1beta4.MsgUpdateProvider", record_message(owner, record)),
            Self::PublishCertificate { certificate, public_key } => {
                let message = cert::MsgCreateCertificate {
                    owner,
                    cert: certificate.clone().into(),
                    pubkey: public_key.clone().into(),
                };
                ("akash.cert.v1.MsgCreateCertificate", message.encode_to_vec())
            }
            Self::RevokeCertificate { serial } => {
                let id = Some(cert::Id { owner, serial: serial.clone() });
                ("akash.cert.v1.MsgRevokeCertificate", cert::MsgRevokeCertificate { id }.encode_to_vec())
            }
            Self::Burn(amount) => {
                let message = bme::MsgBurnAct { to: owner.clone(), owner, coins_to_burn: Some(whole_coin(amount)) };
                ("akash.bme.v1.MsgBurnACT", message.encode_to_vec())
            }
            Self::Send { to, amount } => {
                let message =
                    bank::MsgSend { from_address: owner, to_address: to.to_string(), amount: vec![whole_coin(amount)] };
                ("cosmos.bank.v1beta1.MsgSend", message.encode_to_vec())
            }
        };
        Any { type_url: format!("/{name}"), value }
    }
}

/// Encodes the message that creates a record or updates it. The two have the same fields.
fn record_message(owner: String, ProviderRecord { host_uri, attributes, email, website }: &ProviderRecord) -> Vec<u8> {
    let info = Some(provider::Info { email: email.clone(), website: website.clone() });
    provider::MsgCreateProvider { owner, host_uri: host_uri.clone(), attributes: wire_attributes(attributes), info }
        .encode_to_vec()
}

/// Encodes one message for this `version` of the market module. `v2beta1` has a list of prices where `v1beta5` has one,
/// and a list of one has the same bytes.
fn market_message(Message { id, body }: &Message, version: &str) -> Any {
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
pub(super) fn whole_coin(coin: &Coin) -> tx::Coin {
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
