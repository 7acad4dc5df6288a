//! A persistent volume keeps its name, size and class for as long as the lease lasts.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    base::{
        diagnostic::quote,
        json::{at, items_at, text_at},
    },
    builder::{object::Kind, volumes},
    manifest::{
        Group,
        service::{Service, ServiceName},
    },
    observed::lease::Observed,
    record::status::RevisionState,
    status::summary,
};

/// Names one of a lease's persistent volumes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct VolumeKey {
    service: ServiceName,
    /// The name of its claim template.
    claim: String,
}

impl VolumeKey {
    /// The volume in the tenant's terms, to begin a message with.
    fn describe(&self) -> String {
        let Self { service, claim } = self;
        let volume = claim.strip_prefix(service.as_str()).map_or(claim.as_str(), |rest| rest.trim_start_matches('-'));
        format!("service {}: persistent volume {}", quote(service), quote(volume))
    }
}

/// What cannot change about a volume, as its claim template has it.
#[derive(Clone, PartialEq)]
struct VolumeTerms {
    size: Value,
    class: Value,
}

type Volumes = BTreeMap<VolumeKey, VolumeTerms>;

/// The reasons why `group` cannot follow what the lease has, one line for each volume that it drops or changes.
pub(super) fn violations(observed: &Observed, group: &Group) -> Vec<String> {
    let in_use = in_use(observed);
    // A claim outlives the revision that made it.
    let mut ever_made = of_listed_revisions(observed);
    ever_made.extend(in_use.clone());
    let wanted = of_services(&group.services);

    let mut violations = Vec::new();
    for dropped in in_use.keys().filter(|key| !wanted.contains_key(key)) {
        violations.push(format!(
            "{} cannot be removed or renamed, as its data would be lost; keep it, or close the lease",
            dropped.describe()
        ));
    }
    for (key, terms) in &wanted {
        if ever_made.get(key).is_some_and(|old| old != terms) {
            violations
                .push(format!("{} cannot change its size or class; keep them, or start a new lease", key.describe()));
        }
    }
    violations
}

/// The volumes of the services that the lease runs or may fall back to, and of its StatefulSets.
fn in_use(observed: &Observed) -> Volumes {
    let record = observed.readable_record();
    let mut volumes = of_services(summary::services(observed).into_iter().map(|(service, _)| service));

    let fallback = record.into_iter().flat_map(|record| &record.status.fallback);
    let fallback_services = fallback.filter_map(|(name, number)| observed.revision(*number)?.service(name));
    volumes.extend(of_services(fallback_services.map(|(service, _)| service)));

    // A failed revision's StatefulSet may be on its way out, and is then no reason to keep its volume.
    if record.is_none_or(|record| record.status.state_of(record.spec.revision) != RevisionState::Failed) {
        for (_, live) in observed.of_kind(|kind| kind == Kind::StatefulSet).filter(|(_, live)| !live.deleting) {
            let service = live.service.clone().unwrap_or_default();
            volumes.extend(of_claim_templates(&service, items_at(&live.json(), &["spec", "volumeClaimTemplates"])));
        }
    }
    volumes
}

/// The volumes of every revision in the lease's history.
fn of_listed_revisions(observed: &Observed) -> Volumes {
    let entries = observed.readable_record().into_iter().flat_map(|record| &record.spec.revisions);
    let revisions = entries.filter_map(|entry| observed.revision(entry.number));
    of_services(revisions.flat_map(|revision| &revision.group().services))
}

/// The volumes that the builder gives these services.
fn of_services<'a>(services: impl IntoIterator<Item = &'a Service>) -> Volumes {
    let of_service = |service: &Service| of_claim_templates(&service.name, &volumes::claim_templates(service));
    services.into_iter().flat_map(of_service).collect()
}

fn of_claim_templates(service: &ServiceName, templates: &[Value]) -> Volumes {
    let volume = |template: &Value| {
        let claim = text_at(template, &["metadata", "name"]).unwrap_or_default().into();
        let size = at(template, &["spec", "resources", "requests", "storage"]).clone();
        let class = at(template, &["spec", "storageClassName"]).clone();
        (VolumeKey { service: service.clone(), claim }, VolumeTerms { size, class })
    };
    templates.iter().map(volume).collect()
}
