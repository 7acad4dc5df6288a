//! What the index may be wrong about, because its watch is not synced.

use std::collections::BTreeSet;

use crate::builder::object::Kind;

/// The parts of the cluster that a plan cannot rely on. By default there are none.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Unsynced {
    /// The kinds of which the index has an old view, or none.
    pub kinds: BTreeSet<Kind>,
    /// The nodes have never been listed, so a network policy would leave their public addresses open.
    pub lacks_nodes: bool,
    /// Some addresses that network policies name have never been listed.
    pub lacks_addresses: bool,
    /// The CRDs of the Gateway's policies have never been listed, so the policies would seem to be of no use.
    pub lacks_gateway_policies: bool,
}
