//! The objects that a lease should consist of now.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::{adopted::AdoptedObjects, apply, context::PlanContext, phase::ApplyPhase, recreate};
use crate::{
    base::json::{at, items_at, put, text_at},
    builder::{
        Builder, Object, attestation, dns_entry, names,
        object::{Kind, ObjectKey},
        pod::attestation::Sidecar,
        service::{ADDRESS_ANNOTATION, SHARING_ANNOTATION, has_no_load_balancer, leased_ips},
    },
    domains::state,
    lease::{LeaseNamespace, dns::short_digest},
    manifest::service::ServiceName,
    observed::{
        lease::Observed,
        object::APPLIED_ANNOTATION,
        pod::Attestation,
        running::{self, Target},
    },
    record::{
        domain::Pointing,
        fingerprint::FINGERPRINT_ANNOTATION,
        template::PinnedTemplate,
        tenancy::{DesiredState, LeaseRecord},
    },
    rollout::canary::Canary,
};

/// What the lease should consist of.
#[derive(Default)]
pub(super) struct Desired {
    /// The objects to apply, in the order of their [`ApplyPhase`], each with its [`APPLIED_ANNOTATION`].
    pub objects: Vec<Object>,
    /// The objects that must not be pruned: those to apply, those that stay as they were found, and the Secrets that
    /// pods name even if their source cannot be seen.
    pub kept: HashSet<ObjectKey>,
    /// The adopted objects that are pruned unless they are kept, although they are not ours.
    pub removable: HashSet<ObjectKey>,
    /// The objects that the lease would have, if another lease did not hold their hostname or leased IP.
    pub withheld: HashSet<ObjectKey>,
}

/// Builds the objects of `target`, and fits them to the lease's state, its canaries and what it was adopted with.
pub(super) fn desired(
    builder: &Builder<'_>,
    target: &Target<'_>,
    observed: &Observed,
    record: &LeaseRecord,
    canaries: &[Canary<'_>],
    context: &PlanContext<'_>,
) -> Desired {
    let pinned_templates = stable_templates(target, canaries);
    let templates: BTreeMap<_, _> =
        pinned_templates.iter().map(|(name, pinned)| ((*name).clone(), pinned.template())).collect();
    let canary_templates: Vec<_> = canaries.iter().map(|canary| canary.new.template()).collect();
    let pull_secrets = named_pull_secrets(templates.values().chain(&canary_templates));

    let mut objects = builder.assemble(templates).all;
    if canary_templates.iter().any(|template| Sidecar::of(template).is_some()) || runs_sidecar(observed, record) {
        attestation::allow_sidecar(builder, &mut objects);
    }
    let operator_secret = &context.settings.pods.pull_secret;
    if let Some(content) = context.pull_secret
        && pull_secrets.contains(&(Kind::Secret, operator_secret.clone()))
    {
        objects.push(builder.object(Kind::Secret, operator_secret, content.clone()));
    }
    objects.extend(leased_ip_entries(builder, target, observed));
    hold_back_certificates(&mut objects, observed, record, context);
    let stopping = recreate::stopping(target, observed, context.settings);
    for object in &mut objects {
        if object.kind.is_workload() {
            complete_workload(object, &pinned_templates, observed, record);
            if stopping.iter().any(|service| object.service().as_ref() == Some(&service.name)) {
                put(&mut object.body, &["spec", "replicas"], 0);
            }
        } else if object.kind == Kind::Service {
            ask_for_known_address(object, observed, record, context);
            keep_load_balancer_class(object, observed, context);
        } else if object.kind == Kind::NetworkPolicy && context.unsynced.lacks_addresses {
            keep_written_rules(object, observed);
        }
    }

    let mut kept = pull_secrets;
    if context.unsynced.lacks_addresses {
        // With no address known, these would not be built at all.
        let with_access = target.services.iter().filter(|(service, _)| !service.read_permissions().is_empty());
        kept.extend(with_access.map(|(service, _)| (Kind::NetworkPolicy, names::api_server_policy(&service.name))));
    }
    if context.unsynced.lacks_gateway_policies {
        kept.extend(observed.of_kind(Kind::is_gateway_policy).map(|(key, _)| key.clone()));
    }
    for canary in canaries {
        canary.reshape(builder, &mut objects);
        kept.extend(canary.untouched_objects());
    }
    let adopted = AdoptedObjects::of(observed, record, target);
    if let Some(adopted) = &adopted {
        adopted.reshape(builder, &mut objects);
    }

    let (withheld, objects): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| is_withheld(object, &builder.namespace, record, context));
    let mut objects = without_repeats(objects);
    kept.extend(objects.iter().map(Object::key));
    if let Some(adopted) = &adopted {
        objects.retain(|object| !adopted.stands_for(object));
    }
    objects.sort_by_key(|object| (ApplyPhase::of(object.kind), object.kind));
    Desired {
        objects: objects.into_iter().map(stamped).collect(),
        kept,
        removable: adopted.map(|adopted| adopted.removable()).unwrap_or_default(),
        withheld: withheld.iter().map(Object::key).collect(),
    }
}

