//! A block of usage history, as a Secret stores it: a protobuf message, compressed with zlib.

use miniz_oxide::{deflate, inflate};
use prost::Message;

use super::format::{self, NewerFormat};

/// How many intervals a block has. At the default interval of five minutes that is six hours.
pub(crate) const SLOTS_PER_BLOCK: usize = 72;
/// How many parts a limit is divided into. Use is kept to the nearest part, in one byte.
pub(crate) const PARTS_PER_LIMIT: u8 = 250;

const COMPRESSION_LEVEL: u8 = 6;
const MAX_UNPACKED_BYTES: usize = 16 << 20;

/// Why a stored block cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BlockError {
    #[error("it is damaged")]
    Damaged,
    #[error(transparent)]
    Newer(#[from] NewerFormat),
}

/// What was measured in up to [`SLOTS_PER_BLOCK`] consecutive intervals. A *slot* is one interval's place in it.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct UsageBlock {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    /// When the first interval begins, in Unix seconds.
    #[prost(int64, tag = "2")]
    pub start: i64,
    #[prost(uint32, tag = "3")]
    pub interval_seconds: u32,
    /// The replicas of leases.
    #[prost(message, repeated, tag = "4")]
    pub workloads: Vec<Series>,
    #[prost(message, repeated, tag = "5")]
    pub nodes: Vec<Series>,
}

/// The use of one workload or one node, at one size. [`parts_at`] reads each of its lists of bytes.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Series {
    #[prost(string, tag = "1")]
    pub name: String,
    /// The node that a workload last ran on.
    #[prost(string, tag = "2")]
    pub node: String,
    /// A workload's CPU limit, or a node's capacity, in millicores.
    #[prost(int64, tag = "3")]
    pub cpu_limit: i64,
    /// The same for memory, in bytes.
    #[prost(int64, tag = "4")]
    pub memory_limit: i64,
    /// The mean CPU use in each slot.
    #[prost(bytes = "vec", tag = "5")]
    pub cpu: Vec<u8>,
    /// The highest working set in each slot.
    #[prost(bytes = "vec", tag = "6")]
    pub memory: Vec<u8>,
    /// The share of a workload's CPU periods that were throttled in each slot.
    #[prost(bytes = "vec", tag = "7")]
    pub throttled: Vec<u8>,
    /// The part of a node's CPU use that was no workload's.
    #[prost(bytes = "vec", tag = "8")]
    pub others_cpu: Vec<u8>,
    /// The same for memory.
    #[prost(bytes = "vec", tag = "9")]
    pub others_memory: Vec<u8>,
    /// The slots in which a workload was killed for lack of memory.
    #[prost(uint32, repeated, tag = "10")]
    pub oom_kills: Vec<u32>,
    /// The slots in which a workload was evicted because its node was short of memory.
    #[prost(uint32, repeated, tag = "11")]
    pub evictions: Vec<u32>,
}

/// The parts of a limit that were used in `slot`, if it was measured. A byte is one more than that, and 0 for none.
pub(crate) fn parts_at(bytes: &[u8], slot: usize) -> Option<u8> {
    Some(bytes.get(slot)?.checked_sub(1)?.min(PARTS_PER_LIMIT))
}

/// Notes that `parts` of a limit were used in `slot`, unless more is noted there.
pub(crate) fn raise_parts(bytes: &mut Vec<u8>, slot: usize, parts: u8) {
    if bytes.len() <= slot {
        bytes.resize(slot + 1, 0);
    }
    if let Some(byte) = bytes.get_mut(slot) {
        *byte = (parts.min(PARTS_PER_LIMIT) + 1).max(*byte);
    }
}

impl UsageBlock {
    pub fn pack(&self) -> Box<[u8]> {
        deflate::compress_to_vec_zlib(&self.encode_to_vec(), COMPRESSION_LEVEL).into()
    }

    pub fn unpack(packed: &[u8]) -> Result<Self, BlockError> {
        let bytes =
            inflate::decompress_to_vec_zlib_with_limit(packed, MAX_UNPACKED_BYTES).map_err(|_| BlockError::Damaged)?;
        let block = Self::decode(bytes.as_slice()).map_err(|_| BlockError::Damaged)?;
        format::check(block.format)?;
        if block.interval_seconds == 0 { Err(BlockError::Damaged) } else { Ok(block) }
    }
}
