//! The next thing to do in a change. A wave's members are the leases whose own records say so, so a change goes on
//! rightly from wherever it was cut off.

use std::time::Duration;

use jiff::Timestamp;

use super::{Leases, effect::TuningGoal, health};
use crate::{
    base::time::later,
    observed::lease::Observed,
    record::{
        position::Phase,
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord, Tuned},
        tuning::LevelChange,
    },
    settings::Settings,
    steps::{self, Clock, GoalStatus, StepKind},
};

/// Each wave has this many times the leases of the one before.
const GROWTH: u32 = 3;
const SHOWN_FAILURES: usize = 3;

#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    Wait,
    /// Move the leases in these namespaces.
    Shift(Vec<String>),
    Store(Box<LevelChange>),
}

fn count(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn open(leases: &Leases) -> impl Iterator<Item = (&String, &Observed, &LeaseRecord)> {
    let recorded =
        leases.iter().filter_map(|(namespace, observed)| Some((namespace, &**observed, observed.readable_record()?)));
    recorded.filter(|(.., record)| record.spec.state != DesiredState::Closed)
}

fn tuned<'a>(record: &'a LeaseRecord, change: &LevelChange) -> Option<&'a Tuned> {
    record.spec.tuned.as_ref().filter(|tuned| tuned.change == change.id)
}

/// The planned sizes of the waves from number `first` on.
pub(super) fn waves(leases: usize, first: u32) -> Vec<u32> {
    steps::waves(count(leases), GROWTH.saturating_pow(first), GROWTH)
}

/// The leases that are still to be moved. Healthy ones come first, as only they can show harm.
pub(super) fn candidates<'a>(
    change: &LevelChange,
    leases: &'a Leases,
    settings: &Settings,
    now: Timestamp,
) -> Vec<&'a String> {
    let goal = TuningGoal::new(settings, change.means);
    let mut waiting: Vec<_> = open(leases)
        .filter(|(namespace, observed, record)| {
            tuned(record, change).is_none() && !change.excused.contains(namespace) && goal.moves(observed)
        })
        .map(|(namespace, observed, record)| (!health::is_healthy(observed, now), record.spec.lease.dseq(), namespace))
        .collect();
    waiting.sort_unstable();
    waiting.into_iter().map(|(.., namespace)| namespace).collect()
}

/// The leases of the current wave, each with how it is doing.
pub(crate) fn members<'a>(change: &LevelChange, leases: &'a Leases) -> Vec<(&'a String, &'a LeaseRecord, GoalStatus)> {
    let mut members: Vec<_> = open(leases)
        .filter_map(|(namespace, observed, record)| {
            let tuned = tuned(record, change).filter(|tuned| tuned.wave == Some(change.wave()))?;
            Some((namespace, record, health::judge(observed, record, tuned)))
        })
        .collect();
    members.sort_by_key(|(_, record, _)| &record.spec.lease);
    members
}

/// The pods whose nodes have no room for the requests that they should have.
pub(crate) fn deferred_pods(leases: &Leases) -> usize {
    open(leases)
        .flat_map(|(_, observed, record)| health::unresized(observed, record))
        .filter(|pod| pod.size.obstacle.is_some())
        .count()
}

pub(crate) fn next(change: &LevelChange, leases: &Leases, settings: &Settings, clock: &Clock) -> Next {
    let next = match change.position.phase {
        Phase::Running if change.filled <= change.wave() => fill(change, leases, settings, clock.now),
        Phase::Running => Next::Store(watch(change, leases, clock).into()),
        Phase::Aborting => unwind(change, leases, clock),
        _ => Next::Wait,
    };
    if matches!(&next, Next::Store(same) if **same == *change) { Next::Wait } else { next }
}