/// The DNS entry of each leased IP that has been assigned.
fn leased_ip_entries(builder: &Builder<'_>, target: &Target<'_>, observed: &Observed) -> Vec<Object> {
    let mut entries = Vec::new();
    for (service, _) in &target.services {
        for (name, expose) in leased_ips(service) {
            if let Some(live) = observed.objects.get(&(Kind::Service, name)) {
                entries.extend(dns_entry::for_leased_ip(builder, service, &expose.ip, &live.addresses));
            }
        }
    }
    entries
}

/// Takes out the Certificate of each host that is not known to point here, as its order would fail and count against the
/// provider's limits. One that exists stays whatever DNS says: making it anew would also reset cert-manager's back-off.
fn hold_back_certificates(
    objects: &mut Vec<Object>,
    observed: &Observed,
    record: &LeaseRecord,
    context: &PlanContext<'_>,
) {
    if context.settings.dns.resolver.is_none() {
        return;
    }
    objects.retain(|object| {
        object.kind != Kind::Certificate
            || observed.objects.contains_key(&object.key())
            || state::of(&object.name, observed, record).dns == Pointing::Here
    });
}

/// Whether the lease has an attestation sidecar now, whatever it is to have. Its pods must stay replaceable and reachable.
fn runs_sidecar(observed: &Observed, record: &LeaseRecord) -> bool {
    let mut workloads = observed.objects.values().filter_map(|live| live.workload.as_ref());
    // The Go provider's webhook has put the sidecar into pods whose workload has none.
    let has_replaced_its_policies = record.spec.adopted.as_ref().is_some_and(|adopted| adopted.tightened);
    workloads.any(|workload| workload.is_attested)
        || (has_replaced_its_policies && observed.pods.values().any(|pod| pod.attestation != Attestation::NoSidecar))
}

/// Gives `object` its [`APPLIED_ANNOTATION`], a digest of all else that it has.
pub(super) fn stamped(object: Object) -> Object {
    let digest = short_digest(serde_json::to_vec(&object).unwrap_or_default(), 16);
    object.annotated([(APPLIED_ANNOTATION.into(), digest)])
}

/// By service, the template of its stable workload. That is the target's, unless a canary holds it back.
fn stable_templates<'a>(target: &Target<'a>, canaries: &[Canary<'a>]) -> BTreeMap<&'a ServiceName, &'a PinnedTemplate> {
    let of_target = target.services.iter().map(|&(service, pinned)| (&service.name, pinned));
    let mut templates: BTreeMap<_, _> = of_target.collect();
    templates.extend(canaries.iter().map(|canary| (canary.name(), canary.stable_template())));
    templates
}

/// The Secrets that these pod templates pull their images with.
fn named_pull_secrets<'a>(templates: impl Iterator<Item = &'a Value>) -> HashSet<ObjectKey> {
    let references = templates.flat_map(|template| items_at(template, &["spec", "imagePullSecrets"]));
    references.filter_map(|reference| Some((Kind::Secret, text_at(reference, &["name"])?.into()))).collect()
}

