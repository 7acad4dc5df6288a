//! Moves one lease to new commit levels, or back, by a change of its record.
//!
//! A service that can be resized in place gets its new requests noted under its template's digest. One that needs new
//! pods gets a new template, in a new revision. Either way the record gets a [`Tuned`] note, from which the driver
//! knows the lease's wave and an abort knows the way back.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    effect::{LeaseOutcome, ServiceEffect, TuningGoal},
    health,
    leases::moved_by,
};
use crate::{
    base::rejection::Rejection,
    capacity::allocation::Allocation,
    intake::{admission::Admission, change::RecordChange},
    observed::lease::Observed,
    record::{
        cause::Cause,
        position::Phase,
        requests::Requests,
        revision::Revision,
        template::{PinnedTemplate, Rendering, TemplateId},
        tenancy::{DesiredState, LeaseRecord, TenancySpec, Tuned},
        tuning::{LevelChange, TuningOptions},
    },
};

/// The change to store, and the lease's new allocation if that change has a new revision.
pub(crate) type LeaseMove = (RecordChange, Option<Allocation>);

/// Moves the lease the way that `change` is going: to its levels, or back if it is being aborted.
pub(crate) fn next(
    admission: &Admission<'_>,
    record: &LeaseRecord,
    change: &LevelChange,
) -> Result<LeaseMove, Rejection> {
    if change.position.phase == Phase::Aborting {
        Ok(move_back(admission, record, change))
    } else {
        move_forward(admission, record, change)
    }
}

fn move_forward(admission: &Admission<'_>, record: &LeaseRecord, change: &LevelChange) -> Result<LeaseMove, Rejection> {
    let goal = TuningGoal::new(admission.settings, change.means);
    let mut tuned = new_note(admission, record, change);
    let mut spec = record.spec.clone();

    tuned.tightened = goal.tightens_policies(admission.observed);
    if tuned.tightened
        && let Some(adopted) = &mut spec.adopted
    {
        adopted.tightened = true;
    }

    let effects = goal.all_effects(admission.observed);
    let mut to_restart = Vec::new();
    for effect in effects.iter().filter(|effect| effect.changes_pods()) {
        note_requests(&mut tuned.before, effect.pinned, Requests::of(effect.before));
        if effect.outcome == LeaseOutcome::Restarted {
            to_restart.push(effect);
        } else {
            note_requests(&mut spec.requests, effect.pinned, Requests::of(effect.after));
        }
    }

    let (mut record_change, allocation) = match admission.observed.revision(record.spec.revision) {
        Some(current) if !to_restart.is_empty() => {
            let revision = with_new_templates(admission, current, &to_restart, &mut spec);
            let (record_change, allocation) = restart(admission, spec, revision, Cause::Tune)?;
            tuned.restarted_from = Some(record.spec.revision);
            tuned.revision = record_change.spec.revision;
            (record_change, allocation)
        }
        _ => (RecordChange::of_spec(spec), None),
    };
    record_change.spec.tuned = Some(tuned);
    Ok((record_change, allocation))
}

/// Puts back what `change` moved. Templates that were made during it are resized to the levels in effect.
fn move_back(admission: &Admission<'_>, record: &LeaseRecord, change: &LevelChange) -> LeaseMove {
    let mut spec = record.spec.clone();

    let in_place_only = TuningOptions { allow_restarts: false, ..change.means };
    for effect in TuningGoal::new(admission.settings, in_place_only).all_effects(admission.observed) {
        if effect.changes_pods() && !predates_change(admission.observed, record, &effect, change) {
            note_requests(&mut spec.requests, effect.pinned, Requests::of(effect.after));
        }
    }

    let mut restarted = None;
    if let Some(tuned) = moved_by(record, change) {
        spec.requests.extend(tuned.before.clone());
        if tuned.tightened
            && let Some(adopted) = &mut spec.adopted
        {
            adopted.tightened = false;
        }
        if let Some(old) = revision_to_restore(admission.observed, record, tuned) {
            // With no room for the old pods, the lease is better off as it is.
            restarted = restart(admission, spec.clone(), old.clone(), Cause::TuneAbort).ok();
        }
    }

    let (mut record_change, allocation) = restarted.unwrap_or_else(|| (RecordChange::of_spec(spec), None));
    let revision = record_change.spec.revision;
    record_change.spec.tuned = Some(Tuned { wave: None, revision, ..new_note(admission, record, change) });
    (record_change, allocation)
}

