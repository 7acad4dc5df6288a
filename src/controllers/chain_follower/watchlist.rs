//! Which leases to ask the chain about, and how many may be removed.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    time::{Duration, Instant},
};

use crate::lease::LeaseId;

/// How many leases one round asks about, so that a list that comes back empty does not flood the node.
const MAX_LOOKUPS_PER_ROUND: usize = 250;
/// How many leases a round asks about after its listing has failed. The node may be overloaded.
const MAX_LOOKUPS_WITHOUT_LISTING: usize = 25;
/// How long a lease whose state is known is left unasked while listings fail.
const PAUSE_WITHOUT_LISTING: Duration = Duration::from_mins(5);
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
    /// What the chain said then.
    answer: LookupAnswer,
    /// Whether any look-up of it has got an answer.
    was_answered: bool,
}

/// What came of asking the chain about one lease.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum LookupAnswer {
    #[default]
    Failed,
    Ended,
    Open,
    /// It has no such lease.
    Absent,
}

impl WatchedLease {
    /// Whether it is left unasked for now: the chain has never known it, or it was open lately and there is no listing
    /// that leaves it out.
    fn is_paused(&self, has_listing: bool, now: Instant) -> bool {
        let pause = match self.answer {
            LookupAnswer::Absent if !self.was_on_chain => NEVER_ON_CHAIN_PAUSE,
            LookupAnswer::Open | LookupAnswer::Absent if !has_listing => PAUSE_WITHOUT_LISTING,
            _ => return false,
        };
        self.asked_at.is_some_and(|asked_at| now < asked_at + pause)
    }
}

/// A lease that runs here, or that waits for its manifest.
pub(super) struct RunningLease {
    pub id: LeaseId,
    /// Whether its manifest came through the gateway.
    pub came_from_chain: bool,
    /// Whether the latest list of open leases has it.
    pub is_listed: bool,
}

impl Watchlist {
    /// Picks the leases to ask about: those that the list leaves out, with the longest unasked first. It also forgets
    /// the leases that no longer run. `has_listing` is whether this round's listing has succeeded.
    pub fn due(&mut self, running: Vec<RunningLease>, has_listing: bool, now: Instant) -> Vec<LeaseId> {
        let mut known = mem::take(&mut self.leases);
        let mut due = Vec::new();
        for RunningLease { id, came_from_chain, is_listed } in running {
            let mut entry = known.remove(&id).unwrap_or_default();
            entry.was_on_chain |= came_from_chain || is_listed;
            if is_listed {
                entry.asked_at = None;
            } else if !entry.is_paused(has_listing, now) {
                due.push((entry.asked_at, id.clone()));
            }
            self.leases.insert(id, entry);
        }
        due.sort();
        let max = if has_listing { MAX_LOOKUPS_PER_ROUND } else { MAX_LOOKUPS_WITHOUT_LISTING };
        due.into_iter().take(max).map(|(_, id)| id).collect()
    }

    /// Notes that the chain was asked about a lease.
    pub fn note_asked(&mut self, id: &LeaseId, answer: LookupAnswer, now: Instant) {
        if let Some(entry) = self.leases.get_mut(id) {
            entry.asked_at = Some(now);
            entry.answer = answer;
            entry.was_answered |= answer != LookupAnswer::Failed;
        }
    }

    /// Whether the chain has answered a look-up of every lease.
    pub fn has_every_answer(&self) -> bool {
        self.leases.values().all(|lease| lease.was_answered)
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
                let due = list.due(unlisted(300, came_from_chain), true, now);
                for id in &due {
                    list.note_asked(id, LookupAnswer::Absent, now);
                    asked.insert(id.clone());
                }
                due.len()
            });
            assert_eq!((rounds, asked.len()), (expected, 300));
        }
    }

    #[test]
    fn without_a_listing_few_leases_are_asked_about_and_each_seldom() {
        let mut list = Watchlist::default();
        let start = Instant::now();
        let rounds = [0, 30, 60, 90, 300].map(|second| {
            let now = start + Duration::from_secs(second);
            let due = list.due(unlisted(60, true), false, now);
            for id in &due {
                list.note_asked(id, LookupAnswer::Open, now);
            }
            (due.len(), list.has_every_answer())
        });
        assert_eq!(rounds, [(25, false), (25, false), (10, true), (0, true), (25, true)]);
    }

    #[test]
    fn a_look_up_that_fails_is_no_answer() {
        let mut list = Watchlist::default();
        let now = Instant::now();
        let complete = [LookupAnswer::Failed, LookupAnswer::Ended, LookupAnswer::Failed].map(|answer| {
            let [id] = list.due(unlisted(1, true), false, now).try_into().unwrap();
            list.note_asked(&id, answer, now);
            list.has_every_answer()
        });
        assert_eq!(complete, [false, true, true]);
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