/// Gives a workload what depends on the record: its surge, its template's fingerprint, and no replicas if suspended.
fn complete_workload(
    workload: &mut Object,
    pinned_templates: &BTreeMap<&ServiceName, &PinnedTemplate>,
    observed: &Observed,
    record: &LeaseRecord,
) {
    let allowance = running::surge_allowance(observed, &record.spec);
    let surge = allowance.and_then(|allowance| allowance.surges.get(&workload.service()?));
    if let Some(pods) = surge
        && workload.kind == Kind::Deployment
    {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": pods, "maxUnavailable": 0}});
        put(&mut workload.body, &["spec", "strategy"], strategy);
    }

    let pinned = workload.service().and_then(|name| pinned_templates.get(&name));
    let fingerprint = pinned.map(|pinned| pinned.fingerprint.as_str());
    put(&mut workload.body, &["metadata", "annotations", FINGERPRINT_ANNOTATION], fingerprint);

    if record.spec.state == DesiredState::Suspended {
        put(&mut workload.body, &["spec", "replicas"], 0);
    }
}

/// Makes the Service of a leased IP ask for the address that the record has for it, or else for the one that its other
/// ports have. MetalLB may share an address, and would as soon give out a lower one that has become free.
fn ask_for_known_address(service: &mut Object, observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) {
    let Some(sharing_key) = text_at(&service.body, &["metadata", "annotations", SHARING_ANNOTATION]) else { return };
    let of_siblings = || match observed.objects.get(&service.key()).filter(|live| !live.addresses.is_empty()) {
        // An address that is in use stays.
        Some(live) => {
            let found = live.json();
            let annotation = |key| text_at(&found, &["metadata", "annotations", key]);
            if annotation(SHARING_ANNOTATION) == Some(sharing_key) {
                annotation(ADDRESS_ANNOTATION).map(Into::into)
            } else {
                context.cluster.shared_address(sharing_key)
            }
        }
        None => context.cluster.shared_address(sharing_key),
    };
    if let Some(address) = record.spec.addresses.get(sharing_key).cloned().or_else(of_siblings) {
        put(&mut service.body, &["metadata", "annotations", ADDRESS_ANNOTATION], address);
    }
}

/// Leaves a LoadBalancer Service the class that it has in the cluster, where a change would be wrong or too early. A change
/// replaces the Service, and so takes its address.
fn keep_load_balancer_class(service: &mut Object, observed: &Observed, context: &PlanContext<'_>) {
    let Some(live) = observed.objects.get(&service.key()) else { return };
    let is_class_unknown = context.unsynced.lacks_addresses;
    let would_cut_off = has_no_load_balancer(context.settings) && !live.addresses.is_empty();
    if !(is_class_unknown || would_cut_off) {
        return;
    }
    let found = live.json();
    if [&found, &service.body].iter().all(|side| text_at(side, &["spec", "type"]) == Some("LoadBalancer"))
        && let Some(spec) = service.body.get_mut("spec").and_then(Value::as_object_mut)
    {
        match text_at(&found, &["spec", "loadBalancerClass"]) {
            Some(class) => spec.insert("loadBalancerClass".into(), class.into()),
            None => spec.remove("loadBalancerClass"),
        };
    }
}

/// Gives a network policy the rules that it has in the cluster, if those are as we last wrote them. Built without all of
/// the cluster's addresses, it would cut the lease off from its DNS cache or from the metadata service.
fn keep_written_rules(policy: &mut Object, observed: &Observed) {
    let Some(live) = observed.objects.get(&policy.key()) else { return };
    let found = live.json();
    let egress = at(&found, &["spec", "egress"]);
    if *egress == Value::Null {
        return;
    }
    let mut as_found = policy.clone();
    put(&mut as_found.body, &["spec", "egress"], egress.clone());
    if apply::was_applied_from(live, &stamped(as_found.clone())) {
        *policy = as_found;
    }
}

/// Whether `object` is, or needs, a claim that is contested, or that a lease other than the one in `namespace` holds.
fn is_withheld(object: &Object, namespace: &LeaseNamespace, record: &LeaseRecord, context: &PlanContext<'_>) -> bool {
    let own_key = object.key();
    let claim @ (kind, _) = object.claim.as_ref().unwrap_or(&own_key);
    record.spec.is_contested(claim)
        || (kind.is_claim() && (context.claim_holder)(claim).is_some_and(|holder| holder != *namespace))
}

/// Keeps the first object of each kind and name.
fn without_repeats(objects: Vec<Object>) -> Vec<Object> {
    let mut seen = HashSet::new();
    let mut unique = Vec::new();
    for object in objects {
        let is_first = seen.insert(object.key());
        if is_first {
            unique.push(object);
        }
    }
    unique
}
