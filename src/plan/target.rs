//! Which revision each service should run now, and the objects that this means.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use super::{
    Context,
    as_found::AsFound,
    cause::Cause,
    holding,
    observed::{APPLIED_ANNOTATION, Observed, Record},
    pin::{FINGERPRINT_ANNOTATION, Pin},
    progressive::{self, Canary},
    record::{RevisionState, Wanted},
    revision::Revision,
};
use crate::{
    builder::{
        Builder, GpuChoice, Object,
        object::{Key, Kind},
        service::{ADDRESS_ANNOTATION, SHARING_ANNOTATION},
    },
    json::{items_at, put, text_at},
    lease::dns::short_digest,
    manifest::{Group, service::Service},
};

/// A revision for each service.
pub(crate) type Choice = BTreeMap<String, u32>;

pub(super) fn all_of(revision: &Revision) -> Choice {
    revision.pins.keys().map(|service| (service.clone(), revision.number)).collect()
}

/// The recorded fallback, moved forward for each service with a volume whose newer container has started.
/// That container may have changed the data, and only the tenant knows whether the old one can still read it.
pub(super) fn fallback(observed: &Observed, record: &Record) -> Choice {
    let mut fallback = record.status.fallback.clone();
    if let Some(adopted) =
        record.status.deployed.filter(|_| fallback.is_empty()).and_then(|number| observed.revision(number))
    {
        return all_of(adopted);
    }
    if record.status.deployed.is_none() {
        let known = if fallback.is_empty() { recovered(observed, record) } else { fallback };
        return with_applied(known, observed, record);
    }
    for pod in observed.pods.values().filter(|pod| pod.started) {
        let Some(name) = &pod.service else { continue };
        let runs = |number: &u32| {
            observed.revision(*number).and_then(|r| r.service(name)).filter(|(_, pin)| pin.digest == pod.template)
        };
        if fallback.get(name).and_then(runs).is_some() {
            continue;
        }
        let floor = fallback.get(name).copied().or(record.status.deployed).unwrap_or(0);
        let mut newer = record.spec.revisions.iter().rev().map(|entry| entry.number).filter(|number| *number > floor);
        fallback.extend(
            newer.find(|n| runs(n).is_some_and(|(service, _)| service.is_stateful())).map(|n| (name.clone(), n)),
        );
    }
    fallback
}

/// The revisions that were running when the lease's record was made anew.
fn recovered(observed: &Observed, record: &Record) -> Choice {
    let entries = record.spec.revisions.iter().filter(|entry| entry.cause == Cause::Recovered);
    let revisions = entries.filter_map(|entry| observed.revision(entry.number));
    revisions
        .flat_map(|revision| running(observed, revision).map(|service| (service.clone(), revision.number)))
        .collect()
}

/// The `fallback` of a lease that was never deployed, with the services that a later revision has started. A revision
/// is applied only in part while one of its provision jobs runs, and stays so if the job fails.
fn with_applied(mut fallback: Choice, observed: &Observed, record: &Record) -> Choice {
    let newest = fallback.values().copied().max().unwrap_or(0);
    let later = record.spec.revisions.iter().rev().filter(|entry| entry.number >= newest);
    for revision in later.filter_map(|entry| observed.revision(entry.number)) {
        for name in running(observed, revision) {
            let known = fallback.get(name).and_then(|number| observed.revision(*number)?.pins.get(name));
            if known.map(|pin| &pin.digest) != revision.pins.get(name).map(|pin| &pin.digest) {
                fallback.insert(name.clone(), revision.number);
            }
        }
    }
    fallback
}

/// The services whose workloads have the template that `revision` gives them.
pub(super) fn running<'a>(observed: &'a Observed, revision: &'a Revision) -> impl Iterator<Item = &'a String> {
    let runs = |(name, pin): &(&String, &Pin)| observed.workload(name).is_some_and(|live| live.template == pin.digest);
    revision.pins.iter().filter(runs).map(|(name, _)| name)
}

/// The services to run, each from its own revision.
#[derive(Default)]
pub(crate) struct Target<'a> {
    pub choice: Choice,
    pub services: Vec<(&'a Service, &'a Pin)>,
    group_name: &'a str,
}

impl<'a> Target<'a> {
    /// Empty if the wanted revision has failed or is suspended, and there is none to go back to. The error is a revision that
    /// cannot be read.
    pub fn choose(observed: &'a Observed, record: &Record, fallback: &Choice) -> Result<Self, u32> {
        let wanted = observed.revision(record.spec.revision).ok_or(record.spec.revision)?;
        let falls_back = match record.status.state_of(wanted.number) {
            RevisionState::Failed => true,
            // Its pre-pulls and its jobs come before its workloads, and a suspended lease may run neither.
            RevisionState::Pending if record.spec.state == Wanted::Suspended => true,
            RevisionState::Pending => record.has_failed() || progressive::is_clearing(observed, record),
            _ => false,
        };
        if !falls_back {
            // Without the old version there can be no canary, and going on would skip its steps.
            let canaries = holding::allowance(observed, &record.spec).into_iter().flat_map(|it| it.canaries.keys());
            let mut old = canaries.filter_map(|name| fallback.get(name).copied());
            if let Some(missing) = old.find(|number| observed.revision(*number).is_none()) {
                return Err(missing);
            }
        }
        let choice = if falls_back { fallback.clone() } else { all_of(wanted) };
        let services =
            choice.iter().map(|(name, &number)| observed.revision(number).and_then(|r| r.service(name)).ok_or(number));
        Ok(Self { services: services.collect::<Result<_, _>>()?, choice, group_name: &wanted.group })
    }

    pub fn cards(&self) -> impl Iterator<Item = (&String, &GpuChoice)> {
        self.services.iter().filter_map(|(service, pin)| Some((&service.name, pin.gpu.as_ref()?)))
    }

    pub fn group(&self) -> Group {
        Group {
            name: self.group_name.into(),
            services: self.services.iter().map(|(service, _)| (*service).clone()).collect(),
        }
    }
}

/// What the lease should consist of.
pub(super) struct Desired {
    /// In apply order, each with its [`APPLIED_ANNOTATION`].
    pub objects: Vec<Object>,
    /// Those, the ones that stay as they were found, and the Secrets that pods name even if their source cannot be seen.
    pub kept: HashSet<Key>,
    /// Those that are not ours, and go all the same if they are not kept.
    pub removable: HashSet<Key>,
    /// Those that it would have, if another lease did not hold their hostname or leased IP.
    pub withheld: HashSet<Key>,
}

pub(super) fn desired(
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
        let surge = holding::allowance(observed, &record.spec).and_then(|it| it.surges.get(workload.service()?));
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

pub(super) fn stamped(object: Object) -> Object {
    let digest = short_digest(serde_json::to_vec(&object).unwrap_or_default(), 16);
    object.annotated([(APPLIED_ANNOTATION.into(), digest)])
}
