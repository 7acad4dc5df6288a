//! Which leases to ask the chain about, and how many may be removed.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use crate::lease::LeaseId;

/// Of one round, so that a list that comes back empty does not flood the node.
const MAX_QUESTIONS: usize = 250;
/// How long a lease that was never seen on chain is left unasked.
const STRANGER_PAUSE: Duration = Duration::from_mins(10);
const REMOVAL_PERIOD: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct Watchlist {
    leases: HashMap<LeaseId, Entry>,
    removals: VecDeque<Instant>,
}

#[derive(Default)]
struct Entry {
    was_on_chain: bool,
    asked: Option<Instant>,
    was_absent: bool,
}

/// A lease that runs here.
pub(crate) struct Running {
    pub id: LeaseId,
    /// Its manifest came through the gateway.
    pub came_from_chain: bool,
    /// The latest list of open leases has it.
    pub is_listed: bool,
}

impl Watchlist {
    /// The leases that the list leaves out, those that have waited longest first.
    pub fn due(&mut self, running: Vec<Running>, now: Instant) -> Vec<LeaseId> {
        let (mut known, mut due) = (std::mem::take(&mut self.leases), Vec::new());
        for Running { id, came_from_chain, is_listed } in running {
            let mut entry = known.remove(&id).unwrap_or_default();
            entry.was_on_chain |= came_from_chain || is_listed;
            let rests = entry.was_absent
                && !entry.was_on_chain
                && entry.asked.is_some_and(|asked| now < asked + STRANGER_PAUSE);
            if is_listed {
                entry.asked = None;
            } else if !rests {
                due.push((entry.asked, id.clone()));
            }
            self.leases.insert(id, entry);
        }
        due.sort();
        due.into_iter().take(MAX_QUESTIONS).map(|(_, id)| id).collect()
    }

    pub fn note(&mut self, id: &LeaseId, was_absent: bool, now: Instant) {
        if let Some(entry) = self.leases.get_mut(id) {
            (entry.asked, entry.was_absent) = (Some(now), was_absent);
        }
    }

    /// Counts a removal, unless there have been `max` in the last minute.
    pub fn may_remove(&mut self, max: usize, now: Instant) -> bool {
        self.removals.retain(|time| now < *time + REMOVAL_PERIOD);
        let is_allowed = self.removals.len() < max;
        self.removals.extend(is_allowed.then_some(now));
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unlisted(count: u64, came_from_chain: bool) -> Vec<Running> {
        let id = |dseq| LeaseId::example().to_string().replacen("/1/", &format!("/{dseq}/"), 1).parse().unwrap();
        (1..=count).map(|dseq| Running { id: id(dseq), came_from_chain, is_listed: false }).collect()
    }

    #[test]
    fn every_unlisted_lease_gets_its_turn_and_one_that_was_never_on_chain_rests() {
        for (came_from_chain, expected) in [(true, [250, 250, 250]), (false, [250, 50, 0])] {
            let (mut list, start, mut asked) = (Watchlist::default(), Instant::now(), std::collections::HashSet::new());
            let rounds = [0, 1, 2].map(|round| {
                let now = start + Duration::from_secs(round);
                let due = list.due(unlisted(300, came_from_chain), now);
                for id in &due {
                    list.note(id, true, now);
                    asked.insert(id.clone());
                }
                due.len()
            });
            assert_eq!((rounds, asked.len()), (expected, 300));
        }
    }

    #[test]
    fn removals_are_capped_for_each_minute() {
        let (mut list, start) = (Watchlist::default(), Instant::now());
        let mut allowed = |second| (0..5).filter(|_| list.may_remove(3, start + Duration::from_secs(second))).count();
        assert_eq!([allowed(0), allowed(59), allowed(60)], [3, 0, 3]);
    }
}
