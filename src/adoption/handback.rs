//! Gives a lease back to the Go provider. The record goes after all else, so a run that was cut off can be repeated.

use serde_json::{Value, json};

use crate::{
    base::json::{at, metadata, put},
    builder::{Builder, Object, imported::Imported, labels, network_policy, object::Kind, records},
    observed::{
        lease::Observed,
        object::LiveObject,
        running::{self, Target},
    },
    plan::{
        adopted,
        context::PlanContext,
        operation::{self, Action, Existing, Graph, Subject},
        prune,
    },
    record::{
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord},
    },
    status::summary,
};

#[derive(Default)]
pub(crate) struct Handback {
    pub graph: Graph,
    /// The pods that the Go provider will restart when it starts.
    pub restarts: Vec<String>,
}

fn without_ours(object: &Value) -> Vec<(&'static str, Value)> {
    let is_ours =
        |key: &str| key.starts_with("leasehold.dev/") || key == labels::MANAGED_BY || labels::GUARDS.contains(&key);
    let kept = |field| {
        at(object, &["metadata", field])
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !is_ours(key))
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect()
    };
    vec![
        ("/metadata/labels", Value::Object(kept("labels"))),
        ("/metadata/annotations", Value::Object(kept("annotations"))),
    ]
}

/// `manifest` is the lease's resource, if it has one. The error says why the lease is left as it is.
pub(crate) fn plan(
    observed: &Observed,
    manifest: Option<&Value>,
    context: &PlanContext<'_>,
) -> Result<Handback, String> {
    let mut handback = match &observed.record {
        _ if observed.unreadable().is_some() => return Err(summary::message(observed)),
        Some(Ok(record)) if record.status.closed_at.is_some() => Handback::default(),
        Some(Ok(record)) => release(observed, record, manifest, context)?,
        None if observed.objects.values().all(|live| !live.ours) => Handback::default(),
        _ => return Err(summary::message(observed)),
    };
    let graph = &mut handback.graph;
    if let Some(record) = observed.readable_record() {
        let tenancy =
            Existing { subject: Subject::Tenancy, name: record.spec.lease.namespace(), uid: record.uid.clone() };
        graph.add(Action::Delete(tenancy), &graph.ends());
    }
    prune::delete_revisions(graph, observed, &graph.ends(), |_, _| true);
    Ok(handback)
}

fn release(
    observed: &Observed,
    record: &LeaseRecord,
    manifest: Option<&Value>,
    context: &PlanContext<'_>,
) -> Result<Handback, String> {
    let is_pending = record.spec.state == DesiredState::Active
        && record.status.state_of(record.spec.revision) == RevisionState::Pending;
    if is_pending || !record.status.rollouts.is_empty() || record.spec.state == DesiredState::Closed {
        return Err("an update or its close is under way; start the daemon, and let that end first".into());
    }
    let unreadable = |number| format!("its revision {number} cannot be read");
    let mut target = Target::choose(observed, record, &running::fallback(observed, record)).map_err(unreadable)?;
    if target.services.is_empty() {
        target.services = observed
            .revision(record.spec.revision)
            .ok_or_else(|| unreadable(record.spec.revision))?
            .services()
            .collect();
    }
    let (group, settings, mut graph) = (target.group(), adopted::settings(record, context.settings), Graph::default());
    let builder = Builder::new(&record.spec.lease, &group, &settings).with_gpus(target.gpus());
    let is_current = manifest.is_some_and(|it| Imported::read(it).is_ok_and(|found| found.is_of(&group)));
    let templates = target.services.iter().map(|(service, pinned)| (service.name.clone(), pinned.template())).collect();

    let is_missing = |it: &Object| !observed.objects.contains_key(&it.key()) && (context.holder)(&it.key()).is_none();
    let claims = builder.assemble(&templates).all.into_iter().filter(|it| it.kind.is_exclusive() && is_missing(it));
    let whole = records::for_the_go_provider(&builder, &templates);
    for mut object in claims.chain(manifest.is_none().then(|| whole.clone())) {
        for (pointer, kept) in without_ours(&object.body) {
            put(&mut object.body, &pointer.split('/').skip(1).collect::<Vec<_>>(), kept);
        }
        graph.add(Action::Create(object), &[]);
    }
    let mut version = manifest.map(|manifest| metadata(manifest, "resourceVersion"));
    for (key, live) in
        observed.objects.iter().filter(|(key, live)| live.ours || (key.0 == Kind::Manifest && !is_current))
    {
        let mut fields = without_ours(&live.json());
        if key.0 == Kind::Manifest {
            fields.push(("/spec", at(&whole.body, &["spec"]).clone()));
            version = None;
        }
        let is_only_ours = key.0 == Kind::NetworkPolicy && key.1 == network_policy::METADATA_ONLY;
        let existing = operation::existing(key, live);
        graph.add(if is_only_ours { Action::Delete(existing) } else { Action::Patch(existing, fields) }, &[]);
    }

    let is_as_made = |live: &LiveObject| {
        version.is_some()
            && json!(version)
                == *at(&live.json(), &["spec", "template", "metadata", "labels", labels::MANIFEST_VERSION])
    };
    let changed = observed
        .of_kind(Kind::is_workload)
        .filter(|(_, live)| !is_as_made(live))
        .filter_map(|(_, live)| live.service.as_deref());
    let pods = changed.flat_map(|service| observed.pods_of(service)).filter(|pod| pod.is_live());
    Ok(Handback { graph, restarts: pods.map(|pod| pod.name.clone()).collect() })
}
