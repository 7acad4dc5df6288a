//! Blocks: the owners, images and hosts that an operator has told the provider to refuse.
//!
//! [`target`] says what one block meets, [`rules`] holds requests and leases to the whole list, and [`command`] changes
//! the list.

pub(crate) mod command;
pub(crate) mod image;
pub(crate) mod rules;
pub(crate) mod target;
#[cfg(test)]
mod tests;
