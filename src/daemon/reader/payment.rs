//! Asks the chain whether one lease is still paid for.

use super::Reader;
use crate::{
    chain::Chain,
    lease::{LeaseId, LeaseNamespace},
    market::closing::Payment,
};

/// How the lease stands on `chain`, which is `None` if the daemon follows no chain.
pub(crate) async fn look_up(reader: &Reader, chain: Option<&Chain>, id: &LeaseId) -> Payment {
    let observed = reader.index().lease(&LeaseNamespace::of(id));
    let answer = match chain {
        Some(chain) if chain.provider == *id.provider() && Payment::is_in_question(&observed) => {
            chain.lease(id).await.ok().flatten()
        }
        _ => None,
    };
    Payment::of(&observed, answer, reader.chain_view().leases.contains_key(id))
}
