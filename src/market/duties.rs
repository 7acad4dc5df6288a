//! When a lease must be withdrawn from or closed.

use jiff::Timestamp;

use super::{
    facts::{Block, ChainLease, Escrow, ReclamationNotice},
    message::{CloseReason, MessageBody},
};
use crate::{
    base::time::has_passed, manifest::money::Decimal, record::market::MarketSpec, settings::market::MarketSettings,
    status::summary::LeasePresence,
};

/// A height from which a settlement is sure to overdraw the account, which closes the deployment. With one lease it is
/// the first such height.
pub(crate) fn overdrawn_at(escrow: &Escrow, denom: &str) -> u64 {
    let rate: Decimal = escrow.rates.iter().copied().sum();
    if rate == Decimal::ZERO {
        return u64::MAX;
    }
    // The chain rounds what each lease is owed down to a whole unit.
    let units = escrow.funds.amount_of(denom).floor().saturating_add(escrow.rates.len() as u128);
    let blocks = Decimal::whole(1).times(units).0.div_ceil(rate.0);
    escrow.settled_at.saturating_add(blocks.try_into().unwrap_or(u64::MAX))
}

/// What the cluster has of a lease, and since when we have seen the cluster without a break.
pub(crate) type LeaseObservation = (LeasePresence, Timestamp);

/// Why the lease should end, if it should. Without an `observation`, only the operator's word counts.
pub(crate) fn reason_to_end(
    lease: &ChainLease,
    observation: Option<LeaseObservation>,
    record: &MarketSpec,
    settings: &MarketSettings,
    now: Timestamp,
) -> Option<CloseReason> {
    if record.closing.contains(&lease.id) {
        return Some(CloseReason::Decommission);
    }
    let (presence, synced_since) = observation?;
    match presence {
        LeasePresence::Closed => Some(CloseReason::Decommission),
        // Only for a bid that we have followed since it was made. Any other lease may be running on another cluster.
        LeasePresence::Absent => {
            let won_at = record.bids.get(&lease.id.order())?.won_at.as_ref()?;
            has_passed(won_at.0.max(synced_since), settings.manifest_timeout, now)
                .then_some(CloseReason::ManifestTimeout)
        }
        LeasePresence::UnreadySince(since) => {
            has_passed(since.max(synced_since), settings.close_unhealthy_after, now).then_some(CloseReason::Unstable)
        }
        LeasePresence::Present => None,
    }
}

/// The next message that ending a lease takes. There is none while its notice runs, or once it has ended.
pub(crate) fn next_step_to_end(lease: &ChainLease, reason: CloseReason, block: Block) -> Option<MessageBody> {
    if lease.has_ended() {
        return None;
    }
    match lease.notice {
        ReclamationNotice::NotOwed => Some(MessageBody::Close(reason)),
        ReclamationNotice::Owed => Some(MessageBody::Reclaim(reason)),
        ReclamationNotice::RunsUntil(deadline) if block.time >= deadline => Some(MessageBody::Close(reason)),
        ReclamationNotice::RunsUntil(_) => None,
    }
}
