//! The replies that every Cosmos chain gives: errors, pages, blocks, accounts and transactions.

use std::mem;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::values::{Base64Bytes, Lenient, Quoted, read};
use crate::market::{
    facts::{Account, Block, Receipt},
    refusal::{ChainVerdict, TransactionRefusal},
};

const MAX_MESSAGE_CHARS: usize = 400;
const SECP256K1_KEY: &str = "/cosmos.crypto.secp256k1.PubKey";
/// The code, in the codespace `sdk`, for a transaction that the node has already.
const ALREADY_QUEUED: u64 = 19;
/// The code for a node that has no room for one more transaction.
const MEMPOOL_IS_FULL: u64 = 20;

/// Makes a node's words fit for a log: one short line, which is empty if there are none.
fn one_line(words: Lenient<String>) -> String {
    words.intact().unwrap_or_default().chars().filter(|c| !c.is_control()).take(MAX_MESSAGE_CHARS).collect()
}

/// What a node says along with an HTTP error.
#[derive(Default)]
pub(in crate::chain) struct ErrorReply {
    /// The gRPC status code. A proxy's error has none.
    pub code: Option<u64>,
    pub message: String,
}

#[derive(Deserialize)]
struct ErrorJson {
    code: Lenient<u64>,
    message: Lenient<String>,
}

impl ErrorReply {
    /// Reads as much of an error as there is.
    pub fn read(reply: Option<&Value>) -> Self {
        let Some(ErrorJson { code, message }) = reply.and_then(read) else { return Self::default() };
        Self { code: code.intact(), message: one_line(message) }
    }
}

/// One page of a list.
pub(in crate::chain) struct Page {
    pub items: Vec<Value>,
    /// The key that asks for the next page, if there is one.
    pub next_key: Option<String>,
}

#[derive(Deserialize)]
struct PagedReply {
    pagination: PaginationJson,
}

#[derive(Deserialize)]
struct PaginationJson {
    next_key: String,
}

/// Reads a page whose items are under `field`.
pub(in crate::chain) fn page(mut reply: Value, field: &str) -> Option<Page> {
    let items = mem::take(reply.get_mut(field)?.as_array_mut()?);
    let next_key = read::<PagedReply>(&reply).map(|paged| paged.pagination.next_key).filter(|key| !key.is_empty());
    Some(Page { items, next_key })
}

#[derive(Deserialize)]
struct LatestBlockReply {
    sdk_block: Lenient<BlockJson>,
    /// The same block in another form, which counts only if `sdk_block` has no header.
    block: Lenient<BlockJson>,
}

#[derive(Deserialize)]
struct BlockJson {
    header: Option<Lenient<HeaderJson>>,
}

#[derive(Deserialize)]
pub(super) struct HeaderJson {
    pub chain_id: String,
    pub height: Quoted<u64>,
    pub time: Quoted<Timestamp>,
}

/// Reads the id of the node's chain, and its latest block.
pub(in crate::chain) fn latest_block(reply: &Value) -> Option<(String, Block)> {
    let LatestBlockReply { sdk_block, block } = read(reply)?;
    let header_of = |block: Lenient<BlockJson>| block.intact()?.header;
    let header = header_of(sdk_block).or_else(|| header_of(block))?.intact()?;
    Some((header.chain_id, Block { height: header.height.0, time: header.time.0 }))
}

#[derive(Deserialize)]
struct AccountReply {
    account: AccountJson,
}

/// An account of any kind. A module's or a vesting account wraps an ordinary one.
#[derive(Deserialize)]
struct AccountJson {
    base_account: Option<Lenient<BaseAccountJson>>,
    base_vesting_account: Lenient<VestingAccountJson>,
    #[serde(flatten)]
    ordinary: BaseAccountJson,
}

#[derive(Deserialize)]
struct VestingAccountJson {
    base_account: Option<Lenient<BaseAccountJson>>,
}

#[derive(Deserialize)]
struct BaseAccountJson {
    account_number: Lenient<Quoted<u64>>,
    sequence: Lenient<Quoted<u64>>,
    pub_key: Lenient<PublicKeyJson>,
}

#[derive(Deserialize)]
struct PublicKeyJson {
    #[serde(rename = "@type")]
    type_url: String,
    key: Base64Bytes,
}

/// Finds the ordinary account in an account of any kind.
fn base_account(reply: &Value) -> Option<BaseAccountJson> {
    let AccountJson { base_account, base_vesting_account, ordinary } = read::<AccountReply>(reply)?.account;
    match base_account.or_else(|| base_vesting_account.intact()?.base_account) {
        Some(wrapped) => wrapped.intact(),
        None => Some(ordinary),
    }
}

/// Reads an account's number and sequence.
pub(in crate::chain) fn account(reply: &Value) -> Option<Account> {
    let account = base_account(reply)?;
    Some(Account { number: account.account_number.intact()?.0, sequence: account.sequence.intact()?.0, height: None })
}

/// Reads an account's key, if it has one of the kind secp256k1.
pub(in crate::chain) fn account_key(reply: &Value) -> Option<Vec<u8>> {
    let key = base_account(reply)?.pub_key.intact()?;
    if key.type_url == SECP256K1_KEY { Some(key.key.0) } else { None }
}

#[derive(Deserialize)]
struct SimulationReply {
    gas_info: GasJson,
}

#[derive(Deserialize)]
struct GasJson {
    gas_used: Quoted<u64>,
}

/// Reads the gas that a simulated transaction has used.
pub(in crate::chain) fn gas_used(reply: &Value) -> Option<u64> {
    Some(read::<SimulationReply>(reply)?.gas_info.gas_used.0)
}

#[derive(Deserialize)]
struct TransactionReply {
    tx_response: TransactionJson,
}

#[derive(Deserialize)]
struct TransactionJson {
    txhash: Lenient<String>,
    height: Lenient<Quoted<u64>>,
    gas_used: Lenient<Quoted<u64>>,
    /// Only the number 0 means success. Anything else is quoted as it is.
    #[serde(default)]
    code: Value,
    codespace: Lenient<String>,
    raw_log: Lenient<String>,
}

/// Whether a transaction with this code has succeeded, and if not, why.
fn verdict(code: &Value, raw_log: Lenient<String>) -> ChainVerdict<()> {
    if *code == 0 {
        return Ok(());
    }
    let words = one_line(raw_log);
    // The SDK gives no words with this code.
    let words = if words.is_empty() && *code == MEMPOOL_IS_FULL { "mempool is full" } else { &words };
    Err(TransactionRefusal::from_log(format!("{words} (code {code})")))
}

/// Reads whether a node has taken a transaction. One that it has queued already counts as taken.
pub(in crate::chain) fn broadcast_verdict(reply: &Value) -> Option<ChainVerdict<()>> {
    let TransactionJson { code, codespace, raw_log, .. } = read::<TransactionReply>(reply)?.tx_response;
    if code.as_u64()? == ALREADY_QUEUED && codespace.intact().as_deref() == Some("sdk") {
        return Some(Ok(()));
    }
    Some(verdict(&code, raw_log))
}

/// Reads a receipt, which must be that of the transaction with this hash.
pub(in crate::chain) fn receipt(reply: &Value, hash: &str) -> Option<Receipt> {
    let TransactionJson { txhash, height, gas_used, code, raw_log, .. } = read::<TransactionReply>(reply)?.tx_response;
    if txhash.intact()? != hash {
        return None;
    }
    let gas_used = gas_used.intact().map_or(0, |gas| gas.0);
    Some(Receipt { height: height.intact()?.0, gas_used, failure: verdict(&code, raw_log).err() })
}
