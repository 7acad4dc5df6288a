//! Which leases to ask the chain about, and how many may be removed.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    time::{Duration, Instant},
};

use crate::lease::LeaseId;

/// How many leases one round asks about, so that a list that comes back empty does not flood the node.
const MAX_LOOKUPS_PER_ROUND: usize = 250;
/// How long a lease that was never seen on chain is left unasked.
const NEVER_ON_CHAIN_PAUSE: Duration = Duration::from_mins(10);
/// The period that `chain-max-removals` applies to.
const REMOVAL_PERIOD: Duration = Duration::from_mins(1);

/// What the follower remembers between rounds.
#[derive(Default)]
pub(super) struct Watchlist {
    leases: HashMap<LeaseId, WatchedLease>,
    /// When each of the recent removals was made.
    removals: VecDeque<Instant>,
}

/// What is known of one running lease.
#[derive(Default)]
struct WatchedLease {
    /// Whether it has ever been known to be on chain.
    was_on_chain: bool,
    /// When the chain was last asked about it, unless it has been listed since.
    asked_at: Option<Instant>,
    /// Whether the chain said then that it has no such lease.
    was_absent: bool,
}

impl WatchedLease {
    /// Whether it is left unasked for now, as the chain has never known it.
    fn is_paused(&self, now: Instant) -> bool {
        let was_asked_lately = self.asked_at.is_some_and(|asked_at| now < asked_at + NEVER_ON_CHAIN_PAUSE);
        self.was_absent && !self.was_on_chain && was_asked_lately
    }
}

/// A lease that runs here.
pub(super) struct RunningLease {
    pub id: LeaseId,
    /// Whether its manifest came through the gateway.
    pub came_from_chain: bool,
    /// Whether the latest list of open leases has it.
    pub is_listed: bool,
}

impl Watchlist {
    /// Picks the leases to ask about: those that the list leaves out, with the longest unasked first. It also forgets
    /// the leases that no longer run.
    pub fn due(&mut self, running: Vec<RunningLease>, now: Instant) -> Vec<LeaseId> {
        let mut known = mem::take(&mut self.leases);
        let mut due = Vec::new();
        for RunningLease { id, came_from_chain, is_listed } in running {
            let mut entry = known.remove(&id).unwrap_or_default();
            entry.was_on_chain |= came_from_chain || is_listed;
            if is_listed {
                entry.asked_at = None;
            } else if !entry.is_paused(now) {
                due.push((entry.asked_at, id.clone()));
            }
            self.leases.insert(id, entry);
        }
        due.sort();
        due.into_iter().take(MAX_LOOKUPS_PER_ROUND).map(|(_, id)| id).collect()
    }

    /// Notes that the chain was asked about a lease, and whether it said that there is none.
    pub fn note_asked(&mut self, id: &LeaseId, was_absent: bool, now: Instant) {
        if let Some(entry) = self.leases.get_mut(id) {
            entry.asked_at = Some(now);
            entry.was_absent = was_absent;
        }
    }

    /// Counts a removal, unless there have been `max` in the last minute.
    pub fn admit_removal(&mut self, max: usize, now: Instant) -> bool {
        self.removals.retain(|time| now < *time + REMOVAL_PERIOD);
        let is_allowed = self.removals.len() < max;
        if is_allowed {
            self.removals.push_back(now);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn unlisted(count: u64, came_from_chain: bool) -> Vec<RunningLease> {
        let id = |dseq| LeaseId::example().to_string().replacen("/1/", &format!("/{dseq}/"), 1).parse().unwrap();
        (1..=count).map(|dseq| RunningLease { id: id(dseq), came_from_chain, is_listed: false }).collect()
    }

    #[test]
    fn every_unlisted_lease_gets_its_turn_and_one_that_was_never_on_chain_rests() {
        for (came_from_chain, expected) in [(true, [250, 250, 250]), (false, [250, 50, 0])] {
            let mut list = Watchlist::default();
            let start = Instant::now();
            let mut asked = HashSet::new();
            let rounds = [0, 1, 2].map(|round| {
                let now = start + Duration::from_secs(round);
                let due = list.due(unlisted(300, came_from_chain), now);
                for id in &due {
                    list.note_asked(id, true, now);
                    asked.insert(id.clone());
                }
                due.len()
            });
            assert_eq!((rounds, asked.len()), (expected, 300));
        }
    }

    #[test]
    fn removals_are_capped_for_each_minute() {
        let mut list = Watchlist::default();
        let start = Instant::now();
        let mut allowed = |second| {
            let now = start + Duration::from_secs(second);
            (0..5).map(|_| usize::from(list.admit_removal(3, now))).sum::<usize>()
        };
        assert_eq!([allowed(0), allowed(59), allowed(60)], [3, 0, 3]);
    }
}