fn fill(change: &LevelChange, leases: &Leases, settings: &Settings, now: Timestamp) -> Next {
    let (wave, moved) = (change.wave(), count(members(change, leases).len()));
    let waiting = candidates(change, leases, settings, now);
    let places = GROWTH.saturating_pow(wave).saturating_sub(moved) as usize;
    if places > 0 && !waiting.is_empty() {
        return Next::Shift(waiting.into_iter().take(places).cloned().collect());
    }
    let mut next = change.clone();
    next.waves.truncate(wave as usize);
    if moved == 0 {
        next.position = change.position.stopped(Phase::Done, String::new(), now);
    } else {
        next.waves.extend([moved].into_iter().chain(waves(waiting.len(), wave + 1)));
        next.filled = wave + 1;
    }
    Next::Store(next.into())
}

fn watch(change: &LevelChange, leases: &Leases, clock: &Clock) -> LevelChange {
    let (mut failed, mut unmet) = (Vec::new(), Vec::new());
    for (namespace, record, finding) in
        members(change, leases).into_iter().filter(|(namespace, ..)| !change.excused.contains(namespace))
    {
        match finding {
            GoalStatus::Failed(cause) => failed.push((namespace, format!("lease {}: {cause}", record.spec.lease))),
            GoalStatus::Unmet(cause) => unmet.push((namespace, format!("lease {}: {cause}", record.spec.lease))),
            GoalStatus::Met => {}
        }
    }
    let causes = |leases: &[(&String, String)]| {
        leases.iter().take(SHOWN_FAILURES).map(|(_, cause)| cause.as_str()).collect::<Vec<_>>().join("; ")
    };
    let (finding, culprits) = match unmet.as_slice() {
        _ if count(failed.len()) > change.pace.tolerate => (GoalStatus::Failed(causes(&failed)), failed),
        [] => (GoalStatus::Met, unmet),
        _ => (GoalStatus::Unmet(causes(&unmet)), unmet),
    };
    let mut next =
        LevelChange { position: change.position.advanced(&change.steps(), finding, clock), ..change.clone() };
    if next.position.phase == Phase::Halted {
        next.excused.extend(culprits.into_iter().map(|(namespace, _)| namespace.clone()));
    }
    next
}

/// Halts `change` at a lease that cannot be moved.
pub(crate) fn refused(change: &LevelChange, record: &LeaseRecord, cause: &str, now: Timestamp) -> LevelChange {
    let mut next = change.clone();
    next.position =
        change.position.stopped(Phase::Halted, format!("lease {} is left as it is: {cause}", record.spec.lease), now);
    next.excused.push(record.spec.lease.namespace());
    next
}

/// All at once, since the old levels are known to work.
fn unwind(change: &LevelChange, leases: &Leases, clock: &Clock) -> Next {
    let is_touched = |record: &LeaseRecord| match tuned(record, change) {
        Some(tuned) => tuned.wave.is_some(),
        None => record.spec.revisions.last().is_some_and(|entry| entry.created_at >= change.started_at),
    };
    let touched: Vec<String> =
        open(leases).filter(|(.., record)| is_touched(record)).map(|(namespace, ..)| namespace.clone()).collect();
    if !touched.is_empty() {
        return Next::Shift(touched);
    }
    let is_busy = open(leases).filter(|(.., record)| tuned(record, change).is_some()).any(|(_, observed, record)| {
        let is_restarting = record.spec.state == DesiredState::Active
            && record.status.state_of(record.spec.revision) == RevisionState::Pending;
        is_restarting || health::unresized(observed, record).any(|pod| pod.ready && pod.size.obstacle.is_none())
    });
    if is_busy && clock.now < later(change.position.since.0.max(clock.timeouts_start_at), clock.patience) {
        return Next::Wait;
    }
    Next::Store(
        LevelChange { position: change.position.stopped(Phase::Aborted, String::new(), clock.now), ..change.clone() }
            .into(),
    )
}

impl LevelChange {
    pub fn steps(&self) -> Vec<StepKind> {
        let soak = StepKind::Soak(Duration::from_secs(self.pace.soak_seconds.into()));
        self.waves.iter().flat_map(|_| [StepKind::Reach, soak]).collect()
    }
}
