//! The objects that a lease should consist of now.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use super::{adopted::AdoptedObjects, context::PlanContext};
use crate::{
    base::json::{items_at, put, text_at},
    builder::{
        Builder, Object,
        object::{Kind, ObjectKey},
        service::{ADDRESS_ANNOTATION, SHARING_ANNOTATION},
    },
    lease::dns::short_digest,
    observed::{
        lease::Observed,
        object::APPLIED_ANNOTATION,
        running::{self, Target},
    },
    record::{
        template::{FINGERPRINT_ANNOTATION, PinnedTemplate},
        tenancy::{DesiredState, LeaseRecord},
    },
    rollout::canary::Canary,
};

/// What the lease should consist of.
pub(crate) struct Desired {
    /// In apply order, each with its [`APPLIED_ANNOTATION`].
    pub objects: Vec<Object>,
    /// Those, the ones that stay as they were found, and the Secrets that pods name even if their source cannot be seen.
    pub kept: HashSet<ObjectKey>,
    /// Those that are not ours, and go all the same if they are not kept.
    pub removable: HashSet<ObjectKey>,
    /// Those that it would have, if another lease did not hold their hostname or leased IP.
    pub withheld: HashSet<ObjectKey>,
}

pub(crate) fn desired(
    builder: &Builder<'_>,
    target: &Target<'_>,
    (observed, record): (&Observed, &LeaseRecord),
    canaries: &[Canary<'_>],
    context: &PlanContext<'_>,
) -> Desired {
    let mut pinned_templates: BTreeMap<&str, &PinnedTemplate> =
        target.services.iter().map(|(service, pinned)| (service.name.as_str(), *pinned)).collect();
    pinned_templates.extend(canaries.iter().map(|canary| (canary.name(), canary.stable_template())));
    let templates: BTreeMap<_, _> =
        pinned_templates.iter().map(|(name, pinned)| ((*name).to_owned(), pinned.template())).collect();
    let second_templates: Vec<_> = canaries.iter().map(|canary| canary.new.template()).collect();
    let secrets = templates
        .values()
        .chain(&second_templates)
        .flat_map(|template| items_at(template, &["spec", "imagePullSecrets"]));
    let referenced: HashSet<ObjectKey> =
        secrets.filter_map(|s| Some((Kind::Secret, text_at(s, &["name"])?.into()))).collect();

    let mut objects = builder.assemble(&templates).all;
    let operators = &context.settings.pods.pull_secret;
    if let Some(content) = context.pull_secret.filter(|_| referenced.contains(&(Kind::Secret, operators.clone()))) {
        objects.push(builder.object(Kind::Secret, operators, content.clone()));
    }
    for workload in objects.iter_mut().filter(|object| object.kind.is_workload()) {
        let pinned = workload.service().and_then(|name| pinned_templates.get(name));
        let surge = running::allowance(observed, &record.spec).and_then(|it| it.surges.get(workload.service()?));
        if let Some(pods) = surge.filter(|_| workload.kind == Kind::Deployment) {
            let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": pods, "maxUnavailable": 0}});
            put(&mut workload.body, &["spec", "strategy"], strategy);
        }
        put(
            &mut workload.body,
            &["metadata", "annotations", FINGERPRINT_ANNOTATION],
            pinned.map(|pinned| pinned.fingerprint.as_str()),
        );
        if record.spec.state == DesiredState::Suspended {
            put(&mut workload.body, &["spec", "replicas"], 0);
        }
    }
    for service in objects.iter_mut().filter(|object| object.kind == Kind::Service) {
        if let Some(address) = text_at(&service.body, &["metadata", "annotations", SHARING_ANNOTATION])
            .and_then(|key| record.spec.addresses.get(key))
        {
            put(&mut service.body, &["metadata", "annotations", ADDRESS_ANNOTATION], address.as_str());
        }
    }
    let staying: Vec<ObjectKey> = canaries.iter().flat_map(|canary| canary.reshape(builder, &mut objects)).collect();
    let held_by_another = |key: &ObjectKey| {
        key.0.is_exclusive() && (context.holder)(key).is_some_and(|holder| holder != builder.namespace)
    };
    let found = AdoptedObjects::of(observed, record, target);
    if let Some(found) = &found {
        found.reshape(builder, &mut objects);
    }
    let withheld = objects.extract_if(.., |object| held_by_another(object.claim.as_ref().unwrap_or(&object.key())));
    let (withheld, mut kept) = (withheld.map(|object| object.key()).collect(), HashSet::new());
    objects.retain(|object| kept.insert(object.key()) && !found.as_ref().is_some_and(|found| found.leaves(object)));
    objects.sort_by_key(|object| object.kind);
    kept.extend(referenced.into_iter().chain(staying));
    Desired {
        objects: objects.into_iter().map(stamped).collect(),
        kept,
        removable: found.map(|found| found.removable()).unwrap_or_default(),
        withheld,
    }
}

pub(crate) fn stamped(object: Object) -> Object {
    let digest = short_digest(serde_json::to_vec(&object).unwrap_or_default(), 16);
    object.annotated([(APPLIED_ANNOTATION.into(), digest)])
}
