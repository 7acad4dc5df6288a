//! When a lease must be withdrawn from or closed.

use jiff::Timestamp;

use super::{
    facts::{Block, ChainLease, Escrow, ReclamationNotice},
    message::{Body, CloseReason},
};
use crate::{
    base::time::has_passed, record::market::MarketSpec, settings::market::MarketSettings,
    status::summary::LeasePresence,
};

/// The height from which the funds cover no further block. A withdrawal then closes the deployment.
pub(crate) fn runs_dry_at(escrow: &Escrow, denom: &str) -> u64 {
    let blocks = escrow.funds.of(denom).0.checked_div(escrow.rate.0).and_then(|blocks| blocks.try_into().ok());
    escrow.settled.saturating_add(blocks.unwrap_or(u64::MAX))
}

/// What the cluster has of a lease, and since when we have seen the cluster without a break.
pub(crate) type LeaseObservation = (LeasePresence, Timestamp);

/// Why the lease should end, if it should. With no `observation`, only the operator's word counts.
pub(crate) fn reason_to_end(
    lease: &ChainLease,
    observation: Option<LeaseObservation>,
    book: &MarketSpec,
    settings: &MarketSettings,
    now: Timestamp,
) -> Option<CloseReason> {
    if book.closing.contains(&lease.id) {
        return Some(CloseReason::Decommission);
    }
    let (presence, timeouts_start_at) = observation?;
    match presence {
        LeasePresence::Closed => Some(CloseReason::Decommission),
        // Only for a bid that we have followed since it was made. Any other lease may be running on another cluster.
        LeasePresence::Absent => {
            let won = book.bids.get(&lease.id.order())?.won_at.as_ref()?;
            has_passed(won.0.max(timeouts_start_at), settings.manifest_timeout, now)
                .then_some(CloseReason::ManifestTimeout)
        }
        LeasePresence::UnreadySince(since) => {
            has_passed(since.max(timeouts_start_at), settings.close_unhealthy_after, now)
                .then_some(CloseReason::Unstable)
        }
        LeasePresence::Present => None,
    }
}

/// The next step in ending it. `None` while its notice runs.
pub(crate) fn ending(lease: &ChainLease, reason: CloseReason, block: Block) -> Option<Body> {
    match lease.notice {
        _ if lease.has_ended() => None,
        ReclamationNotice::NotOwed => Some(Body::Close(reason)),
        ReclamationNotice::Owed => Some(Body::Reclaim(reason)),
        ReclamationNotice::RunsUntil(deadline) => (block.time >= deadline).then_some(Body::Close(reason)),
    }
}
