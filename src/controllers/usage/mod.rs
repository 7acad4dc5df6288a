//! The loops that follow real use: every replica samples it, and the leader records it and keeps its advice current.

pub(super) mod adviser;
pub(super) mod history;
pub(super) mod sampler;
#[cfg(test)]
mod tests;
