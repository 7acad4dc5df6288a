//! Gives a lease back to the Go provider. The record goes after all else, so a run that was cut off can be repeated.

use serde_json::{Map, Value};

use super::found::FoundMetadata;
use crate::{
    base::json::{at, put, text_at},
    builder::{
        Builder, Object, akash, attestation,
        imported::Imported,
        labels, network_policy,
        object::{Kind, ObjectKey},
    },
    observed::{
        lease::Observed,
        object::LiveObject,
        running::{self, Target},
    },
    plan::{
        adopted,
        context::PlanContext,
        operation::{Action, Existing, Graph, PatchedField},
        prune,
    },
    record::{
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord},
    },
    status::summary,
};

/// The plan that gives one lease back.
#[derive(Default)]
pub(crate) struct Handback {
    /// The operations, of which a lease that is the Go provider's already has none.
    pub graph: Graph,
    /// The pods that the Go provider will restart when it starts.
    pub restarts: Vec<String>,
}

/// Why a lease is left as it is.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HandbackError {
    /// Its record is missing or cannot be read. `status_message` is what its status says about that.
    #[error("{status_message}")]
    NoUsableRecord { status_message: String },
    #[error("an update or its close is under way; start the daemon, and let that end first")]
    Unsettled,
    #[error("its revision {number} cannot be read")]
    UnreadableRevision { number: u32 },
}

/// The plan that gives the `observed` lease back. `manifest` is its `Manifest` resource, if it has one.
pub(crate) fn plan(
    observed: &Observed,
    manifest: Option<&Value>,
    context: &PlanContext<'_>,
) -> Result<Handback, HandbackError> {
    let record = observed.readable_record();
    let has_lost_record = record.is_none() && observed.objects.values().any(|live| live.is_ours);
    if has_lost_record || observed.unreadable().is_some() {
        return Err(HandbackError::NoUsableRecord { status_message: summary::message(observed) });
    }
    let mut handback = match record {
        Some(record) if record.status.closed_at.is_none() => release_objects(observed, record, manifest, context)?,
        _ => Handback::default(),
    };
    let graph = &mut handback.graph;
    if let Some(record) = record {
        graph.add(Action::delete(Existing::tenancy(record)), &graph.ends());
    }
    prune::delete_revisions(graph, observed, &graph.ends(), |_, _| true);
    Ok(handback)
}

/// The plan that makes the lease's objects what the Go provider expects to find.
fn release_objects(
    observed: &Observed,
    record: &LeaseRecord,
    manifest: Option<&Value>,
    context: &PlanContext<'_>,
) -> Result<Handback, HandbackError> {
    let target = settled_target(observed, record)?;
    let group = target.group();
    let settings = adopted::settings(record, context.settings);
    let builder =
        Builder::new(&record.spec.lease, &group, &settings).with_gpus(target.gpus()).with_hardware(target.hardware());
    let templates = target.services.iter().map(|(service, pinned)| (service.name.clone(), pinned.template())).collect();
    let go_manifest = akash::manifest_for_the_go_provider(&builder, &templates);

    let mut graph = Graph::default();
    for object in builder.assemble(templates).all {
        let key = object.key();
        if object.kind.is_claim() && !observed.objects.contains_key(&key) && (context.claim_holder)(&key).is_none() {
            graph.add(create_unmarked(object), &[]);
        }
    }
    if manifest.is_none() {
        graph.add(create_unmarked(go_manifest.clone()), &[]);
    }

    let is_manifest_current =
        manifest.is_some_and(|manifest| Imported::read(manifest).is_ok_and(|found| found.is_of(&group)));
    // The Manifest's resource version, if this plan leaves that as it is.
    let mut manifest_version =
        manifest.map(|manifest| FoundMetadata::of(manifest).resource_version.unwrap_or_default());
    for (key @ (kind, _), live) in &observed.objects {
        let is_manifest = *kind == Kind::Manifest;
        if live.is_ours || (is_manifest && !is_manifest_current) {
            graph.add(release_object(key, live, &go_manifest), &[]);
            if is_manifest {
                manifest_version = None;
            }
        }
    }
    Ok(Handback { graph, restarts: restarted_pods(observed, manifest_version.as_deref()) })
}

/// What the lease runs, if it is not in the middle of a change. One that runs nothing goes back with its wanted revision.
fn settled_target<'a>(observed: &'a Observed, record: &LeaseRecord) -> Result<Target<'a>, HandbackError> {
    let LeaseRecord { spec, status, .. } = record;
    let is_updating = spec.state == DesiredState::Active && status.state_of(spec.revision) == RevisionState::Pending;
    if is_updating || !status.rollouts.is_empty() || spec.state == DesiredState::Closed {
        return Err(HandbackError::Unsettled);
    }
    let mut target = Target::choose(observed, record, &running::fallback(observed, record))
        .map_err(|lost| HandbackError::UnreadableRevision { number: lost.number })?;
    if target.services.is_empty() {
        let number = spec.revision;
        target.services =
            observed.revision(number).ok_or(HandbackError::UnreadableRevision { number })?.services().collect();
    }
    Ok(target)
}

/// Creates `object` without our labels and annotations.
fn create_unmarked(mut object: Object) -> Action {
    let metadata = FoundMetadata::of(&object.body);
    put(&mut object.body, &["metadata", "labels"], without_ours(metadata.labels));
    put(&mut object.body, &["metadata", "annotations"], without_ours(metadata.annotations));
    Action::create(object)
}

/// Takes our labels and annotations off an object, or deletes it if only we have a use for it. The `Manifest` also gets
/// the spec of `go_manifest`.
fn release_object(key @ (kind, name): &ObjectKey, live: &LiveObject, go_manifest: &Object) -> Action {
    let target = Existing::object(key, live);
    let is_only_our_policy =
        *kind == Kind::NetworkPolicy && [network_policy::METADATA_ONLY, attestation::POLICY].contains(&name.as_str());
    if is_only_our_policy || *kind == Kind::PodDisruptionBudget {
        return Action::delete(target);
    }
    let metadata = FoundMetadata::of(&live.json());
    let mut fields = vec![
        PatchedField { pointer: "/metadata/labels", value: without_ours(metadata.labels) },
        PatchedField { pointer: "/metadata/annotations", value: without_ours(metadata.annotations) },
    ];
    if *kind == Kind::Manifest {
        fields.push(PatchedField { pointer: "/spec", value: at(&go_manifest.body, &["spec"]).clone() });
    }
    Action::Patch { target, fields }
}

/// An object's labels or annotations, less those that mark it as ours.
fn without_ours(entries: Option<Map<String, Value>>) -> Value {
    let is_ours =
        |key: &str| key.starts_with("leasehold.dev/") || key == labels::MANAGED_BY || labels::GUARDS.contains(&key);
    Value::Object(entries.into_iter().flatten().filter(|(key, _)| !is_ours(key)).collect())
}

/// The live pods of each workload that the Go provider did not make from the `Manifest` with this resource version.
fn restarted_pods(observed: &Observed, manifest_version: Option<&str>) -> Vec<String> {
    let is_as_made = |live: &LiveObject| {
        let label = ["spec", "template", "metadata", "labels", labels::MANIFEST_VERSION];
        manifest_version.is_some() && text_at(&live.json(), &label) == manifest_version
    };
    let changed_services = observed
        .of_kind(Kind::is_workload)
        .filter(|(_, live)| !is_as_made(live))
        .filter_map(|(_, live)| live.service.as_ref());
    let pods = changed_services.flat_map(|service| observed.pods_of(service)).filter(|pod| pod.is_live());
    pods.map(|pod| pod.name.clone()).collect()
}
