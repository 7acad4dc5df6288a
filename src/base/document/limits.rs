//! The limits on a file, which bound the time and the memory that reading it takes.

/// The size of the largest file.
pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;
/// How deep lists and mappings may nest.
pub(super) const MAX_NESTING_DEPTH: usize = 32;
/// The largest [weight](super::tree::TreeNode::weight) of a file, and of the manifest made from the file.
pub(crate) const MAX_EXPANSION_BYTES: usize = 4 << 20;
/// What a value weighs besides its text. Reading a value costs far more than the two bytes that it takes to write one.
pub(crate) const VALUE_WEIGHT: usize = 32;
