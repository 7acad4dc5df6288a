//! Moves one lease to new levels, and back, by a change of its record.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    effect::{Effect, LeaseOutcome, TuningGoal},
    health,
};
use crate::{
    base::rejection::Rejection,
    capacity::allocation::Allocation,
    intake::{admission::Admission, change::RecordChange},
    record::{
        cause::Cause,
        position::Phase,
        requests::Requests,
        revision::Revision,
        template::{PinnedTemplate, Rendering},
        tenancy::{DesiredState, LeaseRecord, Tuned},
        tuning::{self, TuningOptions},
    },
};

/// What to store, and what the lease will hold if that has a new revision.
pub(crate) type Shift = (RecordChange, Option<Allocation>);

fn requests<'a>(
    effects: impl Iterator<Item = &'a Effect<'a>>,
    side: fn(&Effect<'_>) -> Requests,
) -> BTreeMap<String, Requests> {
    effects.filter_map(|effect| Some((effect.pinned.digest.clone()?, side(effect)))).collect()
}

fn mark(admission: &Admission<'_>, record: &LeaseRecord, change: &tuning::LevelChange) -> Tuned {
    Tuned {
        change: change.id.clone(),
        wave: Some(change.wave()),
        at: Time(admission.now),
        revision: record.spec.revision,
        restarted_from: None,
        before: BTreeMap::new(),
        was_healthy: health::is_healthy(admission.observed, admission.now),
        tightened: false,
        restarts: health::baseline(admission.observed),
    }
}

/// The record with a revision that has `templates`, unless its pods would find no room.
fn restart(
    admission: &Admission<'_>,
    record: &LeaseRecord,
    change: &RecordChange,
    templates: Revision,
    cause: Cause,
) -> Result<Shift, Rejection> {
    let revision = Revision { number: record.spec.revision.saturating_add(1), ..templates };
    let mut change = RecordChange::listing(
        revision.clone(),
        change.spec.clone(),
        (cause, ""),
        admission.observed,
        admission.settings,
        admission.now,
    )?;
    admission.require_room(&change.spec, &revision)?;
    admission.allow(&mut change, &revision)?;
    let allocation = admission.allocation(&change.spec, &revision);
    Ok((change, Some(allocation)))
}

/// Moves the lease the way that `change` is going.
pub(crate) fn next(
    admission: &Admission<'_>,
    record: &LeaseRecord,
    change: &tuning::LevelChange,
) -> Result<Shift, Rejection> {
    if change.position.phase == Phase::Aborting {
        Ok(back(admission, record, change))
    } else {
        forward(admission, record, change)
    }
}

fn forward(admission: &Admission<'_>, record: &LeaseRecord, change: &tuning::LevelChange) -> Result<Shift, Rejection> {
    let goal = TuningGoal::new(admission.settings, change.means);
    let effects = goal.all_effects(admission.observed);
    let (restarted, resized): (Vec<_>, Vec<_>) =
        effects.iter().filter(|e| e.moves()).partition(|e| e.outcome == LeaseOutcome::Restarted);
    let mut tuned = Tuned {
        before: requests(effects.iter().filter(|e| e.moves()), |e| Requests::of(e.before)),
        tightened: goal.tightens(admission.observed),
        ..mark(admission, record, change)
    };
    let mut shift = (RecordChange::of_spec(record.spec.clone()), None);
    shift.0.spec.adopted.iter_mut().for_each(|adopted| adopted.tightened |= tuned.tightened);
    shift.0.spec.requests.extend(requests(resized.into_iter(), |effect| Requests::of(effect.after)));
    if let Some(mut revision) =
        admission.observed.revision(record.spec.revision).filter(|_| !restarted.is_empty()).cloned()
    {
        for Effect { service, pinned, .. } in restarted {
            let rendering = Rendering {
                gpu: pinned.gpu.clone(),
                expands_env: record.spec.adopted.is_some(),
                ..Rendering::default()
            };
            let new = PinnedTemplate::new(&revision.lease, revision.group(), service, admission.settings, &rendering);
            // The new template may be one that an earlier change resized.
            new.digest.as_ref().map(|digest| shift.0.spec.requests.remove(digest));
            revision.templates.insert(service.name.clone(), new);
        }
        shift = restart(admission, record, &shift.0, revision, Cause::Tune)?;
        (tuned.restarted_from, tuned.revision) = (Some(record.spec.revision), shift.0.spec.revision);
    }
    shift.0.spec.tuned = Some(tuned);
    Ok(shift)
}

/// Puts back what `change` moved. Templates that were made during it are resized to the levels in effect.
fn back(admission: &Admission<'_>, record: &LeaseRecord, change: &tuning::LevelChange) -> Shift {
    let moved = record.spec.tuned.as_ref().filter(|tuned| tuned.change == change.id);
    let effects = TuningGoal::new(admission.settings, TuningOptions { allow_restarts: false, ..change.means })
        .all_effects(admission.observed);
    let is_new = |effect: &&Effect<'_>| {
        let older = record.spec.revisions.iter().filter(|entry| entry.created_at < change.started_at);
        let mut older =
            older.filter_map(|entry| admission.observed.revision(entry.number)?.templates.get(&effect.service.name));
        older.all(|pinned| pinned.digest != effect.pinned.digest)
    };
    let mut plain = RecordChange::of_spec(record.spec.clone());
    plain
        .spec
        .requests
        .extend(requests(effects.iter().filter(is_new).filter(|e| e.moves()), |effect| Requests::of(effect.after)));
    plain.spec.requests.extend(moved.map(|tuned| tuned.before.clone()).unwrap_or_default());
    plain.spec.adopted.iter_mut().for_each(|adopted| adopted.tightened &= !moved.is_some_and(|tuned| tuned.tightened));

    let untouched =
        moved.filter(|tuned| tuned.revision == record.spec.revision && record.spec.state == DesiredState::Active);
    let old = untouched.and_then(|tuned| admission.observed.revision(tuned.restarted_from?));
    // With no room for the old pods, the lease is better off as it is.
    let restarted = old.and_then(|old| restart(admission, record, &plain, old.clone(), Cause::TuneAbort).ok());
    let mut shift = restarted.unwrap_or((plain, None));
    shift.0.spec.tuned = Some(Tuned { wave: None, revision: shift.0.spec.revision, ..mark(admission, record, change) });
    shift
}
