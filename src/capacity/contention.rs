//! Could the scheduler leave a replica with no node, though there is a placement for all?
//!
//! It takes waiting pods in no fixed order and breaks ties at random, so small ones that come first can take the only
//! nodes that would hold a large one. Each kind of replica that has few places is therefore tried as the last, after
//! the others have settled every near tie against it.

use super::{
    allocation::Batch,
    room::{Placer, Replica, Room},
    shortfall::{self, Shortfall},
};
use crate::resources::shape::Shape;

/// Ten of the scheduler's points: its rounding, and what the orders that are not tried could move a score by.
const NEAR_TIE: i64 = 10_000;
/// These three bound the time that one lease can cost. Of its kinds of replica, and of other leases', the hardest to
/// place are tried.
const MAX_VICTIMS: i64 = 8;
/// Each victim has all the replicas placed again.
const MAX_PLACEMENTS: i64 = 4_000;
/// The nodes of a victim that ties are steered to.
const MAX_EXPOSED: usize = 64;

/// Replicas that wait for the scheduler.
#[derive(Clone, Copy)]
pub(super) struct Entrant<'s> {
    pub shape: &'s Shape,
    pub count: i64,
    /// `None` for other leases' replicas.
    pub own: Option<&'s Batch>,
}

/// `entrants` come hardest to place first. Empty if no luck is needed, or none that was not needed without the lease.
pub(super) fn shortfalls(room: &Room<'_>, entrants: &[Entrant<'_>]) -> Vec<Shortfall> {
    let replicas: i64 = entrants.iter().map(|entrant| entrant.count).sum();
    let quota = (MAX_PLACEMENTS / replicas.max(1)).min(MAX_VICTIMS).try_into().unwrap_or(0);
    let close = |is_own: bool| {
        let victims = entrants.iter().enumerate().filter(move |(_, victim)| victim.own.is_some() == is_own);
        let contests = victims.map(|(place, victim)| {
            let others = entrants.iter().enumerate().filter(|(other, _)| *other != place).map(|(_, other)| *other);
            (victim, others.collect::<Vec<_>>())
        });
        contests.filter(|(victim, others)| is_at_risk(room, victim, others)).take(quota)
    };
    let lost = close(true).chain(close(false)).find_map(|(victim, mut others)| {
        let (left, unplaced) = worst_luck(room, victim, &others)?;
        if let Some(batch) = victim.own {
            return Some(shortfall::explain(&left, batch, unplaced).into_iter().map(Shortfall::if_unlucky).collect());
        }
        others.retain(|other| other.own.is_none());
        let without = worst_luck(room, victim, &others).map_or(0, |(_, unplaced)| unplaced);
        (unplaced > without).then(|| vec![Shortfall::displacing(unplaced - without)])
    });
    lost.unwrap_or_default()
}

/// Whether it has places, and so few that `others` could take too many of them.
fn is_at_risk(room: &Room<'_>, victim: &Entrant<'_>, others: &[Entrant<'_>]) -> bool {
    let replica = room.replica(victim.shape);
    // A node's volumes are known to do for one replica only.
    let max_per_site = if replica.claims.is_empty() { i64::MAX } else { 1 };
    let loss = |other: &Entrant<'_>| {
        let each = room.requests_of(other.shape).displaces(&replica.requests).min(max_per_site);
        each.saturating_mul(other.count)
    };
    let mut needed = others.iter().map(loss).fold(victim.count, i64::saturating_add);
    let mut places = room.nodes.iter().filter(|site| room.can_take(site, &replica)).peekable();
    !others.is_empty()
        && places.peek().is_some()
        && !places.any(|site| {
            needed -= site.free.copies_of(&replica.requests).min(max_per_site);
            needed <= 0
        })
}

/// The room as it ends and the replicas of `victim` that are left over, if any are.
fn worst_luck<'a>(room: &Room<'a>, victim: &Entrant<'_>, others: &[Entrant<'_>]) -> Option<(Room<'a>, i64)> {
    let replica = room.replica(victim.shape);
    let usable = room.nodes.iter().enumerate().filter(|(_, site)| room.can_take(site, &replica));
    let exposed: Vec<usize> = usable.map(|(index, _)| index).take(MAX_EXPOSED).collect();
    let orders = [others.to_vec(), others.iter().rev().copied().collect()];
    // A service's replicas keep apart only once the scheduler has seen their ReplicaSet.
    let trials = orders.iter().flat_map(|order| [(order, true), (order, false)]).map(|(order, spread)| {
        let mut room = room.clone();
        for other in order {
            place_against(&mut room, other, spread && other.own.is_some(), &replica, &exposed);
        }
        let unplaced = room.place(victim.shape, victim.count, true);
        (room, unplaced)
    });
    trials.filter(|(_, unplaced)| *unplaced > 0).max_by_key(|(_, unplaced)| *unplaced)
}

/// A near tie goes to the site, of those `exposed`, where it costs `victim` the most places.
fn place_against(
    room: &mut Room<'_>,
    entrant: &Entrant<'_>,
    spread: bool,
    victim: &Replica<'_, '_>,
    exposed: &[usize],
) {
    let (mut placer, requests) = (Placer::new(room, entrant.shape, spread), room.requests_of(entrant.shape));
    for _ in 0..entrant.count {
        let Some((best, top)) = placer.best(room) else { return };
        let harms = exposed.iter().filter_map(|index| {
            let (free, score) = (room.nodes.get(*index)?.free, placer.score(room, *index)?);
            let [before, after] = [free, free - requests].map(|free| free.copies_of(&victim.requests));
            (before > 0 && score >= top - NEAR_TIE).then_some((before - after, score, *index))
        });
        let site = harms.max().map_or(best, |(.., index)| index);
        placer.put(room, site);
    }
}
