//! The objects that a lease should consist of now.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use super::{adopted::AsFound, context::Context};
use crate::{
    base::json::{items_at, put, text_at},
    builder::{
        Builder, Object,
        object::{Key, Kind},
        service::{ADDRESS_ANNOTATION, SHARING_ANNOTATION},
    },
    lease::dns::short_digest,
    observed::{
        lease::Observed,
        object::APPLIED_ANNOTATION,
        running::{self, Target},
    },
    record::{
        template::{FINGERPRINT_ANNOTATION, Pin},
        tenancy::{Record, Wanted},
    },
    rollout::canary::Canary,
};

/// What the lease should consist of.
pub(crate) struct Desired {
    /// In apply order, each with its [`APPLIED_ANNOTATION`].
    pub objects: Vec<Object>,
    /// Those, the ones that stay as they were found, and the Secrets that pods name even if their source cannot be seen.
    pub kept: HashSet<Key>,
    /// Those that are not ours, and go all the same if they are not kept.
    pub removable: HashSet<Key>,
    /// Those that it would have, if another lease did not hold their hostname or leased IP.
    pub withheld: HashSet<Key>,
}

pub(crate) fn desired(
    builder: &Builder<'_>,
    target: &Target<'_>,
    (observed, record): (&Observed, &Record),
    canaries: &[Canary<'_>],
    context: &Context<'_>,
) -> Desired {
    let mut pins: BTreeMap<&str, &Pin> =
        target.services.iter().map(|(service, pin)| (service.name.as_str(), *pin)).collect();
    pins.extend(canaries.iter().map(|canary| (canary.name(), canary.own_pin())));
    let templates: BTreeMap<_, _> = pins.iter().map(|(name, pin)| ((*name).to_owned(), pin.template())).collect();
    let second_templates: Vec<_> = canaries.iter().map(|canary| canary.new.template()).collect();
    let secrets = templates
        .values()
        .chain(&second_templates)
        .flat_map(|template| items_at(template, &["spec", "imagePullSecrets"]));
    let referenced: HashSet<Key> =
        secrets.filter_map(|s| Some((Kind::Secret, text_at(s, &["name"])?.into()))).collect();

    let mut objects = builder.assemble(&templates).all;
    let operators = &context.settings.pods.pull_secret;
    if let Some(content) = context.pull_secret.filter(|_| referenced.contains(&(Kind::Secret, operators.clone()))) {
        objects.push(builder.object(Kind::Secret, operators, content.clone()));
    }
    for workload in objects.iter_mut().filter(|object| object.kind.is_workload()) {
        let pin = workload.service().and_then(|name| pins.get(name));
        let surge = running::allowance(observed, &record.spec).and_then(|it| it.surges.get(workload.service()?));
        if let Some(pods) = surge.filter(|_| workload.kind == Kind::Deployment) {
            let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": pods, "maxUnavailable": 0}});
            put(&mut workload.body, &["spec", "strategy"], strategy);
        }
        put(
            &mut workload.body,
            &["metadata", "annotations", FINGERPRINT_ANNOTATION],
            pin.map(|pin| pin.fingerprint.as_str()),
        );
        if record.spec.state == Wanted::Suspended {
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
    let staying: Vec<Key> = canaries.iter().flat_map(|canary| canary.reshape(builder, &mut objects)).collect();
    let held_by_another =
        |key: &Key| key.0.is_claim() && (context.holder)(key).is_some_and(|holder| holder != builder.namespace);
    let found = AsFound::of(observed, record, target);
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
