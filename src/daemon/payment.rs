//! Asks the chain whether one lease is still paid for.

use super::Daemon;
use crate::{chain::Chain, lease::LeaseId, market::closing::Payment};

pub(crate) async fn look_up(daemon: &Daemon, chain: Option<&Chain>, id: &LeaseId) -> Payment {
    let observed = daemon.cluster.index.lease(&id.namespace());
    let answer = match chain.filter(|chain| chain.provider == *id.provider() && Payment::is_in_question(&observed)) {
        Some(chain) => chain.lease(id).await.ok().flatten(),
        None => None,
    };
    Payment::of(&observed, answer, daemon.chain_view().leases.contains_key(id))
}
