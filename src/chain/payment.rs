//! Asks the chain whether one lease is still paid for.

use super::Chain;
use crate::{daemon::Daemon, lease::LeaseId, plan::closing::Payment};

pub(crate) async fn look_up(daemon: &Daemon, chain: Option<&Chain>, id: &LeaseId) -> Payment {
    let answer = match chain.filter(|chain| chain.provider == *id.provider()) {
        Some(chain) => chain.lease(id).await.ok().flatten(),
        None => None,
    };
    Payment::of(&daemon.cluster.index.lease(&id.namespace()), answer, daemon.chain_view().leases.contains_key(id))
}
