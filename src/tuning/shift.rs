//! Moves one lease to new levels, and back, by a change of its record.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    effect::{Effect, Goal, Outcome},
    health,
};
use crate::{
    base::rejection::Rejection,
    capacity::allocation::Holding,
    intake::{admission::Gate, change::Change},
    record::{
        cause::Cause,
        position::Phase,
        requests::Requests,
        revision::Revision,
        template::{Pin, Rendering},
        tenancy::{Record, Tuned, Wanted},
        tuning::{self, Means},
    },
};

/// What to store, and what the lease will hold if that has a new revision.
pub(crate) type Shift = (Change, Option<Holding>);

fn requests<'a>(
    effects: impl Iterator<Item = &'a Effect<'a>>,
    side: fn(&Effect<'_>) -> Requests,
) -> BTreeMap<String, Requests> {
    effects.filter_map(|effect| Some((effect.pin.digest.clone()?, side(effect)))).collect()
}

fn mark(gate: &Gate<'_>, record: &Record, change: &tuning::Change) -> Tuned {
    Tuned {
        change: change.id.clone(),
        wave: Some(change.wave()),
        at: Time(gate.now),
        revision: record.spec.revision,
        restarted_from: None,
        before: BTreeMap::new(),
        was_healthy: health::is_healthy(gate.observed, gate.now),
        tightened: false,
        restarts: health::baseline(gate.observed),
    }
}

/// The record with a revision that has `pins`, unless its pods would find no room.
fn restart(
    gate: &Gate<'_>,
    record: &Record,
    change: &Change,
    pins: Revision,
    cause: Cause,
) -> Result<Shift, Rejection> {
    let revision = Revision { number: record.spec.revision.saturating_add(1), ..pins };
    let mut change =
        Change::listing(revision.clone(), change.spec.clone(), (cause, ""), gate.observed, gate.settings, gate.now)?;
    gate.require_room(&change.spec, &revision)?;
    gate.allow(&mut change, &revision)?;
    let holding = gate.holding(&change.spec, &revision);
    Ok((change, Some(holding)))
}

/// Moves the lease the way that `change` is going.
pub(crate) fn next(gate: &Gate<'_>, record: &Record, change: &tuning::Change) -> Result<Shift, Rejection> {
    if change.position.phase == Phase::Aborting {
        Ok(back(gate, record, change))
    } else {
        forward(gate, record, change)
    }
}

fn forward(gate: &Gate<'_>, record: &Record, change: &tuning::Change) -> Result<Shift, Rejection> {
    let goal = Goal::new(gate.settings, change.means);
    let effects = goal.all_effects(gate.observed);
    let (restarted, resized): (Vec<_>, Vec<_>) =
        effects.iter().filter(|e| e.moves()).partition(|e| e.outcome == Outcome::Restarted);
    let mut tuned = Tuned {
        before: requests(effects.iter().filter(|e| e.moves()), |e| Requests::of(e.before)),
        tightened: goal.tightens(gate.observed),
        ..mark(gate, record, change)
    };
    let mut shift = (Change::of_spec(record.spec.clone()), None);
    shift.0.spec.adopted.iter_mut().for_each(|adopted| adopted.tightened |= tuned.tightened);
    shift.0.spec.requests.extend(requests(resized.into_iter(), |effect| Requests::of(effect.after)));
    if let Some(mut revision) = gate.observed.revision(record.spec.revision).filter(|_| !restarted.is_empty()).cloned()
    {
        for Effect { service, pin, .. } in restarted {
            let rendering =
                Rendering { card: pin.gpu.clone(), expands_env: record.spec.adopted.is_some(), ..Rendering::default() };
            let new = Pin::new(&revision.lease, revision.group(), service, gate.settings, &rendering);
            // The new template may be one that an earlier change resized.
            new.digest.as_ref().map(|digest| shift.0.spec.requests.remove(digest));
            revision.pins.insert(service.name.clone(), new);
        }
        shift = restart(gate, record, &shift.0, revision, Cause::Tune)?;
        (tuned.restarted_from, tuned.revision) = (Some(record.spec.revision), shift.0.spec.revision);
    }
    shift.0.spec.tuned = Some(tuned);
    Ok(shift)
}

/// Puts back what `change` moved. Templates that were made during it are resized to the levels in effect.
fn back(gate: &Gate<'_>, record: &Record, change: &tuning::Change) -> Shift {
    let moved = record.spec.tuned.as_ref().filter(|tuned| tuned.change == change.id);
    let effects = Goal::new(gate.settings, Means { allow_restarts: false, ..change.means }).all_effects(gate.observed);
    let is_new = |effect: &&Effect<'_>| {
        let older = record.spec.revisions.iter().filter(|entry| entry.created_at < change.started_at);
        let mut older = older.filter_map(|entry| gate.observed.revision(entry.number)?.pins.get(&effect.service.name));
        older.all(|pin| pin.digest != effect.pin.digest)
    };
    let mut plain = Change::of_spec(record.spec.clone());
    plain
        .spec
        .requests
        .extend(requests(effects.iter().filter(is_new).filter(|e| e.moves()), |effect| Requests::of(effect.after)));
    plain.spec.requests.extend(moved.map(|tuned| tuned.before.clone()).unwrap_or_default());
    plain.spec.adopted.iter_mut().for_each(|adopted| adopted.tightened &= !moved.is_some_and(|tuned| tuned.tightened));

    let untouched = moved.filter(|tuned| tuned.revision == record.spec.revision && record.spec.state == Wanted::Active);
    let old = untouched.and_then(|tuned| gate.observed.revision(tuned.restarted_from?));
    // With no room for the old pods, the lease is better off as it is.
    let restarted = old.and_then(|old| restart(gate, record, &plain, old.clone(), Cause::TuneAbort).ok());
    let mut shift = restarted.unwrap_or((plain, None));
    shift.0.spec.tuned = Some(Tuned { wave: None, revision: shift.0.spec.revision, ..mark(gate, record, change) });
    shift
}