/// The note of a move in the current wave, with how the lease is doing before it. It lists nothing to undo yet.
fn new_note(admission: &Admission<'_>, record: &LeaseRecord, change: &LevelChange) -> Tuned {
    Tuned {
        change: change.id.clone(),
        wave: Some(change.wave()),
        at: Time(admission.now),
        revision: record.spec.revision,
        restarted_from: None,
        before: BTreeMap::new(),
        was_healthy: health::is_healthy(admission.observed, admission.now),
        tightened: false,
        restarts: health::restart_counts(admission.observed),
    }
}

/// Notes `requests` under the template's digest, if it has one.
fn note_requests(by_digest: &mut BTreeMap<TemplateId, Requests>, pinned: &PinnedTemplate, requests: Requests) {
    if let Some(digest) = &pinned.id {
        by_digest.insert(digest.clone(), requests);
    }
}

/// A copy of `current` in which the services of `effects` are rendered again, with the settings in effect.
///
/// A new template may be one that an earlier change resized, so any requests that `spec` has for it are removed.
fn with_new_templates(
    admission: &Admission<'_>,
    current: &Revision,
    effects: &[&ServiceEffect<'_>],
    spec: &mut TenancySpec,
) -> Revision {
    let mut revision = current.clone();
    for ServiceEffect { service, pinned, .. } in effects {
        let rendering = Rendering { expands_env: spec.adopted.is_some(), ..pinned.same_hardware(service) };
        let template = PinnedTemplate::new(&revision.lease, revision.group(), service, admission.settings, &rendering);
        if let Some(digest) = &template.id {
            spec.requests.remove(digest);
        }
        revision.templates.insert(service.name.clone(), template);
    }
    revision
}

/// Makes `spec` want `content` as its next revision, unless that revision's pods would find no room.
fn restart(
    admission: &Admission<'_>,
    spec: TenancySpec,
    content: Revision,
    cause: Cause,
) -> Result<LeaseMove, Rejection> {
    let revision = content.renumbered(spec.revision.saturating_add(1));
    let mut change = RecordChange::with_revision(
        revision.clone(),
        spec,
        cause,
        "",
        admission.observed,
        admission.settings,
        admission.now,
    )?;
    admission.require_room(&change.spec, &revision)?;
    admission.allow(&mut change, &revision)?;
    let allocation = admission.allocation(&change.spec, &revision);
    Ok((change, Some(allocation)))
}

/// Whether a revision from before `change` has the template that `effect` is about.
fn predates_change(
    observed: &Observed,
    record: &LeaseRecord,
    effect: &ServiceEffect<'_>,
    change: &LevelChange,
) -> bool {
    let older = record.spec.revisions.iter().filter(|entry| entry.created_at < change.started_at);
    older
        .filter_map(|entry| observed.revision(entry.number)?.templates.get(&effect.service.name))
        .any(|pinned| pinned.id == effect.pinned.id)
}

/// The revision whose pods the move replaced, unless the lease has been updated or suspended since.
fn revision_to_restore<'a>(observed: &'a Observed, record: &LeaseRecord, tuned: &Tuned) -> Option<&'a Revision> {
    if record.spec.revision != tuned.revision || record.spec.state != DesiredState::Active {
        return None;
    }
    observed.revision(tuned.restarted_from?)
}
