//! When a lease must be withdrawn from or closed.

use jiff::Timestamp;

use super::{
    facts::{Block, Escrow, Lease, Notice},
    message::{Body, Reason},
};
use crate::{
    base::time::has_passed, record::market::Spec, settings::market::MarketSettings, status::summary::Presence,
};

/// The height from which the funds cover no further block. A withdrawal then closes the deployment.
pub(crate) fn runs_dry_at(escrow: &Escrow, denom: &str) -> u64 {
    let blocks = escrow.funds.of(denom).0.checked_div(escrow.rate.0).and_then(|blocks| blocks.try_into().ok());
    escrow.settled.saturating_add(blocks.unwrap_or(u64::MAX))
}

/// What the cluster has of a lease, and since when we have seen the cluster without a break.
pub(crate) type Sighting = (Presence, Timestamp);

/// Why the lease should end, if it should. With no `sighting`, only the operator's word counts.
pub(crate) fn reason_to_end(
    lease: &Lease,
    sighting: Option<Sighting>,
    book: &Spec,
    settings: &MarketSettings,
    now: Timestamp,
) -> Option<Reason> {
    if book.closing.contains(&lease.id) {
        return Some(Reason::Decommission);
    }
    let (presence, sighted) = sighting?;
    match presence {
        Presence::Closed => Some(Reason::Decommission),
        // Only for a bid that we have followed since it was made. Any other lease may be running on another cluster.
        Presence::Absent => {
            let won = book.bids.get(&lease.id.order())?.won_at.as_ref()?;
            has_passed(won.0.max(sighted), settings.manifest_timeout, now).then_some(Reason::ManifestTimeout)
        }
        Presence::UnreadySince(since) => {
            has_passed(since.max(sighted), settings.close_unhealthy_after, now).then_some(Reason::Unstable)
        }
        Presence::Present => None,
    }
}

/// The next step in ending it. `None` while its notice runs.
pub(crate) fn ending(lease: &Lease, reason: Reason, block: Block) -> Option<Body> {
    match lease.notice {
        _ if lease.has_ended() => None,
        Notice::NotOwed => Some(Body::Close(reason)),
        Notice::Owed => Some(Body::Reclaim(reason)),
        Notice::RunsUntil(deadline) => (block.time >= deadline).then_some(Body::Close(reason)),
    }
}
